"""Keeps wattgate's own faults out of the job."""

from contextlib import suppress

from ._native import Panic
from ._session import Session, log


class Faults:
    """Warns of the first fault and records it. The job's own errors never pass through here."""

    def __init__(self) -> None:
        self.session: Session | None = None
        self.any = False

    def contained(self, doing: str) -> "_Contained":
        return _Contained(self, doing)

    def note(self, doing: str, error: BaseException) -> None:
        if self.any:
            return
        self.any = True
        message = f"failed while {doing} ({type(error).__name__}: {error})"
        with suppress(Exception, Panic):
            # Not `warnings.warn`, which a filter can turn into an error.
            log.warning("wattgate %s; training goes on at the safe setting", message)
            if self.session and (rank := self.session._rank):
                rank.note_fault(message)


class _Contained:
    """A class, since a generator would cost several times as much on every step."""

    __slots__ = ("_doing", "_faults")

    def __init__(self, faults: Faults, doing: str) -> None:
        self._faults, self._doing = faults, doing

    def __enter__(self) -> None:
        pass

    def __exit__(self, _: object, error: BaseException | None, __: object) -> bool:
        if error is None or not isinstance(error, Exception | Panic):
            return False
        self._faults.note(self._doing, error)
        return True
