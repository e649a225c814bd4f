"""What pacing costs a real llama.cpp server: its throughput against what the duty allows.

Run scripts/setup and `cargo build --release` first. A free and a paced server run side by side on
one thread each, and swap roles each round: on a shared machine, speed drifts by more from minute to
minute than pacing costs. Power is estimated from the server's CPU time.
"""

import argparse
import json
import os
import statistics
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from harness.clients import closed_loop
from harness.meter import WATTS_PER_CORE, cpu_meter, repeating
from harness.servers import OPENER, REPOSITORY, Server, cpu_sensor, gate, llama_server

SLOTS = 4
SETTLE_S = 10
TARGET = 0.9


@dataclass(frozen=True)
class Busy:
    start_s: float
    end_s: float
    tokens_per_s: float
    # The share of the time in which the server was not stopped, as seen from outside.
    duty: float


def keep_busy(front: Server, pid: int, settle_s: float, judged_s: float) -> Busy:
    arrivals_s: list[float] = []
    running: list[bool] = []

    def generate(_: int) -> None:
        body = {"prompt": "Once upon a time", "n_predict": 16, "ignore_eos": True, "stream": True}
        body |= {"temperature": 0, "cache_prompt": False}
        with OPENER.open(f"{front.url}/completion", json.dumps(body).encode(), 300) as events:
            for line in events:
                if line.startswith(b"data: ") and not json.loads(line[6:])["stop"]:
                    arrivals_s.append(time.monotonic())

    def look() -> None:
        running.append(Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "T")

    with closed_loop(SLOTS + 1, generate):
        time.sleep(settle_s)
        start_s = time.monotonic()
        with repeating(look, 0.007):
            time.sleep(judged_s)
        end_s = time.monotonic()
    tokens = sum(start_s <= at_s < end_s for at_s in arrivals_s)
    return Busy(start_s, end_s, tokens / (end_s - start_s), statistics.fmean(running))


def measure(args: argparse.Namespace, llama: Server, peer: Server, out: Path) -> dict[str, Any]:
    """Paces `llama` while `peer` runs free."""
    pid = llama.process.pid
    with cpu_meter(pid) as meter, ThreadPoolExecutor(1) as pool:
        before = keep_busy(llama, pid, 1, 2)
        free_w = meter.mean_w(before.start_s, before.end_s)
        budget_w = round(args.share * free_w, 2)
        flags = ["--budget", f"{budget_w}W@1s", "--pace", f"pid:{pid}", *cpu_sensor()]
        with (
            gate(args.wattgate, llama, out, flags) as front,
            cpu_meter(front.process.pid) as overhead,
        ):
            baseline = pool.submit(keep_busy, peer, peer.process.pid, SETTLE_S, args.seconds)
            paced = keep_busy(front, pid, SETTLE_S, args.seconds)
        free = baseline.result()
    kept = paced.tokens_per_s / free.tokens_per_s
    return {
        "free_w": free_w,
        "budget_w": budget_w,
        "paced_w": meter.mean_w(paced.start_s, paced.end_s),
        **asdict(meter.judge(budget_w, 1.0, paced.start_s, paced.end_s)),
        "free_tokens_per_s": free.tokens_per_s,
        "paced_tokens_per_s": paced.tokens_per_s,
        "duty": paced.duty,
        "gate_core_share": overhead.mean_w(paced.start_s, paced.end_s) / WATTS_PER_CORE,
        "throughput_over_duty": kept / paced.duty,
        "throughput_over_budget_share": kept / args.share,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--wattgate", type=Path, default=REPOSITORY / "target/release/wattgate")
    parser.add_argument("--share", type=float, default=0.7, help="budget over free-running draw")
    parser.add_argument("--seconds", type=float, default=25, help="judged time of a paced run")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    if not args.wattgate.is_file():
        parser.error(f"{args.wattgate} is missing; run `cargo build --release`")
    with ExitStack() as stack:
        folders = [Path(stack.enter_context(tempfile.TemporaryDirectory())) for _ in range(2)]
        servers = [stack.enter_context(llama_server(folder, SLOTS)) for folder in folders]
        rounds = [
            measure(args, servers[index % 2], servers[1 - index % 2], folders[0] / f"run-{index}")
            for index in range(args.rounds)
        ]
    ratio = statistics.median(it["throughput_over_duty"] for it in rounds)
    result = {"power": "estimated", "cores": os.cpu_count(), "rounds": rounds}
    print(json.dumps(result | {"median_throughput_over_duty": ratio, "target": TARGET}, indent=2))
    raise SystemExit(ratio < TARGET or not all(it["holds"] for it in rounds))


if __name__ == "__main__":
    main()
