"""What wattgate adds to a GRPO step while the budget is slack.

Twins forked from one warm trainer do the very same steps, one attached and one not. They take turns
step by step on one core, so that a change in the machine's load meets both alike. Each round has
new twins, and the interval is over rounds, so it also covers a twin's luck with its memory.
"""

import argparse
import gc
import multiprocessing
import os
import random
import statistics
import sys
import tempfile
import time
from multiprocessing.connection import Connection
from typing import Any

from common import CPU, Steps, smollm2, tiny, torch
from transformers import TrainerCallback

import wattgate.trl

TARGET = 0.01
THREAD, WALL, PROCESS = range(3)
# A twin first copies the pages that it writes to.
WARM_UP_STEPS = 2
ENDLESS = 10**6

Pair = tuple[list[float], list[float]]


class Turns(TrainerCallback):  # type: ignore[misc]
    """Times all that lies between the beginnings of two steps, but for the wait for a turn."""

    def __init__(self, referee: Connection) -> None:
        self._referee, self._began = referee, self._clocks()

    def _clocks(self) -> list[float]:
        return [time.thread_time(), time.monotonic(), time.process_time()]

    def on_step_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._referee.send([a - b for a, b in zip(self._clocks(), self._began, strict=True)])
        control.should_training_stop = not self._referee.recv()
        self._began = self._clocks()


def train(trainer: Any, is_attached: bool, referee: Connection) -> None:
    trainer.callback_handler.callbacks.insert(0, Turns(referee))
    with tempfile.TemporaryDirectory() as out:
        if is_attached:
            wattgate.trl.attach(trainer, budget="1kW@30s", out=out, quiet=True, **CPU)
        # Only this thread is pinned. wattgate's own run wherever there is room, as they would.
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
        trainer.train()


def paired_steps(trainer: Any, steps: int, attach: bool, rng: random.Random) -> list[Pair]:
    """Each step's times, free and attached."""
    fork = multiprocessing.get_context("fork")
    pipes = [fork.Pipe(), fork.Pipe()]
    twins = [
        fork.Process(target=train, args=(trainer, attach and arm == 1, pipes[arm][1]))
        for arm in rng.sample((0, 1), 2)
    ]
    for twin in twins:
        twin.start()
    ends = [ours for ours, _ in pipes]
    for _, theirs in pipes:
        theirs.close()
    times, pairs = [end.recv() for end in ends], []
    for _ in range(WARM_UP_STEPS + steps):
        for arm in rng.sample((0, 1), 2):
            ends[arm].send(True)
            times[arm] = ends[arm].recv()
        pairs.append((times[0], times[1]))
    for end in ends:
        end.send(False)
    for twin in twins:
        twin.join()
    return pairs[WARM_UP_STEPS:]


def added(rounds: list[list[Pair]], clock: int) -> tuple[float, float, float]:
    """The median over all steps, and its 95% interval from resampling the rounds."""
    rng = random.Random(0)
    shares = [[attached[clock] / free[clock] - 1 for free, attached in one] for one in rounds]

    def median(chosen: list[list[float]]) -> float:
        return statistics.median(share for one in chosen for share in one)

    medians = sorted(median(rng.choices(shares, k=len(shares))) for _ in range(1000))
    return median(shares), medians[25], medians[-25]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", choices=["tiny", "smollm2"], default="tiny")
    parser.add_argument("--seconds", type=float, default=150, help="no round begins after this")
    parser.add_argument("--steps", type=int, default=40, help="in each round")
    parser.add_argument("--null", action="store_true", help="attach to neither, as a check")
    args = parser.parse_args()
    torch.set_num_threads(1)
    trainer = smollm2(1) if args.model == "smollm2" else tiny.trainer(max_steps=1)
    Steps(trainer)
    trainer.train()
    trainer.args.max_steps = ENDLESS
    # Otherwise each twin's first collection would walk, and so copy, all of torch.
    gc.freeze()
    rounds: list[list[Pair]] = []
    rng, until_s = random.Random(0), time.monotonic() + args.seconds
    while len(rounds) < 3 or time.monotonic() < until_s:
        rounds.append(paired_steps(trainer, args.steps, not args.null, rng))

    pairs = [pair for one in rounds for pair in one]
    step_s = statistics.median(free[THREAD] for free, _ in pairs)
    cpu, wall = added(rounds, THREAD), added(rounds, WALL)
    # The free twin has other threads too, such as those of BLAS.
    more_s = sum((it[PROCESS] - it[THREAD]) - (free[PROCESS] - free[THREAD]) for free, it in pairs)
    print("| Step | Pairs | Added CPU time | Added wall time | wattgate's own threads |")
    print("|---|---|---|---|---|")
    shown = " | ".join("{:+.2%} ({:+.2%} to {:+.2%})".format(*it) for it in (cpu, wall))
    others = more_s / sum(attached[WALL] for _, attached in pairs)
    print(f"| {1e3 * step_s:.0f} ms | {len(pairs)} | {shown} | {others:.1%} of a core |")
    if cpu[2] >= TARGET:
        print(f"\nMISSED: the interval of the added CPU time does not lie under {TARGET:.0%}.")
    return int(cpu[2] >= TARGET)


if __name__ == "__main__":
    sys.exit(main())
