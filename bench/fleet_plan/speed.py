"""Times `wattgate fleet plan` against NumPy: 100,000 GPUs, an hour at 0.5 s, 1,000 draws.

Both are whole processes and must agree on the figures. Times are CPU seconds, so a second core
earns nothing. Exits with 1 when a target is missed.
"""

import argparse
import json
import math
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

HERE = Path(__file__).parent
DRAWS, READINGS, COPIES, ROWS, RACKS, NODES = 1000, 7201, 3125, 125, 25, 4
# Each job's mean time busy and waiting, in seconds, and a GPU's watts in each.
JOBS = [(24, 6, 620, 180), (8, 8, 560, 300), (40, 5, 500, 240), (3, 2, 480, 380)]
LINES_W = {"site": 56e6, "row": 500e3, "rack": 20e3}
MOST_S, MOST_MB, LEAST_SPEEDUP = 60, 2000, 5


def write_log(path: Path, job: tuple[int, int, int, int], random: Any) -> None:
    """Eight GPUs that switch together between two levels, after uneven times."""
    lengths = (2 * np.tile(job[:2], READINGS) * random.uniform(0.5, 1.5, 2 * READINGS)).round()
    levels_w = np.repeat(np.tile(job[2:], READINGS), lengths.astype(int))[:READINGS]
    watts = levels_w[:, None] + random.normal(0, 12, (READINGS, 1))
    table = np.c_[np.arange(READINGS) / 2, watts + random.normal(0, 8, (READINGS, 8))]
    header = ",".join(["time_s", *(f"gpu{index}_w" for index in range(8))])
    np.savetxt(path, table, "%.1f", ",", header=header, comments="")


def write_fleet(folder: Path, logs: list[str], as_tree: bool) -> tuple[Path, Path]:
    lines_w = LINES_W if as_tree else {"site": LINES_W["site"]}
    levels = [f"name = 'site'\nlimits = '{lines_w['site']}W@30s'"]
    if as_tree:
        levels += [
            f"name = 'row'\nin = 'site'\ncount = {ROWS}\nlimits = '{lines_w['row']}W@10s'",
            f"name = 'rack'\nin = 'row'\ncount = {RACKS}\nlimits = '{lines_w['rack']}W@1s'",
            f"name = 'node'\nin = 'rack'\ncount = {NODES}\ngpus = 8",
        ]
    parts = ["format = 1\nnameplate = '700W'", *(f"[[tree.level]]\n{level}" for level in levels)]
    parts += [f"[[job]]\npath = '{log}'\ncopies = {COPIES}" for log in logs]
    spec = {"logs": logs, "copies": COPIES, "lines_w": lines_w}
    ours, theirs = folder / "fleet.toml", folder / "fleet.json"
    ours.write_text("\n".join(parts))
    theirs.write_text(json.dumps(spec | {"rows": ROWS, "racks": RACKS, "nodes": NODES}))
    return ours, theirs


def timed(*command: Any) -> tuple[Any, float, float]:
    """The JSON that it prints, its CPU seconds and its peak megabytes."""
    with subprocess.Popen([str(word) for word in command], stdout=subprocess.PIPE) as process:
        printed = process.stdout.read() if process.stdout else b""
        _, status, usage = os.wait4(process.pid, 0)
    if status != 0:
        sys.exit(f"{command[0]} failed")
    return json.loads(printed), usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6


def check_agreement(ours: Any, theirs: Any) -> None:
    """The two draw different offsets, so random figures are only close."""
    free = ours["arrangements"][:2]
    held = [arrangement["with_control"] for arrangement in free]
    for name, (aligned, random) in [("free", free), ("held", held)]:
        peaks_w = [window["peak_w"] for window in aligned["windows"]]
        pairs = [(a, b, 1e-3, 0.0) for a, b in zip(peaks_w, theirs[name]["aligned_w"], strict=True)]
        for level in random["levels"]:
            peer = theirs[name][level["name"]]
            for index, window in enumerate(level["windows"]):
                pairs.append((window["median_peak_w"], peer["median_w"][index], 0.01, 0.0))
                pairs.append((window["violation_share"], peer["shares"][index], 0.0, 0.005))
        for a, b, relative, absolute in pairs:
            if not math.isclose(a, b, rel_tol=relative, abs_tol=absolute):
                sys.exit(f"NumPy disagrees ({name}): {a} against {b}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--wattgate", default="target/release/wattgate")
    parser.add_argument("--peer-draws", type=int, default=50, help="of NumPy on the tree")
    args = parser.parse_args()
    missed = False
    print("| Fleet | wattgate | NumPy | Ratio | Targets |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        logs = [f"{scratch}/job{index}.csv" for index in range(len(JOBS))]
        for index, log in enumerate(logs):
            write_log(Path(log), JOBS[index], np.random.default_rng(index))
        for name, draws in [("tree", args.peer_draws), ("flat site", DRAWS)]:
            file, spec = write_fleet(Path(scratch), logs, name == "tree")
            flags = ["--json", "--step", "0.5s", "--draws", DRAWS]
            ours, ours_s, ours_mb = timed(args.wattgate, "fleet", "plan", file, *flags)
            theirs, peer_s, _ = timed(sys.executable, HERE / "numpy_plan.py", spec, draws)
            check_agreement(ours, theirs)
            peer_s += theirs["drawing_s"] * (DRAWS / draws - 1)
            is_met = ours_s < MOST_S and ours_mb < MOST_MB and peer_s / ours_s >= LEAST_SPEEDUP
            missed |= not is_met
            cells = [
                name,
                f"{ours_s:.1f} s, {ours_mb:.0f} MB",
                f"{peer_s:.1f} s, from {draws} draws",
            ]
            cells += [f"{peer_s / ours_s:.1f}", "met" if is_met else "MISSED"]
            print(f"| {' | '.join(cells)} |", flush=True)
    sys.exit(missed)


if __name__ == "__main__":
    main()
