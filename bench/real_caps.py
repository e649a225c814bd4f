"""Checks `wattgate cap` on one real NVIDIA GPU, against this script's own NVML calls.

Without --change-settings it only reads. With it, it needs root or the helper, and an idle GPU.
"""

import argparse
import ctypes
import json
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

RESTORE_WITHIN_S = 5.0
MULTIPROCESSORS = 1


class Witness:
    def __init__(self, uuid: str) -> None:
        self.nvml, self.gpu = ctypes.CDLL("libnvidia-ml.so.1"), ctypes.c_void_p()
        self.nvml.nvmlInit_v2()
        if self.nvml.nvmlDeviceGetHandleByUUID(uuid.encode(), ctypes.byref(self.gpu)):
            raise SystemExit(f"NVML cannot open {uuid}")

    def _get(self, function: str, *arguments: int) -> int:
        value = ctypes.c_uint()
        if status := getattr(self.nvml, function)(self.gpu, *arguments, ctypes.byref(value)):
            raise SystemExit(f"{function} gives NVML error {status}")
        return value.value

    def cap_w(self) -> float:
        return self._get("nvmlDeviceGetPowerManagementLimit") / 1000

    def clock_mhz(self) -> int:
        return self._get("nvmlDeviceGetClockInfo", MULTIPROCESSORS)


def seconds_until(is_so: Callable[[], bool]) -> float | None:
    began_s = time.monotonic()
    while not is_so():
        if time.monotonic() - began_s > RESTORE_WITHIN_S:
            return None
        time.sleep(0.002)
    return time.monotonic() - began_s


def trial(command: list[str], is_set: Callable[[], bool], *, kill: bool) -> bool:
    """Whether the setting was seen while a command ran under it, and wattgate ended as told."""
    waiting = [*command, "--", "sh", "-c", "echo; read line; true"]
    with subprocess.Popen(waiting, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as wattgate:
        assert wattgate.stdout is not None
        was_set = bool(wattgate.stdout.readline()) and seconds_until(is_set) is not None
        if kill:
            wattgate.kill()
    return was_set and (kill or wattgate.returncode == 0)


def change_settings(cap: list[str], board: dict[str, Any], gpu: Witness) -> dict[str, Any]:
    before_w = gpu.cap_w()
    lower_w = round(((board["cap_range_w"]["start"] or before_w / 2) + before_w) / 2)
    lock_mhz = round(0.7 * (board["clock_range_mhz"]["end"] or 1400))
    capped, locked = [*cap, "--limit", f"{lower_w}W"], [*cap, "--clock", f"{lock_mhz}MHz"]
    found: dict[str, Any] = {}
    found["cap_holds"] = trial(capped, lambda: gpu.cap_w() == lower_w, kill=False)
    found["cap_is_restored"] = gpu.cap_w() == before_w
    found["cap_holds_until_killed"] = trial(capped, lambda: gpu.cap_w() == lower_w, kill=True)
    found["restored_after_kill_s"] = seconds_until(lambda: gpu.cap_w() == before_w)
    found["clock_holds"] = trial(locked, lambda: gpu.clock_mhz() <= lock_mhz + 30, kill=False)
    return found


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--wattgate", default=Path(__file__).parents[1] / "target/release/wattgate")
    parser.add_argument("--device", default="0", help="nvidia-smi index or UUID")
    parser.add_argument(
        "--change-settings",
        action="store_true",
        help="lower the GPU's cap and lock its clock for a few seconds",
    )
    args = parser.parse_args()
    cap = [str(args.wattgate), "cap", "--sensor", "nvml", "--devices", args.device]
    shown = subprocess.run([*cap, "--show", "--json"], stdout=subprocess.PIPE, check=False)
    if shown.returncode:
        return shown.returncode
    board = json.loads(shown.stdout)["devices"][0]
    gpu = Witness(board["id"])
    found = {"cap_reads_the_same": board["cap_w"] == gpu.cap_w()}
    if args.change_settings:
        found |= change_settings(cap, board, gpu)
    print(json.dumps({"device": board, **found}, indent=2))
    return int(any(value is None or value is False for value in found.values()))


if __name__ == "__main__":
    sys.exit(main())
