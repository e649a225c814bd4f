"""Prints the README's figures, from the tables in the manual that they repeat."""

import re
from pathlib import Path

DOCS = Path(__file__).parents[1] / "docs"


def rows(page: str, benchmark: str) -> list[dict[str, str]]:
    """Of the benchmark's first table, by the heading of each column. The first is also `name`."""
    block = re.split(rf"\n<!-- bench {benchmark}[ :]", (DOCS / page).read_text())[1]
    table = re.findall(r"(?:^\|.*\n)+", block, re.MULTILINE)[0].splitlines()
    headings, _, *body = ([cell.strip() for cell in line.split("|")[1:-1]] for line in table)
    return [dict(zip(headings, cells, strict=True), name=cells[0]) for cells in body]


def median(cell: str) -> float:
    return float(cell.split()[0])


def print_gains() -> None:
    print(
        "| Lever | Budget held, where an oracle can | Tokens against the best fixed limit"
        " | Against uncontrolled | Against the oracle |\n|---|---|---|---|---|"
    )
    names = {"admission": "Admission alone", "pacing": "With pacing"}
    for row in rows("benchmarks.md", "servers"):
        if row["name"] == "**all feasible**":
            fixed, free, oracle = (
                median(row[f"Tokens / {it}"]) for it in ("best fixed", "uncontrolled", "oracle")
            )
            cells = f"{row['Held']} | {fixed:.1f} times | {free:.0%} | {oracle:.0%}"
            print(f"| {names[row['Lever']]} | {cells} |")
    (cap,) = (row for row in rows("benchmarks.md", "policies") if row["Lever"] == "cap")
    kept = median(cap["Tokens / uncontrolled at 1%"])
    print(
        f"\nA firmware cap keeps {kept:.0%} of the tokens (simulated),"
        " so use `--cap` where you have root."
    )


def print_speed() -> None:
    ratios: dict[bool, list[str]] = {True: [], False: []}
    for row in rows("gate-speed.md", "proxy"):
        rate = re.findall(r"\*\*([\d.]+)\*\*", " ".join(row.values()))[:1]
        ratios[row["name"].startswith("Requests")] += rate
    requests, events = (f"{min(it, key=float)} to {max(it, key=float)}" for it in ratios.values())
    print(
        f"\nAs a proxy, the gate passes {requests} times nginx's requests a second, and {events}"
        " times its\nstream events ([**measured**](docs/gate-speed.md))."
    )


if __name__ == "__main__":
    print_gains()
    print_speed()
