"""A power meter and a judge of budgets that share no code with wattgate."""

import threading
import time
from bisect import bisect_left
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

WATTS_PER_CORE = 10.0
STEP_S = 0.01


@dataclass(frozen=True)
class Verdict:
    violation_share: float
    longest_episode_s: float
    peak_w: float
    holds: bool


@dataclass
class Trace:
    """Energy used so far, against time.monotonic()."""

    times_s: list[float] = field(default_factory=list)
    energies_j: list[float] = field(default_factory=list)

    def add(self, at_s: float, energy_j: float) -> None:
        self.energies_j.append(energy_j)
        self.times_s.append(at_s)

    def energy_j(self, at_s: float) -> float:
        after = min(max(bisect_left(self.times_s, at_s), 1), len(self.times_s) - 1)
        (t0, t1), (e0, e1) = (it[after - 1 : after + 1] for it in (self.times_s, self.energies_j))
        return e0 + (e1 - e0) * (at_s - t0) / (t1 - t0)

    def mean_w(self, start_s: float, end_s: float) -> float:
        return (self.energy_j(end_s) - self.energy_j(start_s)) / (end_s - start_s)

    def judge(self, budget_w: float, window_s: float, start_s: float, end_s: float) -> Verdict:
        """By the trailing mean over every whole window between the two times."""
        count = int((end_s - start_s - window_s) / STEP_S) + 1
        starts = (start_s + index * STEP_S for index in range(count))
        means = [self.mean_w(start, start + window_s) for start in starts]
        longest = episode = 0
        for mean in means:
            episode = episode + 1 if mean > budget_w else 0
            longest = max(longest, episode)
        share, peak_w = sum(mean > budget_w for mean in means) / count, max(means)
        brief = longest * STEP_S <= max(3 * window_s, 3)
        holds = share <= 0.01 and brief and peak_w <= 1.1 * budget_w
        return Verdict(share, longest * STEP_S, peak_w, holds)


@contextmanager
def repeating(action: Callable[[], None], every_s: float) -> Iterator[None]:
    """Runs the action on a thread, and raises its error, if any, at the end."""
    done = threading.Event()
    errors = []

    def repeat() -> None:
        try:
            while not done.wait(every_s):
                action()
        except Exception as error:
            errors.append(error)

    action()
    thread = threading.Thread(target=repeat, daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
    if errors:
        raise errors[0]


def cpu_time_s(pid: int) -> float:
    """By the process's own clock, which is named as clock_getcpuclockid(3) names it."""
    return time.clock_gettime(~pid << 3 | 2)


@contextmanager
def cpu_meter(pid: int) -> Iterator[Trace]:
    """Estimates a process's energy from its CPU time, as `--watts-per-core` does."""
    trace = Trace()

    def sample() -> None:
        before_s = time.monotonic()
        busy_s = cpu_time_s(pid)
        # A reading that was interrupted has no sure time.
        if time.monotonic() - before_s < 0.001:
            trace.add(before_s, busy_s * WATTS_PER_CORE)

    with repeating(sample, STEP_S):
        yield trace
