"""Two priority classes on real request traces, under a budget and a latency target. Simulated.

    python3 bench/priorities.py target/release/wattgate INTERACTIVE.csv BATCH.csv

The server is the built-in 8B one. The baseline has the same priority queue as `auto`, and one fixed
concurrency limit; every limit is tried.
"""

import argparse
import json
import subprocess
import tempfile
from pathlib import Path
from typing import Any

SERVER = Path(__file__).resolve().parents[1] / "crates/sim/scenarios/chat-8b.toml"
LIMITS = [4, 6, 8, 10, 12, 14, 16, 20, 24, 32, 48, 64, 128, 256]


def scenario(interactive: Path, batch: Path) -> str:
    server = SERVER.read_text().split("[traffic.arrivals]")[0]
    files = f"file = {json.dumps(str(interactive))}\nbatch_file = {json.dumps(str(batch))}"
    return f'{server}[traffic.arrivals]\nkind = "trace"\n{files}\n'


def row(name: str, run: dict[str, Any]) -> str:
    cells = [name, f"{100 * run['violation_share']:.2f}", f"{run['goals'][0]['value']:,.2f}"]
    return f"| {' | '.join(cells)} | {run['tokens']:,} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("wattgate")
    parser.add_argument("interactive", type=Path)
    parser.add_argument("batch", type=Path)
    parser.add_argument("--budget", default="560W@10s")
    parser.add_argument("--first-token", default="2s@p99")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "scenario.toml")
        path.write_text(scenario(args.interactive.resolve(), args.batch.resolve()))

        def simulate(*flags: str) -> Any:
            common = ["--budget", args.budget, "--first-token", args.first_token, "--json"]
            command = [args.wattgate, "simulate", str(path), "--duration", "3500s", *common, *flags]
            return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)

        print("| Arm | Violations, % | First token at p99, s | Tokens |\n|---|---|---|---|")
        print(row("uncontrolled", simulate("--policy", "off")))
        fixed = {limit: simulate("--policy", f"static:{limit}", "--unguarded") for limit in LIMITS}
        frugal = [limit for limit, run in fixed.items() if run["violation_share"] <= 0.01]
        prompt = [limit for limit, run in fixed.items() if run["goals"][0]["met"]]
        for limit in frugal[-1:]:
            print(row(f"fixed {limit}, the highest within the budget", fixed[limit]))
        for limit in prompt[:1]:
            print(row(f"fixed {limit}, the lowest within the target", fixed[limit]))
        print(row("`auto`, admission", simulate()))
        print(row("`auto`, pacing", simulate("--pace")))


if __name__ == "__main__":
    main()
