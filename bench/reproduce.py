"""Prints the main rows of `wattgate reproduce`, for docs/reproduce.md. All are simulated."""

import argparse
import json
import subprocess
from typing import Any

# Each table's title, and the heading and format of each of its metrics.
TABLES = {
    "72b_live": (
        "72B, against static safe",
        {"tokens_change": ("Tokens", "+.1%"), "violation_share": ("Violations", ".2%")},
    ),
    "7b_replay": (
        "7B, against uncontrolled",
        {
            "violations_change": ("Violating steps", "+.1%"),
            "tokens_change": ("Tokens", "+.1%"),
            "tokens_per_mwh_change": ("Tokens per MWh", "+.1%"),
        },
    ),
    "72b_authority": ("72B, each knob", {"mean_swing": ("Swing of mean power", ".1%")}),
    "72b_null": ("72B, group size", {"mean_swing": ("Swing of mean power", ".1%")}),
    "fleet": ("16 GPUs", {"peak_nameplate_share": ("30 s peak over nameplate", ".1%")}),
    "72b_cost_claim": (
        "72B, for the same tokens",
        {"cost_and_carbon_change": ("Cost and carbon", "+.1%")},
    ),
}


def cell(row: Any, form: str) -> str:
    text = f"{row['ours']:{form}}"
    if row["metric"] == "violation_share":
        text += f", worst seed {row['highest_seed']:{form}}"
    if "claim" in row:
        return f"{text}; claim: {row['claim']}"
    return text if row["paper"] is None else f"{text} (paper {row['paper']:{form}})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--wattgate", default="target/release/wattgate")
    parser.add_argument("--seeds", default="10")
    args = parser.parse_args()
    command = [args.wattgate, "reproduce", "--json", "--seeds", args.seeds]
    printed = subprocess.check_output([*command, "--only", ",".join(TABLES)])
    for experiment, (title, metrics) in TABLES.items():
        arms: dict[str, dict[str, str]] = {}
        for row in json.loads(printed)["rows"]:
            if row["experiment"] == experiment and row["metric"] in metrics:
                arms.setdefault(row["arm"], {})[row["metric"]] = cell(
                    row, metrics[row["metric"]][1]
                )
        print(f"\n| {title} | {' | '.join(heading for heading, _ in metrics.values())} |")
        print("|---" * (1 + len(metrics)) + "|")
        for arm, cells in arms.items():
            print(f"| {arm} | {' | '.join(cells.get(metric, '') for metric in metrics)} |")


if __name__ == "__main__":
    main()
