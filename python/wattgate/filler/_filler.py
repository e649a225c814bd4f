"""Joins a meter, the governor and the worker."""

import atexit
import logging
import math
import os
import re
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from .._native import Error
from .._session import Session
from ._governor import Governor
from ._work import Matrices, Worker

log = logging.getLogger("wattgate")

_LOOK_S = 0.1
# How long the start waits for a first reading, and then for power to catch up with the ramp.
_PATIENCE_S = 5.0
_HELD = 0.95
# Work that gets less than this share of the time that it asks for is being kept from the device.
_STARVED = 0.8
_WATTS = {"W": 1.0, "kW": 1e3}
_SECONDS = {"ms": 1e-3, "s": 1.0, "min": 60.0, "h": 3600.0}


@dataclass(frozen=True)
class Report:
    burned_j: float
    """Estimated: the time worked, times the power that the work was seen to add."""
    busy_s: float
    calls: int
    duration_s: float
    floor_w: float
    held_share: float | None
    """Of the readings between the two ramps, those within 5% of the floor or above it."""
    meter: str
    """Whether the readings were `measured`, `estimated`, `simulated` or `your own`."""
    problem: str | None
    starved_share: float | None = None
    """Of the same readings, those under the floor while the work was denied the time it asked."""

    def __str__(self) -> str:
        text = f"the filler burned {self.burned_j:.0f} J (estimated) in {self.duration_s:.1f} s"
        if self.held_share is not None:
            held = f"{self.floor_w:g} W for {self.held_share:.0%} of the time"
            text += f", and held {held} (readings: {self.meter})"
        if self.starved_share:
            text += f"; for {self.starved_share:.0%} it was given too little time to work"
        return f"{text}; {self.problem}" if self.problem else text


class Filler:
    """Keeps one device's power at `floor` or above, from `start` until `stop`.

    `ramp` is how fast the floor rises before the job and falls after it. It also falls once the
    job has been idle for `stop_delay`. `work` is called again and again in place of matrix work,
    so it should be short. `meter` gives watts, in place of a `Session`; other keywords go to that.

    Once it has started, no failure of its own reaches the job: it stops filling, and says why.
    """

    def __init__(
        self,
        floor: str,
        *,
        ramp: str | None = None,
        stop_delay: str | None = None,
        device: str | None = None,
        work: Callable[[], object] | None = None,
        meter: Callable[[], float | None] | None = None,
        **options: Any,
    ) -> None:
        self._floor_w = _quantity(floor, _WATTS, "a power, such as 450W")
        self._ramp_w_per_s = math.inf if ramp is None else _ramp(ramp)
        self._stop_delay_s = math.inf
        if stop_delay is not None:
            self._stop_delay_s = _quantity(stop_delay, _SECONDS, "a duration, such as 5min")
        self._work = work or Matrices(device)
        self._meter, self._options = meter, options
        if isinstance(self._work, Matrices) and "sensor" not in options:
            self._options = self._work.meter | options
        self._run: _Run | None = None

    def start(self, *, job_is_running: bool = False, _is_meek: bool = False) -> None:
        """Returns once the floor is reached, or at once beside a job that already runs."""
        if self._run:
            raise Error("this filler has been started already; make a new one")
        governor = Governor(
            self._floor_w, self._ramp_w_per_s, self._stop_delay_s, is_alone=not job_is_running
        )
        session = None
        if self._meter is None:
            session = Session(**{"interval": "50ms", "quiet": True, **self._options})
        self._run = _Run(governor, Worker(self._work, _is_meek), session, self._meter)
        atexit.register(self._abandon)
        try:
            self._run.begin(wait=not job_is_running)
        except BaseException:
            self._abandon()
            raise

    def stop(self, *, ramp_down: bool = True) -> Report:
        """Returns once power has ramped down. Ctrl-C cuts that short."""
        if run := self._running():
            atexit.unregister(self._abandon)
            run.end(ramp_down)
        return self.report

    @property
    def report(self) -> Report:
        """So far, or in all once it has stopped."""
        if self._run is None:
            return Report(0.0, 0.0, 0, 0.0, self._floor_w, None, "none", None)
        return self._run.report()

    @contextmanager
    def busy(self) -> Iterator[None]:
        """No filler work runs in the block. Entering waits only for the call in progress."""
        run = self._running()
        if run is None:
            yield
            return
        with run.worker.held():
            run.mark(is_idle=False)
            try:
                yield
            finally:
                run.mark(is_idle=True)

    @contextmanager
    def idle(self) -> Iterator[None]:
        """Fills from the start of the block to its end, without waiting for readings to tell."""
        run = self._running()
        if run:
            run.mark(is_idle=True)
        try:
            yield
        finally:
            if run:
                with run.worker.held():
                    run.mark(is_idle=False)

    def _running(self) -> "_Run | None":
        # A forked worker has the filler's memory, and none of its threads.
        return self._run if self._run and self._run.pid == os.getpid() else None

    def _abandon(self) -> None:
        self.stop(ramp_down=False)

    def __enter__(self) -> "Filler":
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()


class _Run:
    """The thread that looks at the power, and steps the governor."""

    def __init__(
        self,
        governor: Governor,
        worker: Worker,
        session: Session | None,
        meter: Callable[[], float | None] | None,
    ) -> None:
        self.pid, self.worker = os.getpid(), worker
        self._governor, self._session, self._meter = governor, session, meter
        self._provenance = session.status().get("provenance", "") if session else "your own"
        self._changed = threading.Condition()
        self._is_over = threading.Event()
        self._marks = self._looks = self._held_looks = self._starved_looks = 0
        self._is_held = self._is_counting = False
        self._problem: str | None = None
        self._started_s = time.monotonic()
        self._ended_s: float | None = None
        self._thread = threading.Thread(target=self._govern, name="wattgate-floor", daemon=True)
        self._thread.start()

    def begin(self, wait: bool) -> None:
        governor = self._governor
        if not self._wait(lambda: governor.level_w is not None, _PATIENCE_S):
            raise Error(self._problem or "the filler's meter gives no reading")
        if wait:
            self._wait(lambda: governor.has_risen)
            if not self._wait(lambda: self._is_held, _PATIENCE_S) and not self._problem:
                log.warning("wattgate: the filler cannot reach %g W", governor.floor_w)
        with self._changed:
            governor.end_learning()
            self._is_counting = True

    def end(self, ramp_down: bool) -> None:
        try:
            with self._changed:
                self._governor.is_ending, self._is_counting = True, False
            if ramp_down:
                self._wait(lambda: self._governor.has_fallen)
        finally:
            self._is_over.set()
            self.worker.stop(_PATIENCE_S)
            self._ended_s = self._ended_s or time.monotonic()
            if self._session:
                self._session.close()
            self._thread.join(_PATIENCE_S)

    def mark(self, is_idle: bool) -> None:
        with self._changed:
            self._marks += 1
            if is_idle:
                self._governor.expect_idle()
            else:
                self._governor.duty = 0.0
            self.worker.set_duty(0.0 if self._is_over.is_set() else self._governor.duty)

    def report(self) -> Report:
        return Report(
            burned_j=self._governor.burned_j,
            busy_s=self.worker.worked_s(),
            calls=self.worker.calls,
            duration_s=(self._ended_s or time.monotonic()) - self._started_s,
            floor_w=self._governor.floor_w,
            held_share=self._held_looks / self._looks if self._looks else None,
            meter=self._provenance,
            problem=self._problem,
            starved_share=self._starved_looks / self._looks if self._looks else None,
        )

    def _wait(self, is_so: Callable[[], bool], patience_s: float | None = None) -> bool:
        with self._changed:
            self._changed.wait_for(lambda: is_so() or self._is_over.is_set(), patience_s)
            return is_so()

    def _look(self) -> tuple[float | None, float]:
        """The mean power of the next moment, and the share of it that was worked."""
        started_s, worked_s = time.monotonic(), self.worker.worked_s()

        def share() -> float:
            self._is_over.wait(_LOOK_S)
            return min((self.worker.worked_s() - worked_s) / (time.monotonic() - started_s), 1.0)

        if self._session:
            with self._session.measure() as energy:
                worked = share()
            return energy.mean_w, worked
        worked = share()
        watts = self._meter() if self._meter else None
        return (float(watts) if watts is not None and 0 <= watts < math.inf else None), worked

    def _govern(self) -> None:
        governor = self._governor
        try:
            while not self._is_over.is_set():
                marks = self._marks
                power_w, share = self._look()
                if self.worker.failure:
                    raise self.worker.failure
                with self._changed:
                    duty = governor.duty
                    governor.step(time.monotonic(), power_w, share)
                    # A mark knows better than a reading that was taken across it.
                    if marks != self._marks and power_w is not None:
                        governor.duty = duty
                    self.worker.set_duty(governor.duty)
                    self._is_held = power_w is not None and power_w >= _HELD * governor.floor_w
                    self._looks += self._is_counting
                    self._held_looks += self._is_counting and self._is_held
                    is_starved = marks == self._marks and share < _STARVED * duty
                    self._starved_looks += self._is_counting and is_starved and not self._is_held
                    self._changed.notify_all()
        except BaseException as error:
            if not self._is_over.is_set():
                self._problem = f"it stopped filling after {type(error).__name__}: {error}"
                log.warning("wattgate: the filler failed; %s", self._problem)
        finally:
            with self._changed:
                self._is_over.set()
                self.worker.set_duty(0.0)
                self._changed.notify_all()


def _quantity(text: str, units: dict[str, float], expected: str) -> float:
    found = re.fullmatch(r"\s*(\d+\.?\d*|\.\d+)\s*([a-zA-Z]+)\s*", str(text))
    if not found or found[2] not in units or not 0 < float(found[1]) < math.inf:
        raise Error(f"`{text}` is not {expected}")
    return float(found[1]) * units[found[2]]


def _ramp(text: str) -> float:
    power, _, per = str(text).partition("/")
    try:
        per_s = _SECONDS.get(per.strip()) or _quantity(per, _SECONDS, "")
        return _quantity(power, _WATTS, "") / per_s
    except Error:
        raise Error(f"`{text}` is not a power per time, such as 20W/s or 1kW/min") from None
