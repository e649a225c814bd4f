"""A budget, or only a meter, around any loop."""

import atexit
import json
import logging
import math
import os
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from types import TracebackType
from typing import Any

from . import _launch, _native, _ranks
from ._attendant import Attendant
from ._energy import Energy
from ._flags import errors_in_keywords, to_flags
from ._limiter import Limiter, Line

log = logging.getLogger("wattgate")

_STATE_VERSION = 1
# How long rank 0 waits at the end for slower ranks, and they for its summary.
_LEADER_PATIENCE_S, _FOLLOWER_PATIENCE_S = 60.0, 5.0


@dataclass(frozen=True)
class Knobs:
    """The settings in force for the whole job. None means that the job's own stands."""

    limit: int | None = None
    """Sequences at once."""
    duty: float = 1.0
    """The share of the time for which the job runs."""
    cap_w: float | None = None
    group_size: int | None = None
    temperature: float | None = None
    top_k: int | None = None


class Session:
    """Reads power and holds `budget` from now until `close`. Without a budget it only measures.

    `schedule` names a file that lowers the budget at times. `fleet` is a pool, "URL/NAME", which
    grants the `member` a budget of at least `floor`; `budget` may then be left out. `admin` serves
    the admin routes, and changes through them need the token in `admin_token_file`. Every other
    sensor, control, cap and pool flag of the `wattgate` command is a keyword too.

    `group_size`, `temperature` and `top_k` take (least, usual, most); the caller applies them from
    `knobs`. With `distributed=True`, every rank of torch.distributed must make the same call.

    Once closed, and in a forked child, it holds nothing back and its calls do nothing.
    """

    def __init__(
        self,
        budget: str | Sequence[str] | None = None,
        *,
        out: str | os.PathLike[str] | None = None,
        sensor: str | Sequence[str] | None = None,
        policy: str | None = None,
        schedule: str | os.PathLike[str] | None = None,
        fleet: str | None = None,
        floor: str | None = None,
        member: str | None = None,
        admin: str | int | None = None,
        admin_token_file: str | os.PathLike[str] | None = None,
        group_size: tuple[int, int, int] | None = None,
        temperature: tuple[float, float, float] | None = None,
        top_k: tuple[int, int, int] | None = None,
        distributed: bool = False,
        quiet: bool = False,
        _job: dict[str, Any] | None = None,
        **options: Any,
    ) -> None:
        options |= {"budget": budget, "out": out, "sensor": sensor, "policy": policy}
        options |= {"schedule": schedule, "fleet": fleet, "floor": floor, "member": member}
        flags = to_flags({**options, "admin": admin, "admin_token_file": admin_token_file})
        sampling = {
            "group_size": _bounds("group_size", group_size),
            "temperature": _bounds("temperature", temperature),
            "top_k": _bounds("top_k", top_k),
        }
        job = {"sampling": sampling, "quiet": quiet, "paces": False, "settings": {}}
        self._world = _ranks.World(distributed)
        _launch.install()
        with errors_in_keywords():
            rank = _ranks.start(self._world, flags, {**job, **(_job or {})})
        self._rank: _native.Rank | None = rank
        self._line = Line(rank)
        self._nudger = Attendant("wattgate-pacing", self._nudge)
        self._quiet = quiet
        self._phase: str | None = None
        self._last_status: dict[str, Any] = {}
        folder, address = rank.dir(), rank.admin_address()
        self.dir: Path | None = Path(folder) if folder else None
        """The folder of the run's record, on rank 0."""
        self._report = self.dir.absolute() / "report.html" if self.dir else None
        self.admin_url: str | None = f"http://{address}" if address else None
        self.summary: dict[str, Any] | None = None
        """How the run went, once it is closed."""
        _open.add(self)

    def status(self) -> dict[str, Any]:
        """The controller's part of `/status`, without a gate's own counters.

        Ranks other than 0 get it a tick later.
        """
        if rank := self._rank:
            self._last_status = json.loads(rank.status()) or {}
        return self._last_status

    @property
    def power_w(self) -> float | None:
        """Total power over the last second. None without a fresh reading from every device."""
        return self.status().get("power_w") if self._rank else None

    @property
    def knobs(self) -> Knobs:
        return Knobs(**json.loads(self._rank.knobs())) if self._rank else Knobs()

    def pace(self, site: int = 0) -> bool:
        """Waits here while the job is paused, and says whether a budget presses.

        Call it several times a window, from any thread. Give different places different `site`s.
        """
        rank = self._rank
        return rank is not None and rank.pace(site)

    @contextmanager
    def paced(self) -> Iterator[None]:
        """Lets the main thread be paused between any two Python instructions of the block."""
        rank = self._rank if threading.current_thread() is threading.main_thread() else None
        if rank:
            self._nudger.start()
            rank.allow_interrupts(True)
        try:
            self.pace()
            yield
        finally:
            if rank and self._rank:
                rank.allow_interrupts(False)

    def _nudge(self) -> None:
        while (rank := self._rank) and rank.await_interrupt():
            pass

    def limiter(self, sequences: int = 1, prompt_tokens: int = 0) -> Limiter:
        """Admits requests of this size, as the budget allows."""
        return Limiter(self._line, sequences, prompt_tokens)

    def set_phase(self, name: str) -> None:
        """Names the work from now on. Each phase has a power model and a row in the report."""
        if name != self._phase and self._rank:
            self._rank.set_phase(name)
            self._phase = name

    @contextmanager
    def phase(self, name: str) -> Iterator[None]:
        """Names the work in a block. Time outside every block is `other`."""
        outer = self._phase or "other"
        self.set_phase(name)
        try:
            yield
        finally:
            self.set_phase(outer)

    def report(self, *, tokens: int = 0, quality: float | None = None) -> None:
        """Adds generated tokens, and gives the latest quality, where higher is better.

        Tokens are summed over the ranks. Rank 0's quality stands for the job.
        """
        if tokens < 0:
            raise _native.Error(f"tokens are those made since the last report, and not {tokens}")
        if rank := self._rank:
            if tokens:
                rank.count_tokens(int(tokens))
            if quality is not None and math.isfinite(quality):
                rank.set_quality(float(quality))

    def record_change(self, name: str, value: object) -> None:
        """Notes in the record that a setting has a new value."""
        if self._rank:
            self._rank.note_change(name, json.dumps(value))

    def set_budget(self, power: str, index: int = 0) -> None:
        """Moves a budget to "900W", which keeps its window, or to "900W@10s". Rank 0's counts."""
        if index < 0:
            raise _native.Error("the session has no budget at that index")
        if self._rank:
            self._rank.set_budget(index, str(power))

    @contextmanager
    def measure(self) -> Iterator[Energy]:
        """The energy of a block. Blocks may nest and overlap."""
        provenance = self.status().get("provenance", "estimated")
        energy = Energy(self._rank, provenance)
        try:
            yield energy
        finally:
            energy._finish()

    def state_dict(self) -> dict[str, Any]:
        """What the controller has learnt, as plain JSON data. Only rank 0 has any."""
        controller = json.loads(self._rank.remember()) if self._rank else None
        return {"format": "wattgate-state", "version": _STATE_VERSION, "controller": controller}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if not isinstance(state, dict) or state.get("format") != "wattgate-state":
            raise _native.Error("it is not the state of a wattgate session")
        if state.get("version") != _STATE_VERSION:
            raise _native.Error(
                f"the state has version {state.get('version')!r}, and this wattgate reads "
                f"version {_STATE_VERSION}; upgrade wattgate"
            )
        if self._rank and state.get("controller"):
            self._rank.recall(json.dumps(state["controller"]))
            self.record_change("controller", "resumed")

    def close(self, *, wait: bool = True) -> None:
        """Completes the record and its report. `wait=False` does not wait for slower ranks."""
        rank, self._rank = self._rank, None
        if rank is None:
            return
        self._last_status = json.loads(rank.status()) or {}
        _open.discard(self)
        patience_s = _FOLLOWER_PATIENCE_S if self._world.rank else _LEADER_PATIENCE_S
        summary, words = rank.finish(patience_s if wait else 0.0)
        self._line.close()
        self._nudger.join()
        self.summary = json.loads(summary)
        if self._report:
            try:
                _launch.run("analyze", f"--html={self._report}", str(self._report.parent))
                words += f"report: {self._report}\n"
            except (_native.Error, OSError) as error:
                log.warning("wattgate: the run has no report: %s", error)
        if words and not self._quiet and sys.stderr:
            with suppress(OSError, ValueError):
                sys.stderr.write(f"wattgate {words}")

    def __enter__(self) -> "Session":
        return self

    def __exit__(
        self, kind: type[BaseException] | None, _: object, __: TracebackType | None
    ) -> None:
        self.close(wait=kind is None)


@contextmanager
def measure(**options: Any) -> Iterator[Energy]:
    """The energy of a block, in a session of its own. It takes `Session`'s keywords."""
    with Session(**{"quiet": True, **options}) as session, session.measure() as energy:
        yield energy


def _bounds(name: str, bounds: Sequence[float] | None) -> dict[str, float] | None:
    if bounds is None:
        return None
    if not (
        isinstance(bounds, tuple | list)
        and len(bounds) == 3
        and all(isinstance(bound, int | float) for bound in bounds)
        and 0 < bounds[0] <= bounds[1] <= bounds[2] < math.inf
    ):
        raise _native.Error(f"{name}= takes (least, usual, most), above zero and in that order")
    return dict(zip(("least", "usual", "most"), bounds, strict=True))


_open: set[Session] = set()


@atexit.register
def _close_all() -> None:
    for session in list(_open):
        session.close(wait=not hasattr(sys, "last_value"))


def _after_fork() -> None:
    """A child has the sessions' memory and none of their threads."""
    if _open:
        _let_go_of_journals()
    for session in _open:
        session._rank = None
        session._line.disown()
    _open.clear()


def _let_go_of_journals() -> None:
    """Their locks tell the watchdog that the parent lives, so no worker may keep them."""
    with suppress(OSError), open(os.devnull, "rb") as nothing:
        journals = os.path.join(os.path.realpath(_native.state_dir() or os.devnull), "journal-")
        for name in os.listdir("/proc/self/fd"):
            with suppress(OSError):
                if os.readlink(f"/proc/self/fd/{name}").startswith(journals):
                    os.dup2(nothing.fileno(), int(name), inheritable=False)


os.register_at_fork(after_in_child=_after_fork)
