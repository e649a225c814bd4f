"""Benchmark control through the real gate, over loopback, in front of simulated servers.

    python3 bench/through_gate.py [--wattgate PATH] [SCENARIO...]

Each scenario is one `wattgate demo`, judged from 30 s after a cold start. They run two at a time.
"""

import argparse
import json
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor

# Tuning and training used none of these random servers.
SCENARIOS = ["chat-8b", "chat-70b", "shifting-14b", "rollout-8b"]
SCENARIOS += ["random:1002", "random:1003", "random:1004", "random:1005"]


def measure(wattgate: str, scenario: str, duration: str) -> list[str]:
    with tempfile.TemporaryDirectory() as out:
        command = [wattgate, "demo", "--scenario", scenario, "--seed", "101", "--json"]
        command += ["--duration", duration, "--warm-up", "30s", "--out", out]
        result = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
    arms = {arm["name"]: arm for arm in result["arms"]}
    fixed, free = arms["best fixed limit"], arms["uncontrolled"]
    rows = []
    for lever in ("admission", "pacing"):
        arm = arms[lever]
        cells = [
            f"`{scenario}`",
            f"{arm['budgets'][0]['window_s']:g} s",
            lever,
            "yes" if arm["held"] else "no",
            f"{100 * arm['violation_share']:.2f}",
            f"{arm['tokens'] / fixed['tokens']:.2f}",
            f"{arm['tokens'] / free['tokens']:.2f}",
            f"{arm['whole_replies']} of {arm['whole_replies'] + arm['damaged_replies']}",
        ]
        rows.append(f"| {' | '.join(cells)} |")
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenarios", nargs="*", default=SCENARIOS)
    parser.add_argument("--wattgate", default="target/release/wattgate")
    parser.add_argument("--duration", default="120s")
    args = parser.parse_args()
    print(
        "| Scenario | Window | Lever | Held | Violations, % | Tokens / best fixed "
        "| Tokens / uncontrolled | Replies whole |"
    )
    print("|---" * 8 + "|")
    with ThreadPoolExecutor(2) as pool:
        for rows in pool.map(lambda s: measure(args.wattgate, s, args.duration), args.scenarios):
            print("\n".join(rows), flush=True)


if __name__ == "__main__":
    main()
