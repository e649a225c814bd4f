"""Plans from the first half of each trace, and holds every prediction against the second half.

A prediction is covered when the second half's own peak, at the same risk, is no higher. Each
trace is tried whole, and again without its idle ends. Exits with 1 on a miss, or on a trace that
gets neither a prediction nor a warning.
"""

import argparse
import csv
import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

COPIES = [1, 16, 1000]


def wattgate(binary: str, *words: Any) -> Any:
    done = subprocess.run([binary, *map(str, words), "--json"], capture_output=True, check=True)
    return json.loads(done.stdout)


def extents_s(binary: str, trace: Path) -> dict[str, tuple[float, float]]:
    """Busy is from the first to the last 5 s mean that is 70% of the way up to the 90th centile."""
    devices: dict[str, list[tuple[float, float]]] = {}
    with tempfile.NamedTemporaryFile("r", suffix=".csv") as tidy:
        end_s = wattgate(binary, "analyze", trace, "--export", tidy.name)["duration_s"]
        for row in csv.DictReader(Path(tidy.name).read_text().splitlines()):
            reading = float(row["time_s"]), float(row["power_w"])
            devices.setdefault(row["device"], []).append(reading)
    step_s = max(0.1, end_s / 1e5)
    times_s, steps = np.arange(0, end_s, step_s), max(1, round(5 / step_s))
    watts: Any = sum(np.interp(times_s, *np.transpose(readings)) for readings in devices.values())
    means = np.convolve(watts, np.ones(steps) / steps, "valid")
    busy = np.flatnonzero(means >= 0.3 * means.min() + 0.7 * np.quantile(means, 0.9))
    first_s, last_s = busy[0] * step_s, (busy[-1] + steps) * step_s
    is_cut = last_s - first_s < 0.98 * end_s
    return {"whole": (0.0, end_s)} | ({"busy": (first_s, last_s)} if is_cut else {})


def claims(first: Any, second: Any) -> Iterator[tuple[float, float]]:
    """Each prediction, and each replayed peak without its allowance, over the peak that came."""
    for before, after in zip(first["arrangements"][:2], second["arrangements"], strict=False):
        later_w = {window["window_s"]: window["peak_w"] for window in after["windows"]}
        for window in before["windows"]:
            if window["tail"] and (peak_w := later_w.get(window["window_s"])):
                yield window["tail"]["predicted_w"] / peak_w, window["peak_w"] / peak_w


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("traces", nargs="+", type=Path)
    parser.add_argument("--wattgate", default="target/release/wattgate")
    args = parser.parse_args()
    ratios: list[tuple[float, float]] = []
    answered: set[Path] = set()
    is_silent = False
    for trace in args.traces:
        for part, (from_s, until_s) in extents_s(args.wattgate, trace).items():
            middle = f"{(from_s + until_s) / 2}s"
            halves = [["--to", middle], ["--from", middle, "--to", f"{until_s}s"]]
            halves[0] += ["--from", f"{from_s}s"] if from_s else []
            own: list[tuple[float, float]] = []
            for copies in COPIES:
                words = ["fleet", "plan", f"--job={trace}:{copies}", "--nameplate=700W"]
                first = wattgate(args.wattgate, *words, "--no-control", *halves[0])
                if not any(window["tail"] for window in first["arrangements"][0]["windows"]):
                    break
                own += claims(first, wattgate(args.wattgate, *words, "--no-control", *halves[1]))
            if own:
                verdict = f"{len(own)} predictions, {min(own)[0]:.3f} to {max(own)[0]:.3f} times"
            else:
                why = [
                    text for text in first["warnings"] if "too short" in text or "no tail" in text
                ]
                verdict = f"warned: {why[0].split(': ', 1)[1][:60]}" if why else "NO WARNING"
                is_silent |= not why
            print(f"{trace.name:<40}{part:<7}{verdict}", file=sys.stderr)
            answered |= {trace} if own else set()
            ratios += own
    predicted, replayed = np.reshape(ratios, (-1, 2)).T
    is_missed = is_silent or bool(np.any(predicted < 1))
    print("| Traces | Result |\n|---|---|")
    print(
        f"| {len(answered)} | {np.sum(predicted >= 1)} of {len(ratios)} predictions covered it, at"
        f" {predicted.min():.2f} to {predicted.max():.2f} times the peak"
        f" (median {np.median(predicted):.2f})."
        f" Without the allowances, {np.sum(replayed >= 1)} did |"
    )
    print(f"| {len(args.traces) - len(answered)} | A warning and no number |")
    if is_missed:
        print("\nMISSED: a peak was not covered, or a plan gave no warning.")
    sys.exit(is_missed)


if __name__ == "__main__":
    main()
