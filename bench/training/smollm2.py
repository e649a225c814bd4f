"""GRPO on SmolLM2-135M, on one CPU thread: uncontrolled, and then under a budget.

Power is estimated from CPU time, and judged by a meter that shares no code with wattgate.
"""

import argparse
import os
import sys
import time

import torch
from common import CPU, Steps, smollm2, weights

import wattgate
import wattgate.trl
from harness.meter import cpu_meter


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", required=True, help="a new folder for the run's record")
    parser.add_argument("--steps", type=int, default=2)
    parser.add_argument("--share", type=float, default=0.6, help="budget over free-running draw")
    parser.add_argument("--window", type=float, default=5, help="seconds")
    args = parser.parse_args()
    torch.set_num_threads(1)

    trainer = smollm2(args.steps)
    steps = Steps(trainer, time.monotonic, time.process_time)
    trainer.train()
    expected = weights(trainer)
    free_s, busy_s = map(sum, zip(*steps.lengths, strict=True))
    budget_w = round(args.share * 10 * busy_s / free_s, 2)

    trainer = smollm2(args.steps)
    steps = Steps(trainer)
    with cpu_meter(os.getpid()) as meter:
        wattgate.trl.attach(trainer, budget=f"{budget_w}W@{args.window}s", out=args.out, **CPU)
        trainer.train()
    start_s, end_s = steps.begins[0][0], steps.begins[-1][0] + steps.lengths[-1][0]
    analysis = wattgate.analyze(args.out)
    verdict = meter.judge(budget_w, args.window, start_s, end_s)
    phase_w = {it["name"]: it["mean_w"] for it in analysis["phases"]}
    is_identical = torch.equal(weights(trainer), expected)
    figures = {
        "Free": f"{10 * busy_s / free_s:.2f} W, {free_s / args.steps:.1f} s a step",
        "Budget": f"{budget_w}W@{args.window:g}s",
        "Paced": f"{meter.mean_w(start_s, end_s):.2f} W, {(end_s - start_s) / args.steps:.1f} s",
        "Rollout, update": f"{phase_w['rollout']:.2f} W, {phase_w['update']:.2f} W",
        "Violation share": f"{verdict.violation_share:.2%}",
        "Peak": f"{verdict.peak_w:.2f} W",
        "Weights": "identical" if is_identical else "different",
    }
    print(
        f"| {' | '.join(figures)} |\n{'|---' * len(figures)}|\n| {' | '.join(figures.values())} |"
    )
    if not (verdict.holds and is_identical):
        print("\nMISSED: the budget must hold, and the weights must be identical.")
    return int(not (verdict.holds and is_identical))


if __name__ == "__main__":
    sys.exit(main())
