"""Matrix work in short slices, and the thread that runs any work for a share of the time."""

import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from .._native import Error

_SLICE_S = 0.002
# Three half-precision matrices of this size take 96 MiB of a GPU.
_GPU_SIZE = 4096
# BLAS shares larger ones among threads, which then spin through the filler's rests.
_CPU_SIZE = 48
# A slice that takes this many times as long as usual has shared the device with the job.
_CROWDED = 2.5
_STAND_BACK_S = 0.02
# A late wake-up is made good, up to this much of it.
_LONGEST_ARREARS_S = 0.1


def load_torch() -> Any:
    try:
        import torch
    except ImportError:
        raise Error("matrix work needs torch; install it, or give your own as work=") from None
    return torch


class Matrices:
    """One call multiplies for about 2 ms. It leaves the job's random numbers and streams alone."""

    def __init__(self, device: str | None) -> None:
        torch = self._torch = load_torch()
        self.device = torch.device(device or ("cuda" if torch.cuda.is_available() else "cpu"))
        self._stream = None
        self.meter: dict[str, Any] = {"sensor": "cpu"}
        """The session's keywords for a sensor that sees this work."""
        if self.device.type == "cuda":
            self._stream = torch.cuda.Stream(self.device)
            self.device = self._stream.device
            uuid = torch.cuda.get_device_properties(self.device).uuid
            self.meter = {} if torch.version.hip else {"sensor": "nvml", "devices": f"GPU-{uuid}"}
        elif self.device.type != "cpu":
            raise Error(f"matrix work runs on cuda or cpu; for {device}, give your own as work=")
        size, kind = (_GPU_SIZE, torch.float16) if self._stream else (_CPU_SIZE, torch.float32)
        # Zeros would switch few transistors, and draw little.
        random = torch.Generator(self.device).manual_seed(0)
        with self._own_stream():
            self._left, self._right, self._product = (
                torch.randn(size, size, dtype=kind, device=self.device, generator=random)
                for _ in range(3)
            )
        self._repeats = 1
        self._repeats = max(round(_SLICE_S / min(self._timed_s() for _ in range(8))), 1)
        self._usual_s = min(self._timed_s() for _ in range(3))

    @contextmanager
    def _own_stream(self) -> Iterator[None]:
        if self._stream is None:
            yield
            return
        with self._torch.cuda.stream(self._stream):
            yield
        self._stream.synchronize()

    def _timed_s(self) -> float:
        started_s = time.perf_counter()
        self()
        return time.perf_counter() - started_s

    def is_crowded(self, took_s: float) -> bool:
        """On a CPU a slow call tells only of other programs, and the kernel shares the cores."""
        return self._stream is not None and took_s > _CROWDED * self._usual_s

    def __call__(self) -> None:
        with self._own_stream():
            for _ in range(self._repeats):
                self._torch.mm(self._left, self._right, out=self._product)


class Worker:
    """Calls `work` again and again, for `duty` of the time."""

    def __init__(self, work: Callable[[], object], is_meek: bool) -> None:
        self.busy_s = 0.0
        self.calls = 0
        self.failure: BaseException | None = None
        self._work, self._is_meek = work, is_meek
        self._duty, self._holds, self._is_over = 0.0, 0, False
        # The time for which it may work before it must rest.
        self._credit_s, self._accrued_s, self._resting_until_s = 0.0, time.monotonic(), 0.0
        self._is_calling = False
        self._since_s: float | None = None
        # A call that waits for a core draws nothing meanwhile.
        self._counts_cpu_time = isinstance(work, Matrices) and work.device.type == "cpu"
        self._changed = threading.Condition()
        self._thread = threading.Thread(target=self._run, name="wattgate-filler", daemon=True)
        self._thread.start()

    def worked_s(self) -> float:
        """All the time spent working, with the call in progress."""
        with self._changed:
            return self.busy_s + (time.monotonic() - self._since_s if self._since_s else 0.0)

    def set_duty(self, duty: float) -> None:
        with self._changed:
            self._accrue()
            self._duty = duty
            self._changed.notify_all()

    @contextmanager
    def held(self) -> Iterator[None]:
        """No call runs inside the block."""
        with self._changed:
            self._accrue()
            self._holds += 1
        try:
            if threading.current_thread() is not self._thread:
                with self._changed:
                    self._changed.wait_for(lambda: not self._is_calling)
            yield
        finally:
            with self._changed:
                self._accrue()
                self._holds -= 1
                self._changed.notify_all()

    def stop(self, patience_s: float) -> None:
        with self._changed:
            self._is_over = True
            self._changed.notify_all()
        self._thread.join(patience_s)

    def _run(self) -> None:
        # Only in a process of its own: a starved thread would keep the job from Python's lock.
        if self._is_meek:
            with suppress(OSError):
                os.setpriority(os.PRIO_PROCESS, threading.get_native_id(), 19)
        clock = time.thread_time if self._counts_cpu_time else time.monotonic
        while self._await_turn():
            began_s = clock()
            try:
                self._work()
            except BaseException as error:
                self.failure, self._is_over = error, True
            took_s = clock() - began_s
            with self._changed:
                self._accrue()
                self.busy_s, self.calls = self.busy_s + took_s, self.calls + 1
                self._credit_s -= took_s
                self._is_calling, self._since_s = False, None
                if isinstance(self._work, Matrices) and self._work.is_crowded(took_s):
                    self._resting_until_s = time.monotonic() + _STAND_BACK_S
                self._changed.notify_all()

    def _accrue(self) -> None:
        """Call it before the duty or a hold changes."""
        then_s, self._accrued_s = self._accrued_s, time.monotonic()
        duty = 0.0 if self._holds else self._duty
        self._credit_s += duty * (self._accrued_s - then_s)
        if not self._is_calling:
            self._credit_s = min(self._credit_s, duty * _LONGEST_ARREARS_S)

    def _await_turn(self) -> bool:
        """False at the end."""
        with self._changed:
            while not self._is_over:
                self._accrue()
                if self._duty <= 0 or self._holds:
                    self._changed.wait()
                    continue
                left_s = max(-self._credit_s / self._duty, self._resting_until_s - self._accrued_s)
                if left_s <= 0:
                    self._is_calling = True
                    self._since_s = None if self._counts_cpu_time else self._accrued_s
                    return True
                self._changed.wait(min(left_s, 1.0))
        return False
