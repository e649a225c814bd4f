"""The CPU time and memory of sampling 8 GPUs at 10 Hz: wattgate beside Zeus's power monitor.

pip install zeus==0.16.0 && python bench/sampling/versus_zeus.py target/release/wattgate
"""

import argparse
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

HERE = Path(__file__).parent
SETTLING_S = 3.0


def family(pid: int) -> list[int]:
    lists = Path(f"/proc/{pid}/task").glob("*/children")
    children = [int(child) for file in lists for child in file.read_text().split()]
    return [pid, *(member for child in children for member in family(child))]


def cpu_s(pid: int) -> float:
    """By each process's own nanosecond clock, which is named as clock_getcpuclockid names it."""
    return sum(time.clock_gettime((~member << 3) | 2) for member in family(pid))


def memory_mb(pid: int, kind: str) -> float:
    files = (Path(f"/proc/{member}/smaps_rollup") for member in family(pid))
    lines = (line.split() for file in files for line in file.read_text().splitlines())
    return sum(int(words[1]) for words in lines if words[0] == f"{kind}:") * 1024 / 1e6


def start_zeus(environment: dict[str, str], *domains: str) -> "subprocess.Popen[str]":
    command = [sys.executable, str(HERE / "zeus_monitor.py"), *domains]
    pipe = subprocess.PIPE
    zeus = subprocess.Popen(command, env=environment, stdin=pipe, stdout=pipe, text=True)
    if zeus.stdout is None or zeus.stdout.readline() != "ready\n":
        sys.exit("Zeus did not start")
    return zeus


def measure(wattgate: str, seconds: float, folder: Path) -> None:
    library = folder / "libnvidia-ml.so.1"
    subprocess.run(["cc", "-O2", "-shared", "-fPIC", "-o", library, HERE / "nvml.c"], check=True)
    environment = {**os.environ, "LD_LIBRARY_PATH": str(folder)}
    peers = {
        "Zeus, as it comes (three readings)": start_zeus(environment),
        "Zeus, instant power only": start_zeus(environment, "device_instant"),
    }
    command = [wattgate, "record", "--sensor", "nvml", "--json", "--out", str(folder / "run")]
    ours = subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True)
    monitors = {"wattgate record": ours, **peers}
    try:
        time.sleep(SETTLING_S)
        began_s, before_s = time.monotonic(), [cpu_s(one.pid) for one in monitors.values()]
        time.sleep(seconds)
        rows = [
            (
                100 * (cpu_s(one.pid) - earlier_s) / (time.monotonic() - began_s),
                memory_mb(one.pid, "Rss"),
                memory_mb(one.pid, "Pss"),
            )
            for one, earlier_s in zip(monitors.values(), before_s, strict=True)
        ]
    finally:
        ours.send_signal(signal.SIGINT)
        devices = json.loads(ours.communicate()[0])["devices"]
        counts = [min(device["samples"] for device in devices)]
        counts += [int(peer.communicate()[0]) for peer in peers.values()]
    if len(devices) != 8 or min(counts) < 8 * seconds:
        sys.exit(f"a monitor did not keep up, so there is nothing to compare: {counts} samples")

    print("| Monitor | CPU, % of a core | RSS, MB | PSS, MB | wattgate's share: CPU, RSS, PSS |")
    print("|---|---|---|---|---|")
    for name, row in zip(monitors, rows, strict=True):
        shares = ", ".join(f"{own / its:.2f}" for own, its in zip(rows[0], row, strict=True))
        cells = f"{row[0]:.2f} | {row[1]:.0f} | {row[2]:.0f}"
        print(f"| {name} | {cells} | {'' if row is rows[0] else shares} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("wattgate", help="a release build")
    parser.add_argument("--seconds", type=float, default=60.0)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        measure(arguments.wattgate, arguments.seconds, Path(scratch))
