"""Measures the filler beside a job that pauses: the floor it holds, what it burns and costs."""

import importlib.util
import json
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from typing import Any

from harness.meter import Trace
from harness.servers import call

CYCLES, SPELL_S, STEP_S = 3, 1.5, 0.1
# Of the way from the paused draw to the running one.
FLOOR_SHARE = 0.7
RAMP_S = 2.0


def cycle(url: str, meter: Trace, tokens: Callable[[], int]) -> dict[str, float]:
    """Runs and pauses in turn. Levels are of each spell's second half, once power has settled."""
    first_tokens, edges_s = tokens(), [time.monotonic()]
    for route in ["pause?mode=keep", "resume"] * CYCLES:
        time.sleep(SPELL_S)
        call(f"{url}/{route}", {})
        edges_s.append(time.monotonic())
    made = tokens() - first_tokens
    time.sleep(2 * STEP_S)
    settled_w = [meter.mean_w(end_s - SPELL_S / 2, end_s) for end_s in edges_s[1:]]
    starts_s = [edges_s[0] + STEP_S * step for step in range(int(2 * CYCLES * SPELL_S / STEP_S))]
    return {
        "running_w": sum(settled_w[::2]) / CYCLES,
        "paused_w": sum(settled_w[1::2]) / CYCLES,
        "lowest_w": min(meter.mean_w(start_s, start_s + STEP_S) for start_s in starts_s),
        "mean_w": meter.mean_w(edges_s[0], edges_s[-1]),
        "tokens_per_s": made / (edges_s[-1] - edges_s[0]),
    }


def measure(url: str, meter: Trace, tokens: Callable[[], int], device: str) -> dict[str, Any]:
    """The server at `url` must be under load throughout. It takes about 30 s."""
    if importlib.util.find_spec("wattgate") is None:
        return {"skipped": "the wattgate package is not installed; run `pip install .`"}
    alone = cycle(url, meter, tokens)
    rise_w = max(FLOOR_SHARE * (alone["running_w"] - alone["paused_w"]), 1.0)
    floor_w = round(alone["paused_w"] + rise_w, 1)
    flags = ["--floor", f"{floor_w}W", "--ramp", f"{rise_w / RAMP_S:.1f}W/s", "--device", device]
    command = [sys.executable, "-m", "wattgate.filler", *flags, "--json"]
    said = []
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as it:
        try:
            for line in it.stderr or ():
                said.append(line.strip())
                if "holding" in line:
                    break
            else:
                return {"failed": said}
            started_s = time.monotonic()
            beside = cycle(url, meter, tokens)
            watched_s = time.monotonic() - started_s
        finally:
            it.send_signal(signal.SIGTERM)
        report = json.loads(it.communicate()[0])
    return {
        "floor_w": floor_w,
        "alone": alone,
        "beside": beside,
        "slowdown": 1 - beside["tokens_per_s"] / alone["tokens_per_s"],
        "metered_extra_j": (beside["mean_w"] - alone["mean_w"]) * watched_s,
        "report": report,
        "said": said,
    }
