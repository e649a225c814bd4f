"""Sweeps a real llama.cpp server on one CPU thread. Other flags go to `wattgate sweep`."""

import argparse
import json
import subprocess
import tempfile
from pathlib import Path

from harness.servers import REPOSITORY, cpu_sensor, llama_server


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--wattgate", type=Path, default=REPOSITORY / "target/release/wattgate")
    args, flags = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as folder, llama_server(Path(folder), slots=4) as server:
        command = [args.wattgate, "sweep", "--upstream", server.url, *cpu_sensor(), *flags]
        printed = subprocess.check_output([*command, "--json", f"--pace=pid:{server.process.pid}"])
    print("| Knob | Mean swing | Throughput ratio | Verdict |\n|---|---|---|---|")
    for knob in json.loads(printed)["knobs"]:
        low, high = knob["mean_swing_interval"]
        swing = f"{knob['mean_swing']:.1%} ({100 * low:.1f} to {100 * high:.1f})"
        ratio = f"{knob['throughput_ratio']:.2f}" if knob["throughput_ratio"] else "-"
        print(f"| `{knob['name']}` | {swing} | {ratio} | `{knob['verdict']}` |")


if __name__ == "__main__":
    main()
