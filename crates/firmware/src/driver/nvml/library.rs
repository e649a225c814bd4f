//! The calls into `libnvidia-ml.so.1`. Each symbol is looked up when it is used, so that an old or
//! partial library gives what it can.

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::sync::OnceLock;

use crate::FirmwareError;

const FILE: &str = "libnvidia-ml.so.1";
/// NVML's largest buffer for a name, a UUID or a version.
const TEXT_BYTES: usize = 96;

/// An `nvmlReturn_t` other than success.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Code(pub c_uint);

impl Code {
    pub const INVALID_ARGUMENT: Self = Self(2);
    const NOT_SUPPORTED: Self = Self(3);
    const NO_FUNCTION: Self = Self(13);

    fn check(code: c_uint) -> Result<(), Self> {
        if code == 0 { Ok(()) } else { Err(Self(code)) }
    }

    pub fn is_unsupported(self) -> bool {
        matches!(self, Self::NOT_SUPPORTED | Self::NO_FUNCTION)
    }
}

impl From<Code> for FirmwareError {
    fn from(Code(code): Code) -> Self {
        let (kind, meaning): (fn(String) -> Self, _) = match code {
            4 => return Self::no_permission("root, and in a container CAP_SYS_ADMIN as well"),
            2 => (Self::Refused, "the driver does not accept the value"),
            3 => (Self::Unsupported, "this GPU does not offer it, as virtual GPUs do not"),
            13 => (Self::Unsupported, "the library lacks the function; update the driver"),
            9 => (Self::Failed, "the NVIDIA driver is not loaded"),
            15 | 16 => {
                (Self::Failed, "the GPU is lost or needs a reset; an operator must see to it")
            }
            17 => (Self::NoPermission, "the GPU is blocked; give it to this job or container"),
            18 => {
                (Self::Failed, "driver and library versions mismatch; reboot, or reload the driver")
            }
            _ => (Self::Failed, "see nvmlReturn_t in NVIDIA's documentation"),
        };
        kind(format!("NVML error {code}: {meaning}"))
    }
}

/// `nvmlDevice_t` or `nvmlEventSet_t`.
#[derive(Debug, Clone, Copy, Default)]
#[repr(transparent)]
pub(super) struct Handle(*mut c_void);

// SAFETY: only NVML looks into a handle, and NVML is thread-safe.
unsafe impl Send for Handle {}
unsafe impl Sync for Handle {}

/// The library stays loaded, since a thread may be stuck inside it.
fn library() -> Option<&'static libloading::Library> {
    static LIBRARY: OnceLock<Option<libloading::Library>> = OnceLock::new();
    // SAFETY: loading runs NVML's initialisers, which ask nothing of the caller.
    LIBRARY.get_or_init(|| unsafe { libloading::Library::new(FILE) }.ok()).as_ref()
}

/// # Safety
/// `F` must be the signature of each of `names`.
unsafe fn function<F: Copy>(names: &[&str]) -> Result<F, Code> {
    let find = |name: &&str| unsafe { library()?.get::<F>(name.as_bytes()).ok().map(|it| *it) };
    names.iter().find_map(find).ok_or(Code::NO_FUNCTION)
}

/// Declares a safe call for each function: arguments first, then a place for each result.
macro_rules! calls {
    ($($call:ident($($arg:ident: $in:ty),*) $(-> [$($out:ident: $to:ty),+])? = $($name:literal)|+;)*) => {$(
        #[allow(unused_parens)]
        pub(super) fn $call($($arg: $in),*) -> Result<($($($to),+)?), Code> {
            $($(let mut $out = <$to>::default();)+)?
            // SAFETY: the signature is that of nvml.h, and each pointer is to a live value.
            Code::check(unsafe {
                function::<unsafe extern "C" fn($($in,)* $($(*mut $to),+)?) -> c_uint>(&[$($name),+])?(
                    $($arg,)* $($(&raw mut $out),+)?
                )
            })?;
            Ok(($($($out),+)?))
        }
    )*};
}

calls! {
    plain_init() = "nvmlInit_v2" | "nvmlInit";
    init_with_flags(flags: c_uint) = "nvmlInitWithFlags";
    count() -> [count: c_uint] = "nvmlDeviceGetCount_v2" | "nvmlDeviceGetCount";
    by_index(index: c_uint) -> [gpu: Handle] =
        "nvmlDeviceGetHandleByIndex_v2" | "nvmlDeviceGetHandleByIndex";
    mig_mode(gpu: Handle) -> [current: c_uint, pending: c_uint] = "nvmlDeviceGetMigMode";

    limit_mw(gpu: Handle) -> [limit: c_uint] = "nvmlDeviceGetPowerManagementLimit";
    enforced_limit_mw(gpu: Handle) -> [limit: c_uint] = "nvmlDeviceGetEnforcedPowerLimit";
    limit_range_mw(gpu: Handle) -> [least: c_uint, most: c_uint] =
        "nvmlDeviceGetPowerManagementLimitConstraints";
    set_limit_mw(gpu: Handle, limit: c_uint) = "nvmlDeviceSetPowerManagementLimit";
    set_limit_v2(gpu: Handle, limit: &mut PowerValue) = "nvmlDeviceSetPowerManagementLimit_v2";

    clock_mhz(gpu: Handle, domain: c_uint) -> [mhz: c_uint] = "nvmlDeviceGetClockInfo";
    most_clock_mhz(gpu: Handle, domain: c_uint) -> [mhz: c_uint] = "nvmlDeviceGetMaxClockInfo";
    graphics_clocks(gpu: Handle, memory_mhz: c_uint, count: &mut c_uint, mhz: &mut Clocks) =
        "nvmlDeviceGetSupportedGraphicsClocks";
    clock_reasons(gpu: Handle) -> [bits: u64] =
        "nvmlDeviceGetCurrentClocksEventReasons" | "nvmlDeviceGetCurrentClocksThrottleReasons";
    lock_clock(gpu: Handle, least_mhz: c_uint, most_mhz: c_uint) = "nvmlDeviceSetGpuLockedClocks";
    unlock_clock(gpu: Handle) = "nvmlDeviceResetGpuLockedClocks";

    field_values(gpu: Handle, count: c_int, field: &mut Field) = "nvmlDeviceGetFieldValues";
    switch_smoothing(gpu: Handle, state: &mut [c_uint; 2]) = "nvmlDevicePowerSmoothingSetState";
    activate_preset(gpu: Handle, preset: &mut PresetValue) =
        "nvmlDevicePowerSmoothingActivatePresetProfile";
    update_preset(gpu: Handle, value: &mut PresetValue) =
        "nvmlDevicePowerSmoothingUpdatePresetProfileParam";

    ecc_errors(gpu: Handle, kind: c_uint, counter: c_uint) -> [count: u64] =
        "nvmlDeviceGetTotalEccErrors";
    pcie_replays(gpu: Handle) -> [count: c_uint] = "nvmlDeviceGetPcieReplayCounter";
    remapped_rows(gpu: Handle) -> [corrected: c_uint, uncorrected: c_uint, due: c_uint, failed: c_uint] =
        "nvmlDeviceGetRemappedRows";
    new_event_set() -> [set: Handle] = "nvmlEventSetCreate";
    register_events(gpu: Handle, kinds: u64, set: Handle) = "nvmlDeviceRegisterEvents";
    next_event(set: Handle, event: &mut [u64; 4], timeout_ms: c_uint) =
        "nvmlEventSetWait_v2" | "nvmlEventSetWait";

    uuid_into(gpu: Handle, text: &mut Text, size: c_uint) = "nvmlDeviceGetUUID";
    name_into(gpu: Handle, text: &mut Text, size: c_uint) = "nvmlDeviceGetName";
    driver_version_into(text: &mut Text, size: c_uint) = "nvmlSystemGetDriverVersion";
}

pub(super) type Clocks = [c_uint; 1024];
type Text = [u8; TEXT_BYTES + 1];

/// `nvmlPowerValue_v2_t`.
#[repr(C)]
pub(super) struct PowerValue {
    pub version: c_uint,
    pub scope: c_char,
    pub milliwatts: c_uint,
}

/// `nvmlPowerSmoothingProfile_v1_t`.
#[repr(C)]
pub(super) struct PresetValue {
    pub version: c_uint,
    pub preset: c_uint,
    pub parameter: c_uint,
    pub value: f64,
}

/// `nvmlFieldValue_t`.
#[derive(Default)]
#[repr(C)]
pub(super) struct Field {
    id: c_uint,
    scope: c_uint,
    times_us: [i64; 2],
    kind: c_uint,
    status: c_uint,
    bits: u64,
}

/// `NVML_STRUCT_VERSION`.
pub(super) fn version_of<T>(version: c_uint) -> c_uint {
    size_of::<T>() as c_uint | version << 24
}

pub(super) fn init() -> Result<(), FirmwareError> {
    library().ok_or_else(|| FirmwareError::Unsupported(format!("cannot load {FILE}")))?;
    Ok(match plain_init() {
        Err(Code::NO_FUNCTION) => init_with_flags(0),
        outcome => outcome,
    }?)
}

/// Where the library was loaded from.
pub(super) fn path() -> Option<String> {
    let maps = std::fs::read_to_string("/proc/self/maps").ok()?;
    let line = maps.lines().find(|line| line.contains("libnvidia-ml"))?;
    Some(line[line.find('/')?..].to_owned())
}

pub(super) fn text(fill: impl FnOnce(&mut Text, c_uint) -> Result<(), Code>) -> Option<String> {
    let mut text = [0; TEXT_BYTES + 1];
    fill(&mut text, TEXT_BYTES as c_uint).ok()?;
    let text = CStr::from_bytes_until_nul(&text).ok()?.to_string_lossy();
    Some(text.trim().to_owned()).filter(|text| !text.is_empty())
}

/// The call can succeed while the field fails, so both statuses count.
pub(super) fn field(gpu: Handle, id: c_uint, scope: c_uint) -> Result<f64, Code> {
    let mut field = Field { id, scope, status: Code::NOT_SUPPORTED.0, ..Field::default() };
    field_values(gpu, 1, &mut field)?;
    Code::check(field.status)?;
    // NVIDIA's drivers exist only for little-endian machines.
    Ok(match field.kind {
        0 => f64::from_bits(field.bits),
        2..=4 => field.bits as f64,
        6 => f64::from(field.bits as u16),
        _ => f64::from(field.bits as u32),
    })
}
