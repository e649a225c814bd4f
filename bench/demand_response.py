"""Benchmark a 25% cut by OpenADR through the real gate, with a mock server and a simulated engine.

    python3 bench/demand_response.py [--wattgate PATH] [--out DIR]

The queue always has a backlog, the ramps are the defaults, and the engine's own meter judges.
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from datetime import UTC, datetime
from http.server import ThreadingHTTPServer
from pathlib import Path
from typing import Any

from harness.clients import closed_loop
from harness.meter import Trace, repeating
from harness.mocks import JsonHandler
from harness.servers import call, free_ports, serving

BUDGET_W, LIMIT_W = 1200.0, 900.0
IDLE_W, SEQUENCE_W, CLIENTS = 300.0, 15.0, 100
WARM_UP_S, EVENT_S, AFTER_S = 30.0, 60.0, 40.0
RAMP_OUT_W_PER_S = 0.01 * BUDGET_W
TOKEN_S, STEP_S = 0.02, 0.05


@dataclass(frozen=True)
class Case:
    notice_s: float
    longest_request_s: float
    window_s: float = 1.0


CASES = [Case(20, 3), Case(0, 3), Case(0, 12), Case(50, 3, 30), Case(0, 3, 30)]


class Site(ThreadingHTTPServer):
    """The engine and the utility's server in one."""

    request_queue_size = 256

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_address[1]}"
        self.events: list[dict[str, Any]] = []
        self.trace = Trace([time.monotonic()], [0.0])
        self.running = 0
        self._lock = threading.Lock()

    def change_load(self, by: int) -> float:
        """Returns the power from now on."""
        with self._lock:
            now_s, trace = time.monotonic(), self.trace
            used_j = (IDLE_W + SEQUENCE_W * self.running) * (now_s - trace.times_s[-1])
            trace.add(now_s, trace.energies_j[-1] + used_j)
            self.running += by
            return IDLE_W + SEQUENCE_W * self.running


class Handler(JsonHandler):
    server: Site

    def do_GET(self) -> None:
        self.reply(200, self.server.events if "skip=0" in self.path else [])

    def do_POST(self) -> None:
        tokens = json.loads(self.read_body())["max_tokens"]
        self.server.change_load(1)
        time.sleep(tokens * TOKEN_S)
        self.server.change_load(-1)
        self.reply(200, {"choices": [{"text": ""}], "usage": {"completion_tokens": tokens}})


def cut(notice_s: float) -> dict[str, Any]:
    start = datetime.fromtimestamp(time.time() + notice_s, UTC).isoformat()
    signal = "IMPORT_CAPACITY_LIMIT"
    return {
        "id": "1",
        "eventName": "evening peak",
        "payloadDescriptors": [{"payloadType": signal, "units": "KW"}],
        "intervalPeriod": {"start": start, "duration": f"PT{EVENT_S:g}S"},
        "intervals": [{"id": 0, "payloads": [{"type": signal, "values": [LIMIT_W / 1e3]}]}],
    }


def drive(wattgate: str, case: Case, site: Site, folder: Path, ports: list[int]) -> float:
    """Returns when the event started."""
    schedule, meter = folder / "schedule.toml", folder / "meter"
    schedule.write_text(f'format = 1\n[openadr]\nurl = "{site.url}"\npoll = "1s"\n')
    os.mkfifo(meter)
    listen, admin = (f"127.0.0.1:{port}" for port in ports)
    command = [wattgate, "gate", "--upstream", site.url, "--listen", listen, "--admin", admin]
    command += ["--budget", f"{BUDGET_W:g}W@{case.window_s:g}s", "--schedule", str(schedule)]
    command += ["--sensor", f"cmd:cat {meter},stream,scope=board", "--out", str(folder / "run")]

    def send(number: int) -> None:
        tokens = random.Random(number).uniform(1 / 3, 1) * case.longest_request_s / TOKEN_S
        call(f"http://{listen}/v1/completions", {"prompt": "", "max_tokens": round(tokens)})

    with (
        meter.open("r+b", buffering=0) as pipe,
        repeating(lambda: print_power(site, pipe.fileno()), STEP_S),
        serving(command, f"http://{admin}/status", folder / "gate.log"),
        closed_loop(CLIENTS, send),
    ):
        time.sleep(WARM_UP_S + 2 * case.longest_request_s + case.window_s)
        start_s = time.monotonic() + case.notice_s
        site.events = [cut(case.notice_s)]
        time.sleep(case.notice_s + EVENT_S + AFTER_S + case.window_s)
    return start_s


def print_power(site: Site, pipe: int) -> None:
    os.write(pipe, f"{site.change_load(0)}\n".encode())


def measure(wattgate: str, case: Case, folder: Path, ports: list[int]) -> tuple[str, bool]:
    folder.mkdir(parents=True)
    with Site() as site:
        threading.Thread(target=site.serve_forever, daemon=True).start()
        start_s = drive(wattgate, case, site, folder, ports)
        site.shutdown()

    def means_w(from_s: float, to_s: float, window_s: float) -> list[float]:
        ends_s = (from_s + step * STEP_S for step in range(round((to_s - from_s) / STEP_S)))
        return [site.trace.mean_w(end_s - window_s, end_s) for end_s in ends_s]

    end_s = start_s + EVENT_S
    under = (step for step, watts in enumerate(means_w(start_s, end_s, 1)) if watts <= LIMIT_W)
    met_s = next(under, (EVENT_S - case.window_s) / STEP_S) * STEP_S

    def judge(window_s: float) -> tuple[float, float]:
        """The share of the time above the limit once it was met, and the rebound."""
        during = means_w(start_s + met_s + window_s - 1, end_s, window_s)
        after = means_w(end_s, end_s + AFTER_S + case.window_s, window_s)
        ramp = (LIMIT_W + RAMP_OUT_W_PER_S * step * STEP_S for step in range(len(after)))
        above_w = (watts - min(BUDGET_W, most) for watts, most in zip(after, ramp, strict=True))
        return sum(watts > LIMIT_W for watts in during) / len(during), max(0, *above_w)

    (over, rebound_w), (brief_over, brief_rebound_w) = judge(case.window_s), judge(1)
    analysis = subprocess.check_output([wattgate, "analyze", str(folder / "run"), "--json"])
    (report,) = json.loads(analysis)["events"]
    allowed_s = 0 if case.notice_s else 10 + case.longest_request_s
    is_met = met_s <= allowed_s and over <= 0.01 and rebound_w <= 0
    cells = [
        f"{case.window_s:g} s",
        f"{case.notice_s:g} s",
        f"{case.longest_request_s:g} s",
        f"{site.trace.mean_w(start_s - case.notice_s - 10, start_s - case.notice_s):.0f} W",
        f"{met_s:.1f} s",
        f"{100 * over:.1f}% ({100 * brief_over:.1f}%)",
        f"{site.trace.mean_w(start_s, start_s + EVENT_S):.0f} W",
        f"{report['delivered_w']:.0f} W",
        f"{rebound_w:.0f} W ({brief_rebound_w:.0f} W)",
        "met" if is_met else "MISSED",
    ]
    return f"| {' | '.join(cells)} |", is_met


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--wattgate", default="target/release/wattgate")
    parser.add_argument("--out", type=Path, help="keep the runs' records here")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, ProcessPoolExecutor(len(CASES)) as pool:
        folders = [(args.out or Path(scratch)) / f"case-{n}" for n in range(len(CASES))]
        ports = [free_ports(2) for _ in CASES]
        results = list(pool.map(measure, [args.wattgate] * len(CASES), CASES, folders, ports))
    print(
        "| Window | Notice | Longest request | Before | Met after | Above it since | Delivered "
        "| The report says | Rebound | Target |"
    )
    print("|---" * 10 + "|")
    print("\n".join(row for row, _ in results))
    sys.exit(0 if all(is_met for _, is_met in results) else 1)


if __name__ == "__main__":
    main()
