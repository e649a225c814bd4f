"""Starts the `wattgate` command from this interpreter, whatever is on PATH."""

import os
import subprocess
import sys

from . import _native

# It names neither Python nor wattgate, so a `pkill -f` of the job spares the watchdog.
_ARGS = ["-S", "-c", "import os; exec(os.environ['WG_START'])"]


def _start() -> str:
    return (
        f"import sys; sys.path[:1] = [{os.path.dirname(_native.__file__)!a}]; import _native;"
        f"_native.set_launcher({sys.executable!a}, {_ARGS!a},"
        "[(name, os.environ.pop(name)) for name in ('WG_START', 'PYTHONHOME')]);"
        "sys.exit(_native.main(['wattgate', *sys.argv[1:]]))"
    )


def _environment() -> dict[str, str]:
    # A helper runs under another name, from which Python could not find its library.
    return {"WG_START": _start(), "PYTHONHOME": f"{sys.base_prefix}:{sys.base_exec_prefix}"}


def install() -> None:
    """Tells the native module how to start its helpers."""
    _native.set_launcher(sys.executable, _ARGS, list(_environment().items()))


def run(*words: str) -> str:
    """Runs a command in a process of its own, and gives its stdout."""
    done = subprocess.run(
        [sys.executable, *_ARGS, *words],
        env={**os.environ, **_environment(), "NO_COLOR": "1"},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        encoding="utf-8",
        errors="replace",
    )
    # A check that fails exits with 1, and still has its result.
    if done.returncode != 0 and not (done.returncode == 1 and done.stdout.startswith("{")):
        said = done.stderr.split("\nUsage:")[0].strip()
        raise _native.Error(said.removeprefix("error: ") or f"it ended with {done.returncode}")
    return done.stdout
