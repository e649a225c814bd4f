"""Reads one GPU's power through NVML. Nothing here can change a setting."""

import ctypes
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from .meter import Trace, repeating

POWER_INSTANT = 186
POLL_S = 0.004


class FieldValue(ctypes.Structure):
    """nvmlFieldValue_t, for a field that holds an unsigned int."""

    _fields_ = (
        ("field_id", ctypes.c_uint),
        ("scope_id", ctypes.c_uint),
        ("timestamp_us", ctypes.c_longlong),
        ("latency_us", ctypes.c_longlong),
        ("value_type", ctypes.c_int),
        ("status", ctypes.c_int),
        ("value", ctypes.c_uint),
        ("rest_of_union", ctypes.c_uint),
    )


class Gpu:
    def __init__(self, uuid: str) -> None:
        self._library = ctypes.CDLL("libnvidia-ml.so.1")
        self._handle = ctypes.c_void_p()
        status = self._library.nvmlInit_v2() or self._library.nvmlDeviceGetHandleByUUID(
            uuid.encode(), ctypes.byref(self._handle)
        )
        if status:
            raise SystemExit(f"NVML cannot open {uuid} (error {status}); a whole GPU is needed")

    def _read(self, function: str, value: Any) -> float | None:
        failed = getattr(self._library, function)(self._handle, ctypes.byref(value))
        return None if failed else value.value / 1000

    def energy_j(self) -> float | None:
        return self._read("nvmlDeviceGetTotalEnergyConsumption", ctypes.c_ulonglong())

    def instant_w(self) -> float | None:
        field = FieldValue(field_id=POWER_INSTANT)
        failed = self._library.nvmlDeviceGetFieldValues(self._handle, 1, ctypes.byref(field))
        return None if failed or field.status else field.value / 1000

    def usage_w(self) -> float | None:
        """On most recent GPUs this is a mean over one second."""
        return self._read("nvmlDeviceGetPowerUsage", ctypes.c_uint())


@contextmanager
def gpu_meter(gpu: Gpu) -> Iterator[dict[str, Trace]]:
    """The readings that this GPU offers, by name, with the best for judging a budget first."""
    has_instant = gpu.instant_w() is not None
    read_w = gpu.instant_w if has_instant else gpu.usage_w
    counted, integrated = Trace(), Trace()
    traces = {"energy counter": counted} if gpu.energy_j() else {}
    traces["instantaneous power" if has_instant else "averaged power"] = integrated

    def sample() -> None:
        before_s = time.monotonic()
        energy_j = gpu.energy_j()
        now_s = (before_s + time.monotonic()) / 2
        # The counter moves in steps, and only the moment of a step is a true sample.
        if energy_j is not None and [energy_j] != counted.energies_j[-1:]:
            counted.add(now_s, energy_j)
        if not integrated.times_s:
            integrated.add(now_s, 0.0)
        elif (watts := read_w()) is not None:
            used_j = watts * (now_s - integrated.times_s[-1])
            integrated.add(now_s, integrated.energies_j[-1] + used_j)

    with repeating(sample, POLL_S):
        yield traces
