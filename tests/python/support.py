import json
import time
from pathlib import Path

# One busy core is 10 W, whatever meters the machine has.
CPU = {"sensor": "cpu", "watts_per_core": "10W"}


def rows(run, stream):
    parts = sorted(Path(run).glob(f"{stream}-*.jsonl"))
    return [json.loads(line) for part in parts for line in part.read_text().splitlines()]


def changes(run):
    return [(it["name"], it["value"]) for it in rows(run, "events") if it["event"] == "change"]


def wait_until(condition, deadline_s=60):
    began = time.monotonic()
    while not condition():
        assert time.monotonic() - began < deadline_s, "it never came about"
        time.sleep(0.01)


def spin(cpu_s):
    until = time.thread_time() + cpu_s
    while time.thread_time() < until:
        pass


def tight_w():
    """About a third of what one thread can draw on this machine just now.

    It stays within reach of the lowest duty, should the other load end.
    """
    began_s = time.monotonic()
    spin(0.2)
    return round(max(2.0, 0.35 * 10 * 0.2 / (time.monotonic() - began_s)), 2)


def tight(window_s):
    return f"{tight_w()}W@{window_s}s"


def assert_held(analysis):
    """By the product's own definition, over a run of at least two windows."""
    assert_paced(analysis, most_peak=1.1)
    (budget,) = analysis["budgets"]
    assert budget["violation_share"] <= 0.01, analysis["finding"]
    assert analysis["duration_s"] >= 2 * budget["window_s"]


def assert_paced(analysis, most_peak=1.2):
    """For a run with too few windows to have a share. Unpaced, it would draw three budgets."""
    (budget,) = analysis["budgets"]
    assert budget["peak_w"] <= most_peak * budget["watts"], analysis["finding"]
    assert analysis["run"]["paused_s"] > 0
