//! NVML's error codes, each with its remedy.

use crate::sensor::SensorError;

/// An `nvmlReturn_t` other than success.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Status(pub(super) u32);

impl Status {
    pub(super) const NOT_SUPPORTED: Self = Self(3);
    pub(super) const NO_FUNCTION: Self = Self(13);

    pub(super) fn check(code: u32) -> Result<(), Self> {
        if code == 0 { Ok(()) } else { Err(Self(code)) }
    }

    /// Asking again would be pointless. An old driver takes a newer field for a bad argument.
    pub(super) fn is_unsupported(self) -> bool {
        matches!(self.0, 2 | 3 | 13)
    }

    /// The GPU exists but belongs to someone else, as under Slurm's device cgroups.
    pub(super) fn is_denied(self) -> bool {
        matches!(self.0, 4 | 17)
    }
}

impl From<Status> for SensorError {
    fn from(Status(code): Status) -> Self {
        let (kind, meaning): (fn(String) -> Self, _) = match code {
            2 | 3 => (
                Self::Unusable,
                "this GPU does not report it, as virtual GPUs often do not; leave it out with --devices",
            ),
            4 => (Self::Unusable, "no permission; this user needs access to /dev/nvidia*"),
            9 => (
                Self::Absent,
                "the NVIDIA driver is not loaded; load it, and check with nvidia-smi",
            ),
            12 => (Self::Absent, "a part of the NVIDIA driver is missing; reinstall the driver"),
            13 => {
                (Self::Unusable, "the library lacks a function that is needed; update the driver")
            }
            15 => (
                Self::Unusable,
                "the GPU is lost (it fell off the bus); an operator must reset it or reboot",
            ),
            16 => (Self::Unusable, "the GPU needs a reset; an operator must do that"),
            17 => (
                Self::Unusable,
                "the operating system blocks the GPU; give it to this job or container",
            ),
            18 => (
                Self::Unusable,
                "driver and library versions mismatch; reboot, or reload the driver",
            ),
            10 => (Self::Failed, "the driver timed out"),
            27 => (Self::Failed, "the driver is not ready yet"),
            999 => (
                Self::Failed,
                "unknown error; if it lasts in a container, that has lost its GPUs and must be recreated",
            ),
            _ => (Self::Failed, "see nvmlReturn_t in NVIDIA's documentation"),
        };
        kind(format!("NVML error {code}: {meaning}"))
    }
}
