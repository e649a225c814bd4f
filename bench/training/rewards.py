"""Reward curves with and without control, over several seeds, on a task a tiny model learns."""

import argparse
import gc
import statistics
from typing import Any

import torch
from common import CPU, Steps, tiny
from common import weights as weights_of

import wattgate.trl

KNOBS = {"group_size": (2, 6), "temperature": (0.7, 1.3)}
ARMS: dict[str, dict[str, Any] | None] = {
    "Uncontrolled": None,
    "Paced": {},
    "Paced and split": {"max_concurrency": 6},
    "Groups of 4 to 6, `auto`": {"group_size": (4, 6)},
    "Groups of 2 to 6 and temperature, `ppo`": {**KNOBS, "policy": "ppo"},
}
STEPS_PER_POINT = 10


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--steps", type=int, default=40)
    parser.add_argument("--budget", default="3W@3s", help="one busy core is 10 W")
    args = parser.parse_args()
    torch.set_num_threads(1)
    gc.freeze()

    runs: dict[str, list[dict[str, Any]]] = {arm: [] for arm in ARMS}
    for seed in range(args.seeds):
        for arm, options in ARMS.items():
            trainer = tiny.trainer(seed=seed, max_steps=args.steps, logging_steps=STEPS_PER_POINT)
            Steps(trainer)
            session = None
            if options is not None:
                options = {"budget": args.budget, "quiet": True, **CPU, **options}
                session = wattgate.trl.attach(trainer, **options).session
            trainer.train()
            summary = (session and session.summary) or {"paused_s": 0, "duration_s": 1}
            runs[arm].append(
                {
                    "curve": [
                        row["reward"] for row in trainer.state.log_history if "reward" in row
                    ],
                    "weights": weights_of(trainer),
                    "paused_share": summary["paused_s"] / summary["duration_s"],
                    "violation_share": summary.get("budgets", [{}])[0].get("violation_share"),
                }
            )
    print(
        f"| Arm | Mean reward, each {STEPS_PER_POINT} steps | Less uncontrolled, with standard "
        "error | Seeds with identical weights | Paused | Worst violation share |"
    )
    print("|---|---|---|---|---|---|")
    for arm in ARMS:
        print(f"| {arm} | {' | '.join(compare(runs[arm], runs['Uncontrolled']))} |")


def compare(runs: list[dict[str, Any]], free: list[dict[str, Any]]) -> list[str]:
    pairs = list(zip(runs, free, strict=True))
    points = zip(*(run["curve"] for run in runs), strict=True)
    curve = ", ".join(f"{statistics.mean(point):.3f}" for point in points)
    if runs is free:
        return [curve, "", "", "", ""]
    gaps = [statistics.mean(it["curve"]) - statistics.mean(other["curve"]) for it, other in pairs]
    identical = sum(torch.equal(it["weights"], other["weights"]) for it, other in pairs)
    return [
        curve,
        f"{statistics.mean(gaps):+.3f} ± {statistics.stdev(gaps) / len(gaps) ** 0.5:.3f}",
        f"{identical} of {len(runs)}",
        f"{statistics.mean(run['paused_share'] for run in runs):.0%}",
        f"{max(run['violation_share'] for run in runs):.1%}",
    ]


if __name__ == "__main__":
    main()
