"""Fits scenarios to what was seen of simulated servers, and holds each against its original."""

import argparse
import json
import subprocess
import tempfile
from pathlib import Path
from typing import Any

LIMITS = ["static:8", "static:64", "off"]


def row(wattgate: str, evidence: str, original: str, words: list[str], folder: Path) -> str:
    def result(*words: object) -> Any:
        return json.loads(subprocess.check_output([wattgate, *map(str, words), "--json"]))

    seen, fitted = folder / original, folder / f"{original}.toml"
    result(*words, "--out", seen)
    held_out = result("fit", seen, "--out", fitted)["holdout"]
    flags = ["--unguarded", "--duration", "330s", "--warm-up", "30s", "--budget", "1MW@1s"]
    pairs = [
        [result("simulate", it, "--policy", limit, *flags) for it in (fitted, original)]
        for limit in LIMITS
    ]
    cells = [f"{evidence} of `{original}`"]
    cells += [
        f"{held_out[f'{it}_error']:.1%} ({held_out[f'constant_{it}_error']:.0%})"
        for it in ("power", "throughput")
    ]
    cells += [
        ", ".join(f"{ours[key] / theirs[key] - 1:+.1%}" for ours, theirs in pairs)
        for key in ("mean_w", "tokens")
    ]
    return f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--wattgate", default="target/release/wattgate")
    parser.add_argument("--duration", default="100s", help="of the demo, in real time")
    args = parser.parse_args()
    demo = ["demo", "--duration", args.duration, "--scenario"]
    print(
        "| Evidence | Held-out error of power | Of throughput | Power against the original"
        " | Tokens against it |\n|---|---|---|---|---|"
    )
    with tempfile.TemporaryDirectory() as folder:
        for evidence, original, words in [
            (f"The five records of a {args.duration} `demo`", "rollout-8b", demo),
            ("A 30-minute `sweep`", "chat-32b", ["sweep", "--duration", "1800s"]),
        ]:
            print(row(args.wattgate, evidence, original, [*words, original], Path(folder)))


if __name__ == "__main__":
    main()
