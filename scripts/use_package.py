"""For try-install: the package is whole, needs no other, and paces a loop. It writes run/."""

import importlib.metadata
import sys
import time
from pathlib import Path

import wattgate

package, wheel = Path(wattgate.__file__).parent, importlib.metadata.distribution("wattgate")
assert Path(sys.prefix) in package.parents, package
assert "-abi3-" in (wheel.read_text("WHEEL") or "")
assert all((package / name).exists() for name in ("py.typed", "_native.pyi"))
installed = {it.name for it in importlib.metadata.distributions()}
assert installed - {"pip", "setuptools"} == {"wattgate"}, installed

with wattgate.Session("2W@2s", out="run", sensor="cpu", watts_per_core="10W") as session:
    with session.paced(), session.phase("rollout"):
        while time.thread_time() < 1.5:
            pass
    session.report(tokens=7)
analysis = wattgate.analyze("run")
assert analysis["tokens"] == 7 and analysis["run"]["paused_s"] > 0, analysis["finding"]
assert Path("run/report.html").exists()
