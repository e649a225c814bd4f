"""Measures on a real GPU what each knob does to power, and what each way of holding a budget costs.

It runs offline in under ten minutes, and needs only the wattgate binary, torch and transformers.
It only reads from NVML: the power limit, the clocks and MIG stay as they are.
"""

import argparse
import json
import os
import random
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from gpu_rig import filler_floor, pause_response
from gpu_rig.figures import kept_figures
from harness.clients import closed_loop
from harness.meter import Trace, cpu_meter
from harness.nvml import Gpu, gpu_meter
from harness.servers import REPOSITORY, Gate, Server, call, cpu_sensor, free_ports, gate, serving

WINDOW_S = 1.0
# Seconds to settle, then seconds that are judged.
FREE_TIMES_S, FIXED_TIMES_S, GATED_TIMES_S = (6, 14), (4, 10), (30, 40)
FIXED_TRIES = 6
SWEEP_S, SHORTEST_SWEEP_S = 75, 10
TRACE_STEP_S = 0.1


@dataclass(frozen=True)
class Run:
    start_s: float
    end_s: float
    tokens_per_s: float
    alarms: list[str]


class Bench:
    def __init__(self, args: argparse.Namespace, server: Server, stack: ExitStack) -> None:
        self.args, self.server = args, server
        self.facts = call(f"{server.url}/stats")
        if args.device == "cuda":
            self.traces = stack.enter_context(gpu_meter(Gpu(self.facts["uuid"])))
            self.sensor = ["--sensor", "nvml", "--devices", self.facts["uuid"]]
        else:
            self.traces = {"CPU time": stack.enter_context(cpu_meter(server.process.pid))}
            self.sensor = cpu_sensor()
        self.meter_name, self.meter = next(iter(self.traces.items()))
        self.started_s = time.monotonic()
        self.budget_w = 0.0

    def tokens(self) -> int:
        return int(call(f"{self.server.url}/stats")["generated_tokens"])

    @contextmanager
    def load(self, front: Server, clients: int) -> Iterator[None]:
        """Every arm gets the same requests in the same order."""

        def complete(number: int) -> None:
            rng = random.Random(number)
            prompt = " ".join(str(rng.randrange(1000)) for _ in range(rng.randint(16, 96)))
            body = {"model": "random", "prompt": prompt, "max_tokens": rng.randint(32, 256)}
            reply = call(f"{front.url}/v1/completions", body)
            if reply["usage"]["completion_tokens"] != body["max_tokens"] and not done.is_set():
                raise RuntimeError(f"a reply was cut short: {reply['usage']}")

        with closed_loop(clients, complete) as done:
            try:
                yield
            finally:
                done.set()
                self.abort_everything(front)

    def abort_everything(self, front: Server) -> None:
        """Draining a deep queue at a low limit would take minutes."""
        while True:
            call(f"{self.server.url}/pause?mode=abort", {})
            call(f"{self.server.url}/resume", {})
            status = front.status() if isinstance(front, Gate) else {}
            if not status.get("queued") and not status.get("in_flight"):
                return

    def run(self, front: Server, clients: int, times_s: tuple[float, float]) -> Run:
        settle_s, judged_s = (seconds * self.args.time_scale for seconds in times_s)
        with self.load(front, clients):
            time.sleep(settle_s)
            start_s, first_tokens = time.monotonic(), self.tokens()
            time.sleep(max(judged_s, 2 * WINDOW_S))
            end_s, tokens = time.monotonic(), self.tokens() - first_tokens
            # The energy counter's next step completes the trace.
            time.sleep(0.2)
            alarms = front.status()["alarms"] if isinstance(front, Gate) else []
        return Run(start_s, end_s, tokens / (end_s - start_s), [it["message"] for it in alarms])

    def figures(self, name: str, run: Run) -> dict[str, Any]:
        verdict = self.meter.judge(self.budget_w, WINDOW_S, run.start_s, run.end_s)
        mean_w = self.meter.mean_w(run.start_s, run.end_s)
        share = verdict.violation_share
        say(f"{name}: {run.tokens_per_s:.0f} tokens/s, {mean_w:.1f} W, {share:.1%} over budget")
        return {
            "arm": name,
            "tokens_per_s": run.tokens_per_s,
            "mean_w": mean_w,
            **asdict(verdict),
            "alarms": run.alarms,
            "from_s": run.start_s - self.started_s,
            "to_s": run.end_s - self.started_s,
        }

    def pauses(self) -> Iterator[tuple[str, dict[str, Any]]]:
        url, process = self.server.url, self.server.process
        levers = {
            "route": pause_response.Lever(
                lambda: call(f"{url}/pause?mode=keep", {}), lambda: call(f"{url}/resume", {})
            ),
            "sigstop": pause_response.Lever(
                lambda: process.send_signal(signal.SIGSTOP),
                lambda: process.send_signal(signal.SIGCONT),
            ),
        }
        with self.load(self.server, self.facts["slots"]):
            time.sleep(FREE_TIMES_S[0] * self.args.time_scale)
            for name, lever in levers.items():
                say(f"pausing by {name}")
                found = pause_response.long_pauses(lever, self.traces)
                short = pause_response.short_pauses(lever, self.meter, self.tokens)
                yield name, found | {"short_pauses": short}

    def fixed_limits(self) -> Iterator[dict[str, Any]]:
        """Bisects, in ratio, for the highest limit that stays within 1% of violations."""
        within, over = 0, self.facts["slots"]
        for _ in range(FIXED_TRIES):
            limit = max(within + 1, int((max(within, 0.5) * over) ** 0.5))
            if limit >= over:
                return
            run = self.run(self.server, limit, FIXED_TIMES_S)
            figures = self.figures(f"fixed limit {limit}", run) | {"limit": limit}
            within, over = (limit, over) if is_within(figures) else (within, limit)
            yield figures

    def gated(self, name: str, flags: list[str]) -> dict[str, Any]:
        flags = ["--budget", f"{self.budget_w}W@{WINDOW_S}s", *self.sensor, *flags]
        with gate(self.args.wattgate, self.server, self.args.out / name, flags) as front:
            return self.figures(name, self.run(front, self.facts["slots"], GATED_TIMES_S))

    def sweep(self) -> dict[str, Any]:
        """`wattgate sweep` on the same server, with pacing but with no caps or clocks."""
        duration_s = max(SWEEP_S * self.args.time_scale, SHORTEST_SWEEP_S)
        command = [self.args.wattgate, "sweep", "--upstream", self.server.url, "--json"]
        command += ["--duration", f"{duration_s}s", "--max-concurrency", str(self.facts["slots"])]
        command += ["--pace", "vllm", "--out", self.args.out / "sweep", *self.sensor]
        found = json.loads(subprocess.check_output(command))
        for knob in found["knobs"]:
            say(f"{knob['name']}: {knob['verdict']}, mean swing {knob['mean_swing']:.1%}")
        return {key: found[key] for key in ("knobs", "skipped", "warnings")}


def is_within(figures: dict[str, Any]) -> bool:
    return bool(figures["violation_share"] <= 0.01)


def measure(bench: Bench, result: dict[str, Any]) -> None:
    """Fills `result` as it goes, so that a failure keeps what was measured before it."""
    power = "measured" if bench.args.device == "cuda" else "estimated"
    result |= {"server": bench.facts, "power": power, "meter": bench.meter_name, "pause": {}}
    result["pause"].update(bench.pauses())

    free = bench.run(bench.server, bench.facts["slots"], FREE_TIMES_S)
    bench.budget_w = round(bench.args.share * bench.meter.mean_w(free.start_s, free.end_s), 1)
    arms = [bench.figures("uncontrolled", free)]
    result |= {"budget_w": bench.budget_w, "window_s": WINDOW_S, "arms": arms, "fixed_limits": []}

    result["fixed_limits"].extend(bench.fixed_limits())
    within = filter(is_within, result["fixed_limits"])
    if best := max(within, key=lambda it: it["tokens_per_s"], default=None):
        arms.append(best | {"arm": "best fixed"})
    else:
        say("no fixed limit stays within the budget")

    arms.append(bench.gated("pacing-by-signal", ["--pace", f"pid:{bench.server.process.pid}"]))
    arms.append(bench.gated("admission", []))
    arms.append(bench.gated("pacing-by-route", ["--pace", "vllm"]))
    for arm in arms:
        arm["tokens_over_uncontrolled"] = arm["tokens_per_s"] / free.tokens_per_s
        arm["tokens_over_best_fixed"] = arm["tokens_per_s"] / best["tokens_per_s"] if best else None

    result["sweep"] = bench.sweep()
    with bench.load(bench.server, bench.facts["slots"]):
        url, device = bench.server.url, bench.args.device
        result["filler"] = filler_floor.measure(url, bench.meter, bench.tokens, device)


def save_trace(meter: Trace, started_s: float, path: Path) -> None:
    count = int((meter.times_s[-1] - started_s) / TRACE_STEP_S)
    with path.open("w") as file:
        file.write("time_s,power_w\n")
        for offset_s in (index * TRACE_STEP_S for index in range(count)):
            watts = meter.mean_w(started_s + offset_s, started_s + offset_s + TRACE_STEP_S)
            file.write(f"{offset_s:.1f},{watts:.1f}\n")


def say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True, help="a new folder for the results")
    parser.add_argument("--wattgate", type=Path, default=REPOSITORY / "target/release/wattgate")
    parser.add_argument("--share", type=float, default=0.8, help="budget over free-running draw")
    parser.add_argument(
        "--device", choices=["cuda", "cpu"], default="cuda", help="cpu only tries the script out"
    )
    parser.add_argument("--time-scale", type=float, default=1, help="below 1 shortens each arm")
    args = parser.parse_args()
    if not args.wattgate.is_file():
        parser.error(f"{args.wattgate} is missing; run `cargo build --release`")
    return args


def main() -> None:
    args = parse_arguments()
    (port,) = free_ports(1)
    url = f"http://127.0.0.1:{port}"
    command: list[object] = [sys.executable, "-m", "gpu_rig.server", "--port", port]
    command += ["--device", args.device]
    search = [str(Path(__file__).parent), os.environ.get("PYTHONPATH")]
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, search))
    with kept_figures(args.out) as result, ExitStack() as stack:
        process = stack.enter_context(serving(command, f"{url}/health", args.out / "server.log"))
        bench = Bench(args, Server(url, process), stack)
        try:
            measure(bench, result)
        finally:
            save_trace(bench.meter, bench.started_s, args.out / "trace.csv")


if __name__ == "__main__":
    main()
