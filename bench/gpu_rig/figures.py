"""A run on a GPU stops itself in time, and keeps what it has measured however it ends."""

import json
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

DEADLINE_S = 570


def give_up(number: int, _frame: object) -> None:
    raise SystemExit(f"stopped by {signal.Signals(number).name}; the figures so far are kept")


@contextmanager
def kept_figures(out: Path) -> Iterator[dict[str, Any]]:
    """What is put into the yielded dictionary goes to `figures.json` in the new folder `out`."""
    if out.exists() and any(out.iterdir()):
        raise SystemExit(f"{out} is not empty; name a new folder")
    out.mkdir(parents=True, exist_ok=True)
    signal.signal(signal.SIGTERM, give_up)
    signal.signal(signal.SIGALRM, give_up)
    signal.alarm(DEADLINE_S)
    figures: dict[str, Any] = {"version": 1, "complete": False}
    try:
        yield figures
        figures["complete"] = True
    finally:
        (out / "figures.json").write_text(json.dumps(figures, indent=2) + "\n")
        print(f"wrote figures.json in {out}", file=sys.stderr)
