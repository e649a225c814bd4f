"""What pacing costs a real llama.cpp server: its throughput against what the duty allows.

Run scripts/setup and `cargo build --release` first. Short free and paced runs alternate many
times, because the speed of a shared machine drifts by far more than pacing costs. Power is
estimated from the server's CPU time. tests/test_llama_cpp.py judges whether the budget holds.
"""

import argparse
import json
import statistics
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from harness.clients import closed_loop
from harness.meter import WATTS_PER_CORE, cpu_meter, repeating
from harness.servers import OPENER, REPOSITORY, Server, cpu_sensor, gate, llama_server

SLOTS = 4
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
        body = {"prompt": "Once upon a time", "n_predict": 8, "ignore_eos": True, "stream": True}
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


def measure(args: argparse.Namespace, folder: Path) -> list[dict[str, float]]:
    """Each paced run is compared with the free runs just before and after it."""
    rounds = []
    with llama_server(folder, SLOTS) as llama, cpu_meter(pid := llama.process.pid) as meter:
        before = keep_busy(llama, pid, 2, args.seconds)
        budget_w = round(args.share * meter.mean_w(before.start_s, before.end_s), 2)
        flags = ["--budget", f"{budget_w}W@1s", "--pace", f"pid:{pid}", *cpu_sensor()]
        for index in range(args.rounds):
            with (
                gate(args.wattgate, llama, folder / f"run-{index}", flags) as front,
                cpu_meter(front.process.pid) as overhead,
            ):
                paced = keep_busy(front, pid, 2.5, args.seconds)
            after = keep_busy(llama, pid, 0.5, args.seconds)
            free_tokens_per_s = (before.tokens_per_s + after.tokens_per_s) / 2
            figures = {
                "free_tokens_per_s": free_tokens_per_s,
                "paced_tokens_per_s": paced.tokens_per_s,
                "duty": paced.duty,
                "power_over_budget": meter.mean_w(paced.start_s, paced.end_s) / budget_w,
                "gate_core_share": overhead.mean_w(paced.start_s, paced.end_s) / WATTS_PER_CORE,
                "throughput_over_duty": paced.tokens_per_s / free_tokens_per_s / paced.duty,
            }
            rounds.append(figures)
            before = after
    return rounds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--wattgate", type=Path, default=REPOSITORY / "target/release/wattgate")
    parser.add_argument("--share", type=float, default=0.7, help="budget over free-running draw")
    parser.add_argument("--seconds", type=float, default=3, help="counted time of each run")
    parser.add_argument("--rounds", type=int, default=14)
    args = parser.parse_args()
    if not args.wattgate.is_file():
        parser.error(f"{args.wattgate} is missing; run `cargo build --release`")
    if args.rounds < 2:
        parser.error("--rounds must be at least 2")
    with tempfile.TemporaryDirectory() as folder:
        rounds = measure(args, Path(folder))
    means = {key: statistics.fmean(it[key] for it in rounds) for key in rounds[0]}
    ratios = [it["throughput_over_duty"] for it in rounds]
    error = statistics.stdev(ratios) / len(ratios) ** 0.5
    is_missed = means["throughput_over_duty"] < TARGET
    print(
        "| Duty | Throughput over duty, with its standard error | Power over budget (estimated)"
        " | The gate's share of a core |\n|---|---|---|---|\n"
        f"| {means['duty']:.2f}"
        f" | {means['throughput_over_duty']:.2f} ± {error:.2f}{', MISSED' if is_missed else ''}"
        f" | {means['power_over_budget']:.2f} | {means['gate_core_share']:.1%} |"
    )
    raise SystemExit(is_missed)


if __name__ == "__main__":
    main()
