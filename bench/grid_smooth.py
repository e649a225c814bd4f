"""Sizes the remedies for a training trace at 100 MW, and times that on a longer one.

The remedies are simulated, and the times are measured CPU seconds.
"""

import argparse
import json
import random
import resource
import subprocess
import tempfile
from pathlib import Path
from typing import Any

SITE = ["--site", "100MW", "--sensor-average", "1s", "--nameplate", "700W"]
BAND = ["--band", "0.1-0.5Hz:10MW"]
RULES = ["--ramp", "20MW/min", "--swing", "10MW@5s", *BAND]


def smooth(wattgate: str, trace: Path, rules: list[str]) -> tuple[Any, float]:
    before_s = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    printed = subprocess.check_output([wattgate, "grid", "smooth", trace, "--json", *SITE, *rules])
    return json.loads(printed), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before_s


def row(option: Any, cheapest: str) -> str:
    worst = max((check["value"] or 0) / check["limit"] for check in option["checks"])
    storage = (
        f"{option['storage_power_w'] / 1e6:.0f} MW, {option['storage_capacity_j'] / 3.6e9:.2f}"
    )
    cells = [
        f"`{option['name']}`{', the cheapest' if option['name'] == cheapest else ''}",
        option["verdict"] + (f", at {worst:.1f} times a limit" if worst > 1.001 else ""),
        f"{option['energy_overhead']:.1%}",
        f"{option['slowdown']:.0%}",
        f"{storage} MWh" if option["storage"] else "",
    ]
    return f"| {' | '.join(cells)} |"


def write_an_hour(path: Path) -> None:
    """One GPU at 10 Hz, which works and waits for uneven times."""
    chance, watts = random.Random(1), list[float]()
    while len(watts) < 36_000:
        for level_w, mean_s in [(620, 6), (180, 2)]:
            steps = round(10 * mean_s * chance.uniform(0.5, 1.5))
            watts += [chance.gauss(level_w, 10) for _ in range(steps)]
    lines = (f"{step / 10},{value:.1f}\n" for step, value in enumerate(watts[:36_000]))
    path.write_text("time_s,power_w\n" + "".join(lines))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trace", type=Path)
    parser.add_argument("--wattgate", default="target/release/wattgate")
    args = parser.parse_args()
    result, own_s = smooth(args.wattgate, args.trace, RULES)
    print("| Remedy | Verdict | Energy wasted | Slowdown | Storage |\n|---|---|---|---|---|")
    print(*(row(option, result["cheapest"]) for option in result["options"]), sep="\n")
    with tempfile.TemporaryDirectory() as folder:
        write_an_hour(hour := Path(folder, "hour.csv"))
        all_s, band_s = (smooth(args.wattgate, hour, rules)[1] for rules in (RULES, BAND))
    print(
        f"\nThat took {own_s:.1f} CPU seconds, **measured**. An hour at 10 Hz takes {all_s:.1f},"
        f" and {band_s:.1f} under the band alone."
    )


if __name__ == "__main__":
    main()
