"""Soak the real gate in requests and faults, and check every byte of every reply.

    python3 bench/soak.py [--wattgate PATH] [--requests N]

Clients hang up, read slowly and stall. Meanwhile the engine is killed and restarted, the sensor
hangs, the disk fills and the wall clock steps, each again and again on a
schedule of its own. Needs Linux, cc and libfaketime.
"""

import argparse
import json
import resource
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from statistics import median

from harness.servers import Gate, free_ports, gate
from proxy_load import FakeGpu, allow_open_files, build, engine, memory_mb, replace

DAY_S = 86_400
DEADLINE_S = 90
CLOCK_STEPS_S = (3600, -5, -2 * DAY_S, 400 * DAY_S)
MOST_GROWTH_MB = 2.0
RECORD_STREAMS = 3
HELD = ("in_flight", "queued", "queued_requests", "queued_bytes", "connections")


def libfaketime() -> Path | None:
    return next(Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1"), None)


def wait_until(what: str, holds: Callable[[], object]) -> None:
    deadline_s = time.monotonic() + DEADLINE_S
    while not holds():
        if time.monotonic() > deadline_s:
            raise TimeoutError(f"waited in vain until {what}")
        time.sleep(0.1)


class Faults:
    """Each lasts until the gate has shown that it noticed, and ends once it has recovered."""

    def __init__(self, wattgate: Path, folder: Path, timeout_s: float, stack: ExitStack) -> None:
        self.folder, self.gpu, self.clock_steps = folder, FakeGpu(folder), 0
        self.outages_s: list[tuple[float, float]] = []
        (self.port,) = free_ports(1)
        self.engine = stack.enter_context(ExitStack())
        self.upstream = self.engine.enter_context(engine(folder, self.port))
        replace(folder / "clock", f"{-DAY_S:+}\n")
        prefix = ["env", *self.gpu.environment, f"LD_PRELOAD={libfaketime()}"]
        prefix += [f"FAKETIME_TIMESTAMP_FILE={folder / 'clock'}", "FAKETIME_CACHE_DURATION=1"]
        prefix += ["FAKETIME_DONT_FAKE_MONOTONIC=1"]
        flags = ["--sensor", "nvml", "--budget", "5kW@1s", "--client-timeout", f"{timeout_s}s"]
        self.gate = stack.enter_context(
            gate(wattgate, self.upstream, folder / "run", flags, prefix)
        )

    def wait_for_alarm(self, name: str, is_on: bool) -> None:
        def is_so() -> bool:
            return any(alarm["name"] == name for alarm in self.gate.status()["alarms"]) == is_on

        wait_until(f"the alarm {name} was {'on' if is_on else 'off'}", is_so)

    def restart_engine(self) -> None:
        began_s, errors = time.monotonic(), self.gate.status()["upstream_errors"]
        self.upstream.process.kill()
        self.engine.close()
        wait_until("a request failed", lambda: self.gate.status()["upstream_errors"] > errors)
        self.upstream = self.engine.enter_context(engine(self.folder, self.port))
        self.outages_s.append((began_s, time.monotonic()))

    def hang_sensor(self) -> None:
        self.gpu.set("instant=hang usage=hang energy=hang")
        self.wait_for_alarm("stale", True)
        self.gpu.set("")
        self.wait_for_alarm("stale", False)

    def fill_disk(self) -> None:
        """A limit on the size of files, which also stops the gate's log."""
        pid, limit = self.gate.process.pid, resource.RLIMIT_FSIZE
        before = resource.prlimit(pid, limit)
        resource.prlimit(pid, limit, (1, before[1]))
        self.wait_for_alarm("record_failed", True)
        resource.prlimit(pid, limit, before)
        self.wait_for_alarm("record_failed", False)

    def step_clock(self) -> None:
        step_s = CLOCK_STEPS_S[self.clock_steps % len(CLOCK_STEPS_S)]
        self.clock_steps += 1
        began_s, before_s = time.monotonic(), self.gate.status()["uptime_s"]
        replace(self.folder / "clock", f"{step_s - DAY_S:+}\n")
        time.sleep(2.1)
        passed_s = self.gate.status()["uptime_s"] - before_s
        if not 0 <= passed_s <= time.monotonic() - began_s + DEADLINE_S:
            raise AssertionError(f"a step of {step_s} s moved the gate's time by {passed_s} s")

    def was_clock_faked(self) -> bool:
        started_at = json.loads((self.folder / "run/manifest.json").read_text())["started_at"]
        return time.time() - datetime.fromisoformat(started_at).timestamp() > DAY_S


@dataclass
class Findings:
    outcomes: dict[str, int] = field(default_factory=dict)
    faults: dict[str, int] = field(default_factory=dict)
    failed_without_cause: int = 0
    left_held: dict[str, int] = field(default_factory=dict)
    memory_mb: list[float] = field(default_factory=list)
    exit_status: int | None = None
    duration_s: float = 0.0

    def memory_by_quarter_mb(self) -> list[float]:
        size = max(len(self.memory_mb) // 4, 1)
        return [median(self.memory_mb[place * size :][:size]) for place in range(4)]

    def misses(self) -> list[str]:
        """All but memory, which takes a long run to judge."""
        wrong = {name: self.outcomes[name] for name in ("damaged", "hung")} | self.left_held
        wrong |= {"failed with the engine up": self.failed_without_cause}
        wrong |= {"exit status": -1 if self.exit_status is None else self.exit_status}
        unseen = [name for name, count in self.outcomes.items() if not count and name not in wrong]
        return [f"{name}: {count}" for name, count in wrong.items() if count] + [
            f"no request was {name}" for name in unseen
        ]


def held(proxy: Gate) -> dict[str, int]:
    """Slots, memory for bodies, and what the system has given the gate."""
    files = Counter({"sockets": 0, "record files": 0})
    for descriptor in Path(f"/proc/{proxy.process.pid}/fd").iterdir():
        with suppress(FileNotFoundError):
            target = descriptor.readlink()
            kind = "sockets" if target.name.startswith("socket:") else f"open {target.name}"
            files["record files" if target.suffix == ".jsonl" else kind] += 1
    # Each stream of the record opens its file only at its first row.
    files["record files"] = max(files["record files"], RECORD_STREAMS)
    status = proxy.status()
    threads = sum(1 for _ in Path(f"/proc/{proxy.process.pid}/task").iterdir())
    return {name: status[name] for name in HELD} | files | {"threads": threads}


def soak(wattgate: Path, requests: int, rest_s: float, timeout_s: float) -> Findings:
    found, is_over, began_s = Findings(), threading.Event(), time.monotonic()

    def repeat(name: str, fault: Callable[[], None], rest_s: float) -> None:
        while not is_over.wait(rest_s):
            fault()
            found.faults[name] = found.faults.get(name, 0) + 1

    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        faults = Faults(wattgate, folder, timeout_s, stack)
        proxy, printed = faults.gate, folder / "clients.txt"
        time.sleep(0.5)
        at_rest = held(proxy)
        command = [str(build("clients", folder)), proxy.url.rsplit(":")[-1]]
        output = stack.enter_context(printed.open("wb"))
        # Unlike rests make the faults meet in ever other ways.
        schedule = {
            "engine restarts": (faults.restart_engine, 1.3 * rest_s),
            "sensor hangs": (faults.hang_sensor, 1.1 * rest_s),
            "full disks": (faults.fill_disk, 0.7 * rest_s),
            "clock steps": (faults.step_clock, 0.3 * rest_s),
        }
        with (
            subprocess.Popen(command, stdin=subprocess.PIPE, stdout=output),
            ThreadPoolExecutor(len(schedule)) as pool,
        ):
            repeating = [pool.submit(repeat, name, *how) for name, how in schedule.items()]
            try:
                while proxy.status()["requests"] < requests or len(found.faults) < len(schedule):
                    if any(future.done() for future in repeating):
                        break
                    found.memory_mb.append(memory_mb(proxy.process.pid))
                    time.sleep(0.25)
            finally:
                is_over.set()
            for future in repeating:
                future.result()

        for kind, first, rest in (it.split(" ", 2) for it in printed.read_text().splitlines()):
            if kind == "count":
                found.outcomes[rest] = int(first)
            elif not any(
                float(first) <= to and since <= float(rest) for since, to in faults.outages_s
            ):
                found.failed_without_cause += 1

        def is_at_rest() -> bool:
            left = {name: max(it - at_rest.get(name, 0), 0) for name, it in held(proxy).items()}
            found.left_held = {it: n for it, n in left.items() if n or not it.startswith("open ")}
            return not any(found.left_held.values())

        with suppress(TimeoutError):
            wait_until("the gate was at rest", is_at_rest)
        if not faults.was_clock_faked():
            raise AssertionError("libfaketime did not reach the gate's clock")
        proxy.process.terminate()
        found.exit_status = proxy.process.wait(DEADLINE_S)
    found.duration_s = time.monotonic() - began_s
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--wattgate", type=Path, default="target/release/wattgate")
    parser.add_argument("--requests", type=int, default=1_000_000)
    parser.add_argument("--rest", type=float, default=4, help="about the seconds between faults")
    args = parser.parse_args()
    if not libfaketime():
        sys.exit("install libfaketime, which steps the gate's clock")
    allow_open_files()
    found = soak(args.wattgate, args.requests, args.rest, timeout_s=3)
    misses, quarters_mb = found.misses(), found.memory_by_quarter_mb()
    if quarters_mb[3] - quarters_mb[1] > MOST_GROWTH_MB:
        misses.append("memory grew")

    def listed(counts: dict[str, int]) -> str:
        return ", ".join(f"{name} {count:,}" for name, count in counts.items())

    print("| Measured | |\n|---|---|")
    print(f"| Requests | {sum(found.outcomes.values()):,} in {found.duration_s:.0f} s |")
    print(f"| Outcomes | {listed(found.outcomes)} |")
    print(f"| Faults | {listed(dict(sorted(found.faults.items())))} |")
    print(f"| Failed while the engine was up | {found.failed_without_cause} |")
    print(f"| Left held at the end | {listed(found.left_held)} |")
    print(
        f"| Resident MB, by quarter of the run | {', '.join(f'{it:.1f}' for it in quarters_mb)} |"
    )
    if misses:
        print(f"\nMISSED: {'; '.join(misses)}")
        sys.exit(1)


if __name__ == "__main__":
    main()
