"""Six gates share a budget on a three-node etcd, while demand is uneven and everything fails.

Six more gates, each with a sixth of the same budget and the same demand, run beside them at first.
"""

import argparse
import asyncio
import signal
import sys
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path

from pool_rig.etcd import Cluster
from pool_rig.rig import Machine, Rig, total_w, trace_w, until

BUDGET_W = 2100.0
CUT_W = 0.75 * BUDGET_W
WINDOW_S = 2.0
FLOOR_W = 190.0
BUSY, LIGHT = 48, 2
UNEVEN = [BUSY, BUSY, LIGHT, LIGHT, LIGHT, LIGHT]
# The longest request takes about this long.
DRAIN_S = 4.0


@dataclass
class Findings:
    tokens_against_split: float = 0.0
    cut_met_s: float = 0.0
    # The trailing mean over the budget, for each stage.
    stages: dict[str, list[float]] = field(default_factory=dict)
    frozen_w: float = 0.0
    served: int = 0
    lost: int = 0

    def violation_share(self) -> float:
        shares = [share for stage in self.stages.values() for share in stage]
        return sum(share > 1 for share in shares) / len(shares)


class Drill:
    def __init__(self, rig: Rig, etcd: Cluster) -> None:
        self.rig, self.etcd, self.found = rig, etcd, Findings()
        self.gates: list[Machine] = []
        self._staged_s = 0.0

    def end_stage(self, name: str, budget_w: float = BUDGET_W) -> None:
        began_s, self._staged_s = self._staged_s, time.monotonic()
        trace = trace_w(self.gates, began_s, self._staged_s, WINDOW_S)
        self.found.stages[name] = [watts / budget_w for watts in trace]
        print(f"{name}: {self._staged_s - began_s:.0f} s", file=sys.stderr)

    async def share(self, measured_s: float) -> None:
        rig = self.rig
        await rig.fleet("set", f"--budget={BUDGET_W}W@{WINDOW_S}s", "--lease=4s")
        flags = [f"--fleet-drain={DRAIN_S}s"]
        self.gates = [await rig.member(f"g{n}", *flags, ports=self.etcd.ports) for n in range(6)]
        self.gates[5].flags = [*self.gates[5].flags, "--pace=vllm"]
        split = [
            await rig.machine(f"s{n}", f"--budget={BUDGET_W / 6}W@{WINDOW_S}s") for n in range(6)
        ]
        split[5].flags = [*split[5].flags, "--pace=vllm"]
        await asyncio.gather(*(machine.start() for machine in rig.machines))
        self._staged_s = time.monotonic()
        for machine, clients in zip(rig.machines, 2 * UNEVEN, strict=True):
            machine.set_demand(clients)
        await asyncio.sleep(measured_s)
        pooled, fixed = (sum(it.engine.tokens for it in arm) for arm in (self.gates, split))
        self.found.tokens_against_split = pooled / fixed
        await asyncio.gather(*(machine.kill() for machine in split))
        self.end_stage("uneven demand")

    async def cut(self) -> None:
        asked_s = time.monotonic()
        await self.rig.fleet("set", f"--budget={CUT_W}W@{WINDOW_S}s")

        async def is_met() -> bool:
            return total_w(self.gates, time.monotonic(), WINDOW_S) <= CUT_W

        await until("the cut is met", is_met)
        self.found.cut_met_s = time.monotonic() - asked_s
        self.end_stage("draining to a 25% cut")
        await asyncio.sleep(3)
        self.end_stage("under the cut", CUT_W)
        await self.rig.fleet("set", f"--budget={BUDGET_W}W@{WINDOW_S}s")
        for gate in self.gates:
            gate.set_demand(BUSY // 2)

    async def kill_the_leader(self) -> None:
        leader = await asyncio.to_thread(self.etcd.leader)
        self.etcd.kill(leader)
        await asyncio.sleep(6)
        await self.rig.until_members("all have their share", self._all_share)
        self.etcd.start(leader)
        self.end_stage("etcd's leader killed")

    @staticmethod
    def _all_share(members: dict[str, dict[str, float]]) -> bool:
        return all(member["grant_w"] > 1.3 * FLOOR_W for member in members.values())

    async def _until_lapsed(self, gates: list[Machine]) -> None:
        await self.rig.until_members(
            "the silent count at their floors, and the others have the rest",
            lambda members: (
                all(members[gate.name]["held_w"] == FLOOR_W for gate in gates)
                and all(members[gate.name]["state"] == "silent" for gate in gates)
                and sum(member["grant_w"] for member in members.values()) > 0.97 * BUDGET_W
            ),
        )

    async def kill_members(self) -> None:
        steward = (await self.rig.fleet("status"))["steward"]
        victims = sorted(self.gates, key=lambda gate: gate.name != steward)[:2]
        await asyncio.gather(*(gate.kill() for gate in victims))
        await self._until_lapsed(victims)
        await asyncio.gather(*(gate.start() for gate in victims))
        for gate in victims:
            gate.set_demand(BUSY // 2)
        await self.rig.until_members("all have their share", self._all_share)
        self.end_stage("the steward and another member killed, and restarted")

    async def freeze_and_cut(self) -> None:
        frozen, cut_off = self.gates[5], self.gates[4]

        async def paces() -> bool:
            status = await frozen.status()
            return bool(status["duty"] < 0.9 and status["in_flight"] > 12)

        await until("the gate to be frozen paces a large batch", paces)
        frozen.signal(signal.SIGSTOP)
        cut_off.cable.is_cut = True
        frozen_s = time.monotonic()
        await self._until_lapsed([frozen, cut_off])
        await asyncio.sleep(2)
        self.found.frozen_w = max(trace_w([frozen], frozen_s + 4, time.monotonic(), WINDOW_S))
        frozen.signal(signal.SIGCONT)
        cut_off.cable.is_cut = False
        await self.rig.until_members("all have their share", self._all_share)
        self.end_stage("a pacing member frozen, and another cut off")

    async def lose_quorum(self) -> None:
        self.etcd.kill(0)
        self.etcd.kill(1)

        async def are_at_floors() -> bool:
            statuses = await asyncio.gather(*(gate.status() for gate in self.gates))
            return all(status["fleet"]["grant_w"] == FLOOR_W for status in statuses)

        await until("all have fallen to their floors", are_at_floors)
        before = [gate.served for gate in self.gates]

        async def all_serve() -> bool:
            return all(gate.served > it for gate, it in zip(self.gates, before, strict=True))

        await asyncio.sleep(3)
        await until("each has served a request without etcd", all_serve)
        self.etcd.start(0)
        self.etcd.start(1)
        await self.rig.until_members("all have their share", self._all_share)
        await asyncio.sleep(3)
        self.end_stage("quorum lost, and regained")

    async def finish(self) -> Findings:
        for gate in self.gates:
            gate.set_demand(0)
        clients = (client for gate in self.gates for client in gate.clients)
        await asyncio.wait_for(asyncio.gather(*clients), 120)
        self.found.served = sum(gate.served for gate in self.gates)
        self.found.lost = sum(gate.lost for gate in self.gates)
        return self.found


async def drill(wattgate: Path, folder: Path, measured_s: float) -> Findings:
    with Cluster(folder, 3) as etcd:
        async with Rig(wattgate, folder, f"{','.join(etcd.urls)}/drill") as rig:
            steps = Drill(rig, etcd)
            await steps.share(measured_s)
            await steps.cut()
            await steps.kill_the_leader()
            await steps.kill_members()
            await steps.freeze_and_cut()
            await steps.lose_quorum()
            return await steps.finish()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--wattgate", type=Path, required=True)
    parser.add_argument("--seconds", type=float, default=60, help="for comparing tokens")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        found = asyncio.run(drill(args.wattgate.resolve(), Path(folder), args.seconds))
    print("| Stage | Seconds | Mean of the budget | Peak | Time over it |\n|---|---|---|---|---|")
    for name, shares in found.stages.items():
        mean, over = sum(shares) / len(shares), sum(it > 1 for it in shares) / len(shares)
        print(f"| {name} | {len(shares) / 20:.0f} | {mean:.0%} | {max(shares):.0%} | {over:.2%} |")
    print(
        f"\nTokens against the equal split: {found.tokens_against_split:.2f} times. The cut was "
        f"met in {found.cut_met_s:.1f} s. The frozen member drew at most {found.frozen_w:.0f} W "
        f"from its fourth second on. Requests lost: {found.lost} of {found.served + found.lost}."
    )
    is_met = found.tokens_against_split >= 1.2 and found.cut_met_s <= 10 + DRAIN_S
    if is_met and found.violation_share() <= 0.01 and not found.lost:
        return 0
    print(
        f"\nMISSED: the targets are 1.2 times the tokens, the cut met in {10 + DRAIN_S:.0f} s,"
        " at most 1% of the time over the budget, and no request lost."
    )
    return 1


if __name__ == "__main__":
    sys.exit(main())
