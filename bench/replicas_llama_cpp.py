"""Two real llama.cpp servers behind one gate, one of which is killed and started again.

Run scripts/setup first. Power is estimated from the servers' CPU time, by a meter that shares no
code with wattgate.
"""

import argparse
import http.client
import sys
import tempfile
import time
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

from harness.clients import closed_loop
from harness.meter import STEP_S, WATTS_PER_CORE, Trace, cpu_time_s, repeating
from harness.servers import REPOSITORY, Gate, Server, call, cpu_sensor, gate, llama_server

CLIENTS = 4
WINDOW_S = 2.0
REQUEST = {"prompt": "Once upon a time", "n_predict": 8, "temperature": 0, "cache_prompt": False}


@dataclass
class Meter:
    """The sum over processes, each of which keeps what it had used when it died."""

    busy_s: dict[int, float] = field(default_factory=dict)
    trace: Trace = field(default_factory=Trace)

    def sample(self) -> None:
        began_s = time.monotonic()
        for pid in list(self.busy_s):
            try:
                self.busy_s[pid] = cpu_time_s(pid)
            except OSError:
                continue
        if time.monotonic() - began_s < 0.001:
            self.trace.add(began_s, sum(list(self.busy_s.values())) * WATTS_PER_CORE)


@dataclass
class Clients:
    front: Server
    texts: list[str] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)

    def ask(self, _: int) -> None:
        try:
            self.texts.append(call(f"{self.front.url}/completion", REQUEST)["content"])
        except (OSError, http.client.HTTPException) as error:
            self.failures.append(str(error))


def watch(name: str, front: Gate, clients: Clients, meter: Meter, args: argparse.Namespace) -> bool:
    """Prints one row, and says whether the budget held."""
    failed = len(clients.failures)
    time.sleep(args.settle)
    start_s, before = time.monotonic(), front.status()["replicas"]
    time.sleep(args.seconds)
    end_s, after = time.monotonic(), front.status()["replicas"]
    verdict = meter.trace.judge(args.budget, WINDOW_S, start_s, end_s)
    served = (str(b["requests"] - a["requests"]) for a, b in zip(before, after, strict=True))
    cells = [name, ", ".join(it["health"] for it in after), ", ".join(served)]
    cells += [str(len(clients.failures) - failed), f"{meter.trace.mean_w(start_s, end_s):.2f} W"]
    print("|", " | ".join([*cells, f"{verdict.violation_share:.2%}"]), "|", flush=True)
    return verdict.holds


def drill(args: argparse.Namespace, folder: Path, stack: ExitStack) -> bool:
    meter = Meter()

    def start(name: str, port: int | None = None) -> Server:
        (folder / name).mkdir()
        server = stack.enter_context(llama_server(folder / name, slots=1, port=port))
        meter.busy_s[server.process.pid] = 0.0
        return server

    first, second = start("first"), start("second")
    expected = call(f"{first.url}/completion", REQUEST)["content"]
    flags = ["--upstream", second.url, "--pace", "pid", *cpu_sensor()]
    flags += ["--budget", f"{args.budget}W@{WINDOW_S}s"]
    front = stack.enter_context(gate(args.wattgate, first, folder / "run", flags))
    clients = Clients(front)
    print("| Stage | Health | Requests to each | Failed | Mean power | Violations |")
    print("|---|---|---|---|---|---|")
    with repeating(meter.sample, STEP_S), closed_loop(CLIENTS, clients.ask):
        held = [watch("Both up", front, clients, meter, args)]
        on_it = front.status()["replicas"][1]["in_flight"]
        second.process.kill()
        second.process.wait()
        time.sleep(1)
        lost = len(clients.failures)
        held.append(watch("One killed", front, clients, meter, args))
        start("again", int(second.url.rpartition(":")[2]))
        held.append(watch("Started again", front, clients, meter, args))
        problems = [it["problem"] for it in front.status()["replicas"] if it["problem"]]
    print((folder / "run.log").read_text(), file=sys.stderr)
    equal = clients.texts.count(expected)
    print(
        f"\nThe budget was {args.budget} W over {WINDOW_S:.0f} s. The kill failed {lost} requests,"
        f" with {on_it} on that server just before.\n{equal} of {len(clients.texts)} replies equal"
        " the one that a server gives without the gate."
    )
    is_whole = equal == len(clients.texts) and lost == len(clients.failures) and not problems
    return all(held) and is_whole


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--wattgate", type=Path, default=REPOSITORY / "target/release/wattgate")
    parser.add_argument("--budget", type=float, default=6.0, help="watts, at 10 W a busy core")
    parser.add_argument(
        "--settle", type=float, default=8.0, help="seconds before each stage counts"
    )
    parser.add_argument("--seconds", type=float, default=30.0, help="judged in each stage")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        is_met = drill(args, Path(folder), stack)
    if not is_met:
        print("\nMISSED: the budget must hold, and only the kill may fail or change a reply.")
    return int(not is_met)


if __name__ == "__main__":
    sys.exit(main())
