"""A thousand members on one etcd node: its writes, its growth, and the time to converge."""

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from harness.servers import REPOSITORY
from pool_rig.etcd import Cluster

EACH_W = 400.0
HISTORY_S = 30
IN_USE = "etcd_mvcc_db_total_size_in_use_in_bytes"


def build_members() -> Path:
    command = "cargo build --release -p wattgate-fleet --example members --message-format json"
    built = subprocess.run(command.split(), cwd=REPOSITORY, stdout=subprocess.PIPE, check=True)
    messages = map(json.loads, built.stdout.splitlines())
    return next(Path(it["executable"]) for it in messages if it.get("executable"))


class Scale:
    def __init__(self, wattgate: Path, etcd: Cluster, count: int) -> None:
        self.wattgate, self.etcd, self.count = wattgate, etcd, count
        self.pool = f"{etcd.urls[0]}/scale"

    def fleet(self, verb: str, *flags: str) -> Any:
        command = [str(self.wattgate), "fleet", verb, self.pool, *flags, "--json"]
        return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)

    def set_budget(self, each_w: float) -> None:
        self.fleet("set", f"--budget={each_w * self.count}W@2s", f"--keep-history={HISTORY_S}s")

    def seconds_until(self, began_s: float, holds: Callable[[Any], bool]) -> float:
        while not holds(self.fleet("status")):
            if time.monotonic() - began_s > 300:
                raise TimeoutError("the pool did not converge in 5 minutes")
            time.sleep(0.5)
        return time.monotonic() - began_s

    def seconds_to_share(self, began_s: float, each_w: float) -> float:
        def is_shared(status: Any) -> bool:
            near = [it for it in status["members"] if abs(it["grant_w"] / each_w - 1) < 0.05]
            return (
                len(near) == self.count and status["units"][0]["held_w"] <= status["budget_w"] + 1
            )

        return self.seconds_until(began_s, is_shared)

    def rates(self, for_s: float) -> tuple[float, float, float]:
        """Writes, the most bytes in use, and etcd's CPU seconds; the first and last per second."""
        names = ["etcd_mvcc_put_total", "process_cpu_seconds_total"]
        before, began_s, most = [self.etcd.metric(name) for name in names], time.monotonic(), 0.0
        while time.monotonic() - began_s < for_s:
            time.sleep(2)
            most = max(most, self.etcd.metric(IN_USE))
        took_s = time.monotonic() - began_s
        puts, cpu = (
            (self.etcd.metric(it) - was) / took_s for it, was in zip(names, before, strict=True)
        )
        return puts, most, cpu

    def measure(self, began_s: float) -> dict[str, str]:
        joined_s = self.seconds_to_share(began_s, EACH_W)
        self.fleet("set", "--keep-history=all")
        bytes_before = self.etcd.metric(IN_USE)
        writes, bytes_after, cpu = self.rates(20)
        changes_s = []
        for each_w in (0.75 * EACH_W, EACH_W):
            asked_s = time.monotonic()
            self.set_budget(each_w)
            changes_s.append(self.seconds_to_share(asked_s, each_w))
        self.rates(HISTORY_S + 5)
        early, late = (self.rates(HISTORY_S + 5)[1] for _ in range(2))
        silent = sum(it["state"] == "silent" for it in self.fleet("status")["members"])
        return {
            "Members, and those silent at the end": f"{self.count}, {silent}",
            "Writes a second": f"{writes:.0f}",
            "etcd's CPU, in cores": f"{cpu:.2f}",
            "From the first join, at 100 a second, until all have their share": f"{joined_s:.1f} s",
            "A 25% cut, until every member has confirmed it": f"{changes_s[0]:.1f} s",
            "The raise back, until every member is granted it": f"{changes_s[1]:.1f} s",
            "Growth without compaction": f"{(bytes_after - bytes_before) / 20e6:.2f} MB/s",
            f"Most in use with {HISTORY_S} s of history, in two turns": (
                f"{early / 1e6:.0f} MB, {late / 1e6:.0f} MB"
            ),
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--wattgate", type=Path, required=True)
    parser.add_argument("--members", type=int, default=1000)
    parser.add_argument("--members-program", type=Path, help="the fleet crate's example, if built")
    args = parser.parse_args()
    program = args.members_program or build_members()
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    with tempfile.TemporaryDirectory() as folder, Cluster(Path(folder), 1) as etcd:
        scale = Scale(args.wattgate, etcd, args.members)
        scale.set_budget(EACH_W)
        began_s = time.monotonic()
        with subprocess.Popen(
            [program, scale.pool, str(args.members)],
            stdin=subprocess.PIPE,
            stdout=sys.stderr,
            env=os.environ | {"WATTGATE_STATE_DIR": folder},
        ):
            figures = scale.measure(began_s)
    print("| Figure | Measured |\n|---|---|")
    for name, figure in figures.items():
        print(f"| {name} | {figure} |")


if __name__ == "__main__":
    main()
