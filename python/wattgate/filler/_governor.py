"""Decides what share of the time to fill. It reads no clock and starts nothing."""

import math

# The job counts as running above this share of the way from idle to the floor.
_RUNNING = 0.3
# Power falls at once and rises with care, since a reading is already a little old.
_RISING_GAIN = 0.7
# Until the work's draw is known, the duty rises no faster than this a step.
_PROBING_STEP = 0.15
_LEAST_TELLING_SHARE = 0.03
_NEAR = 0.97
# How far the duty may run ahead of the share that the work really gets.
_MOST_LEAD = 0.25
# A floor is a least value, so the aim stands above it by this many usual errors, up to a share.
_HEADROOM_ERRORS, _MOST_HEADROOM = 2.0, 0.25
# Errors under this share of the floor need no headroom.
_SLIGHT = 0.01
# Chasing an error of the usual size would only add to the next one.
_NOISE_ERRORS, _NOISE_GAIN = 2.5, 0.3


class Governor:
    """`is_alone` promises that the job does not run until the floor has been reached."""

    def __init__(
        self, floor_w: float, ramp_w_per_s: float, stop_delay_s: float, is_alone: bool
    ) -> None:
        self.floor_w = floor_w
        self.duty = 0.0
        self.level_w: float | None = None
        """The floor in force, which ramps."""
        self.idle_w = math.inf
        self.work_w = floor_w
        """What the work adds when it runs all the time."""
        self.burned_j = 0.0
        self.is_ending = False
        self._ramp_w_per_s, self._stop_delay_s = ramp_w_per_s, stop_delay_s
        self._is_alone = is_alone
        self._is_learning = True
        self._unfilled_w = 0.0
        self._usual_error_w = _SLIGHT * floor_w
        self._now_s = self._ran_s = 0.0

    @property
    def has_risen(self) -> bool:
        return self.level_w is not None and self.level_w >= self.floor_w

    @property
    def has_fallen(self) -> bool:
        return self.is_ending and (self.level_w is None or self.level_w <= self.idle_w)

    def step(self, now_s: float, power_w: float | None, share: float) -> None:
        """Takes the mean power of a stretch in which the work ran for `share` of the time."""
        elapsed_s, self._now_s = max(now_s - self._now_s, 1e-6), now_s
        if power_w is not None and self.level_w is None:
            self.level_w, self._ran_s, elapsed_s = min(power_w, self.floor_w), now_s, 1e-6
        if self.level_w is None:
            return
        if power_w is not None:
            self._learn(power_w, share)
            self._note_error(self._aim_w() - power_w)
        most_w = math.inf if power_w is None else max(power_w - self.idle_w, 0.0)
        self.burned_j += min(share * self.work_w, most_w) * elapsed_s
        if self.is_ending or now_s - self._ran_s > self._stop_delay_s:
            lowest_w = min(self.idle_w, self.floor_w)
            level_w = max(self.level_w - self._ramp_w_per_s * elapsed_s, lowest_w)
        else:
            level_w = self.level_w + self._ramp_w_per_s * elapsed_s
            if power_w is not None and share == 0:
                # The job has got this far by itself.
                level_w = max(level_w, power_w)
        self.level_w = min(level_w, self.floor_w)
        # Blind, it could only add to whatever the job draws.
        self.duty = 0.0 if power_w is None else self._duty(self._aim_w() - power_w, share)

    def expect_idle(self) -> None:
        """The job says that it has paused, before any reading can."""
        if self.level_w is not None and not self._is_learning:
            self.duty = min(max((self._aim_w() - self.idle_w) / self.work_w, 0.0), 1.0)

    def _aim_w(self) -> float:
        headroom = _HEADROOM_ERRORS * (self._usual_error_w / self.floor_w - _SLIGHT)
        return (self.level_w or 0.0) * (1 + min(headroom, _MOST_HEADROOM))

    def _note_error(self, error_w: float) -> None:
        """It follows the median, which the job's own starts and stops hardly move."""
        if self.has_risen and self.duty > 0:
            usual_w = self._usual_error_w * (1.2 if abs(error_w) > self._usual_error_w else 1 / 1.2)
            least_w, most_w = _SLIGHT * self.floor_w, _MOST_HEADROOM * self.floor_w
            self._usual_error_w = min(max(usual_w, least_w), most_w)

    def _learn(self, power_w: float, share: float) -> None:
        if share == 0:
            self._unfilled_w = power_w
        elif self._is_learning and share >= _LEAST_TELLING_SHARE:
            # A running job's own fall can hide the work's draw.
            least_w = self.floor_w * (0.02 if self._is_alone else 0.5)
            self.work_w = max((power_w - self._unfilled_w) / share, least_w)
            self._is_learning = power_w < _NEAR * self.floor_w and share < _NEAR
        job_w = max(power_w - share * self.work_w, 0.0)
        if share == 0 or not (self._is_alone or self._is_learning):
            self.idle_w = min(self.idle_w, job_w)
        is_starting = self._is_alone and self._is_learning and not self.has_risen
        if is_starting or job_w >= self.idle_w + _RUNNING * (self.floor_w - self.idle_w):
            self._ran_s = self._now_s

    def end_learning(self) -> None:
        """The job begins, so power no longer tells of the work alone."""
        self._is_learning &= not self._is_alone

    def _duty(self, shortfall_w: float, share: float) -> float:
        if self.level_w is None or self.level_w <= self.idle_w:
            return 0.0
        change = shortfall_w / self.work_w
        if self.has_risen and abs(shortfall_w) < _NOISE_ERRORS * self._usual_error_w:
            return min(max(self.duty + _NOISE_GAIN * change, 0.0), share + 2 * _MOST_LEAD, 1.0)
        if change > 0:
            change = min(change * _RISING_GAIN, _PROBING_STEP if self._is_learning else 1.0)
        asked = min(max(self.duty, share), share + _MOST_LEAD)
        return min(max(asked + change, 0.0), 1.0)
