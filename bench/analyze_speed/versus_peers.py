"""Times `wattgate analyze` against polars and pandas on a long nvidia-smi log.

Every contender is a whole process that reads the file from the page cache, and all must agree on
the figures. Exits with 1 when a target is missed.
"""

import argparse
import json
import math
import os
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

HERE = Path(__file__).parent
BUDGET_W = 4500
SCALE = 10
LEAST_SPEEDUP = {"polars": 2.0, "pandas": 10.0}
MOST_MB, MOST_MB_SCALED, MOST_TIME_GROWTH = 200, 500, 1.25 * SCALE


@dataclass(frozen=True)
class Run:
    wall_s: float
    cpu_s: float
    peak_mb: float
    result: dict[str, Any]


def run(command: list[str]) -> Run:
    started_s = time.perf_counter()
    with tempfile.TemporaryFile() as output, subprocess.Popen(command, stdout=output) as process:
        _, status, usage = os.wait4(process.pid, 0)
        wall_s = time.perf_counter() - started_s
        if status != 0:
            sys.exit(f"{' '.join(command)} failed")
        output.seek(0)
        cpu_s = usage.ru_utime + usage.ru_stime
        return Run(wall_s, cpu_s, usage.ru_maxrss * 1024 / 1e6, json.load(output))


def log_of(rows: int, folder: Path) -> str:
    path = folder / f"nvidia-smi-{rows}.csv"
    if not path.exists():
        unfinished = path.with_suffix(".part")
        subprocess.run([sys.executable, HERE / "make_log.py", str(rows), unfinished], check=True)
        unfinished.rename(path)
    return str(path)


def disagreements(ours: dict[str, Any], theirs: dict[str, Any]) -> list[str]:
    """A peer sees the total on a 0.1 s grid, so its peaks and episodes are only close."""
    checks = [(key, ours, theirs, 1e-5) for key in ("energy_j", "mean_w")]
    checks.append(("peak_w", ours, theirs, 0.02))
    for a, b in zip(ours["devices"], theirs["devices"], strict=True):
        checks += [(key, a, b, 1e-9) for key in ("samples", "mean_w", "max_w")]
    for a, b in zip(ours["windows"], theirs["windows"], strict=True):
        checks.append(("peak_w", a, b, 0.005))
        checks += [
            (key, a, b, 0.02) for key in ("violation_share", "excess_j", "longest_episode_s")
        ]
    return [
        f"{key}: {a[key]} against {b[key]}"
        for key, a, b, tolerance in checks
        if not math.isclose(a[key], b[key], rel_tol=tolerance)
    ]


def summarize(name: str, runs: list[Run]) -> tuple[float, float]:
    """Prints a row, and returns the median time and the highest memory."""
    times_s = sorted(each.wall_s for each in runs)
    wall_s, peak_mb = statistics.median(times_s), max(each.peak_mb for each in runs)
    cpu_s = statistics.median(each.cpu_s for each in runs)
    spread = f"{times_s[0]:.2f}-{times_s[-1]:.2f}"
    print(f"| {name} | {wall_s:.2f} s ({spread}) | {cpu_s:.1f} s | {peak_mb:,.0f} MB |", flush=True)
    return wall_s, peak_mb


def measure(args: argparse.Namespace, folder: Path) -> list[tuple[str, bool]]:
    ours = [args.wattgate, "analyze", "--json", "--budget", f"{BUDGET_W}W"]
    log = log_of(args.rows, folder)
    commands = {"wattgate": [*ours, log]}
    for peer in args.peers:
        commands[peer] = [sys.executable, str(HERE / "peer.py"), peer, log, str(BUDGET_W)]
    size = f"{args.rows:,} rows, {os.path.getsize(log) / 1e6:.0f} MB"
    print(f"| {size} | Time | CPU time | Peak memory |\n|---|---|---|---|")
    run(commands["wattgate"])
    # Taking turns spreads the machine's noise over all of them.
    rounds = [{name: run(each) for name, each in commands.items()} for _ in range(args.repeats)]
    wall_s, peak_mb = summarize("wattgate", [each["wattgate"] for each in rounds])
    verdicts = [(f"{peak_mb:.0f} MB, target under {MOST_MB}", peak_mb < MOST_MB)]
    for peer in args.peers:
        if differences := disagreements(rounds[0]["wattgate"].result, rounds[0][peer].result):
            sys.exit(f"{peer} disagrees: {'; '.join(differences)}")
        speedup = summarize(peer, [each[peer] for each in rounds])[0] / wall_s
        least = LEAST_SPEEDUP[peer]
        verdicts.append(
            (f"{speedup:.1f} times as fast as {peer}, target {least}", speedup >= least)
        )
    if not args.no_scaling:
        longer = [*ours, log_of(SCALE * args.rows, folder)]
        long_s, long_mb = summarize(
            f"wattgate, {SCALE} times the rows", [run(longer) for _ in range(args.repeats)]
        )
        growth = long_s / wall_s
        verdicts += [
            (f"{SCALE} times the rows take {growth:.1f} times as long", growth <= MOST_TIME_GROWTH),
            (
                f"{long_mb:.0f} MB for those, target under {MOST_MB_SCALED}",
                long_mb < MOST_MB_SCALED,
            ),
        ]
    return verdicts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--wattgate", default="target/release/wattgate")
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--peers", nargs="*", choices=LEAST_SPEEDUP, default=list(LEAST_SPEEDUP))
    parser.add_argument("--no-scaling", action="store_true", help="skip the log of 5 GB")
    parser.add_argument("--keep-logs", type=Path, metavar="DIR", help="reuse the logs in DIR")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        verdicts = measure(args, args.keep_logs or Path(scratch))
    print()
    for text, is_met in verdicts:
        print(f"- {'Met' if is_met else 'MISSED'}: {text}.")
    sys.exit(not all(is_met for _, is_met in verdicts))


if __name__ == "__main__":
    main()
