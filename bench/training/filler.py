"""The floor that the filler holds on a CPU, beside a job that works and idles in turn.

Power is estimated from CPU time, and judged by a meter that shares no code with wattgate.
"""

import argparse
import os
import sys
import time
from contextlib import nullcontext
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1]))

import torch

from harness.meter import cpu_meter
from wattgate.filler import Filler

WINDOW_S, SPELL_S = 0.5, 2.0


def run(floor_w: float, cycles: int, has_job: bool, is_marked: bool) -> str:
    matrix = torch.ones(128, 128)
    filler = Filler(f"{floor_w}W", device="cpu", watts_per_core="10W")
    with cpu_meter(os.getpid()) as meter, filler:
        start_s, job_s = time.monotonic(), time.thread_time()
        for _ in range(cycles):
            until_s = time.monotonic() + SPELL_S
            with filler.busy() if is_marked else nullcontext():
                while has_job and time.monotonic() < until_s:
                    matrix @ matrix
            time.sleep(SPELL_S + max(until_s - time.monotonic(), 0))
        end_s, job_s = time.monotonic(), time.thread_time() - job_s
    starts_s = [start_s + 0.01 * step for step in range(int(100 * (end_s - start_s - WINDOW_S)))]
    means_w = [meter.mean_w(at_s, at_s + WINDOW_S) for at_s in starts_s]
    held = sum(mean_w >= 0.95 * floor_w for mean_w in means_w) / len(means_w)
    metered_j = meter.energy_j(end_s) - meter.energy_j(start_s) - 10 * job_s
    report = filler.report
    return (
        f"{held:.0%} | {min(means_w):.2f} W | {report.held_share:.0%} | "
        f"{report.starved_share:.0%} | {report.burned_j:.1f} J | {metered_j:.1f} J"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--floor", type=float, default=3, help="watts; a busy core is 10")
    parser.add_argument("--cycles", type=int, default=5, help="of four seconds")
    args = parser.parse_args()
    torch.set_num_threads(1)
    reported = "`held_share` | `starved_share` | `burned_j`"
    print(f"| Job | Time at the floor | Lowest | {reported} | All but the job |")
    print("|---|---|---|---|---|---|---|")
    arms = {"None": (False, False), "Unmarked": (True, False), "Marked `busy()`": (True, True)}
    for name, arm in arms.items():
        print(f"| {name} | {run(args.floor, args.cycles, *arm)} |", flush=True)


if __name__ == "__main__":
    main()
