"""How fast and how far power falls when a busy server is paused."""

import random
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from harness.meter import Trace

REPEATS = 6
HOLD_S = 1.2
BIN_S = 0.02
PERIOD_S, DUTY, PULSING_S = 0.1, 0.7, 6.0


@dataclass(frozen=True)
class Lever:
    pause: Callable[[], object]
    resume: Callable[[], object]

    def hold(self, seconds: float) -> tuple[float, float, float]:
        """Returns when the pause was asked for, when that call returned, and when it ended."""
        asked_s = time.monotonic()
        try:
            self.pause()
            answered_s = time.monotonic()
            time.sleep(max(0.0, asked_s + seconds - answered_s))
        finally:
            ended_s = time.monotonic()
            self.resume()
        return asked_s, answered_s, ended_s


def curve_w(trace: Trace, starts_s: list[float]) -> list[float]:
    """Power after each start, averaged over the starts."""
    offsets_s = [index * BIN_S for index in range(round(HOLD_S / BIN_S))]
    return [
        statistics.fmean(trace.mean_w(at + offset, at + offset + BIN_S) for at in starts_s)
        for offset in offsets_s
    ]


def time_to_s(curve: list[float], from_w: float, to_w: float, share: float) -> float | None:
    if abs(to_w - from_w) < 0.05 * max(from_w, to_w):
        return None
    moved = ((watts - from_w) / (to_w - from_w) >= share for watts in curve)
    return next((round((index + 1) * BIN_S, 3) for index, done in enumerate(moved) if done), None)


def long_pauses(lever: Lever, traces: dict[str, Trace]) -> dict[str, Any]:
    """A sensor is as late with the rise as with the fall, so the two are reported together."""
    holds = []
    for _ in range(REPEATS):
        holds.append(lever.hold(HOLD_S))
        # A random wait keeps the pauses out of step with the sensor.
        time.sleep(HOLD_S + random.uniform(0.1, 0.3))
    falls_s, rises_s = [it[0] for it in holds], [it[2] for it in holds]
    found: dict[str, Any] = {"call_s": statistics.median(it[1] - it[0] for it in holds)}
    for name, trace in traces.items():
        running_w = statistics.fmean(trace.mean_w(at - 0.6, at - 0.1) for at in falls_s)
        paused_w = statistics.fmean(trace.mean_w(at - 0.4, at - 0.1) for at in rises_s)
        fall, rise = curve_w(trace, falls_s), curve_w(trace, rises_s)
        found[name] = {
            "running_w": running_w,
            "paused_w": paused_w,
            "half_fall_s": time_to_s(fall, running_w, paused_w, 0.5),
            "nine_tenths_fall_s": time_to_s(fall, running_w, paused_w, 0.9),
            "half_rise_s": time_to_s(rise, paused_w, running_w, 0.5),
            "curve_step_s": BIN_S,
            "fall_w": [round(watts, 1) for watts in fall],
        }
    return found


def short_pauses(lever: Lever, trace: Trace, tokens: Callable[[], int]) -> dict[str, float]:
    """Pauses as short as pacing's may save less than a long one promises."""
    start_s, first_tokens, paused_s = time.monotonic(), tokens(), 0.0
    while time.monotonic() < start_s + PULSING_S:
        period_s = PERIOD_S * random.uniform(0.85, 1.15)
        asked_s, _, ended_s = lever.hold((1 - DUTY) * period_s)
        paused_s += ended_s - asked_s
        time.sleep(DUTY * period_s)
    end_s = time.monotonic()
    return {
        "period_s": PERIOD_S,
        "duty": 1 - paused_s / (end_s - start_s),
        "mean_w": trace.mean_w(start_s, end_s),
        "tokens_per_s": (tokens() - first_tokens) / (end_s - start_s),
    }
