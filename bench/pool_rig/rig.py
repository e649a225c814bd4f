"""Machines, each an engine with a gate and its clients, and the operator's commands."""

import asyncio
import contextlib
import json
import os
import random
import subprocess
import time
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path
from typing import Any

from harness.mocks import build_fake_nvml
from harness.servers import answers, call, free_ports

from .engine import Engine
from .etcd import Cable

# One sequence draws 172 W.
FLOOR = "190W"


async def until(what: str, holds: Callable[[], Awaitable[object]], most_s: float = 90) -> float:
    """Gives the seconds that it took."""
    began_s = time.monotonic()
    while not await holds():
        if time.monotonic() - began_s > most_s:
            raise TimeoutError(f"waited {most_s} s until {what}")
        await asyncio.sleep(0.25)
    return time.monotonic() - began_s


class Machine:
    def __init__(self, rig: "Rig", name: str) -> None:
        self.rig, self.name, self.cable = rig, name, Cable()
        self.engine = Engine(rig.folder / f"{name}.nvml")
        self.log = rig.folder / f"{name}.log"
        self.port, self.admin_port, self.engine_port = free_ports(3)
        self.process: subprocess.Popen[bytes] | None = None
        self.flags: Sequence[str] = ()
        self.served, self.lost, self.demand = 0, 0, 0
        self.clients: list[asyncio.Task[None]] = []
        self._random = random.Random(name)

    def launch(self) -> subprocess.Popen[bytes]:
        command = [str(self.rig.wattgate), "gate", "--sensor=nvml", *self.flags]
        command += [f"--upstream=http://127.0.0.1:{self.engine_port}", f"--listen={self.port}"]
        command += [f"--admin={self.admin_port}", f"--out={self.rig.folder / self.name}"]
        environment = self.rig.environment | {
            "FAKE_NVML_STATE": str(self.rig.folder / f"{self.name}.nvml"),
            "WATTGATE_STATE_DIR": str(self.rig.folder / f"{self.name}.state"),
        }
        with self.log.open("wb") as log:
            self.process = subprocess.Popen(command, stdout=log, stderr=log, env=environment)
        return self.process

    async def start(self) -> None:
        process = self.launch()

        async def serves() -> bool:
            if process.poll() is not None:
                raise RuntimeError(f"status {process.returncode}: {self.log.read_text()}")
            return "listening on" in self.log.read_text() and await asyncio.to_thread(
                answers, f"http://127.0.0.1:{self.admin_port}/healthz"
            )

        await until(f"{self.name} serves", serves)

    def signal(self, number: int) -> None:
        if self.process:
            self.process.send_signal(number)

    async def exit_status(self) -> int | None:
        return await asyncio.to_thread(self.process.wait, 60) if self.process else None

    async def kill(self) -> None:
        """Its clients go first, since nothing is promised to those of a dead gate."""
        for client in self.clients:
            client.cancel()
        self.clients, self.demand = [], 0
        self.signal(9)
        await self.exit_status()

    async def status(self) -> Any:
        return await asyncio.to_thread(call, f"http://127.0.0.1:{self.admin_port}/status")

    def set_demand(self, clients: int) -> None:
        """Each client sends its next request when the last has ended."""
        self.demand = clients
        self.clients = [client for client in self.clients if not client.done()]
        more = range(len(self.clients), clients)
        self.clients += [asyncio.create_task(self._ask(number)) for number in more]

    async def _ask(self, number: int) -> None:
        while number < self.demand:
            tokens, reply = self._random.randint(12, 28), b""
            body = json.dumps({"prompt": "hi", "max_tokens": tokens, "stream": True})
            head = "POST /v1/completions HTTP/1.1\r\nHost: gate\r\nConnection: close\r\n"
            with contextlib.suppress(OSError):
                reader, writer = await asyncio.open_connection("127.0.0.1", self.port)
                with contextlib.closing(writer):
                    writer.write(f"{head}Content-Length: {len(body)}\r\n\r\n{body}".encode())
                    reply = await reader.read()
            if reply.count(b'"x"') == tokens and b"[DONE]" in reply:
                self.served += 1
            else:
                self.lost += 1
                await asyncio.sleep(0.5)


class Rig:
    """`async with` it: whatever it started is stopped at the end."""

    def __init__(self, wattgate: Path, folder: Path, pool: str) -> None:
        self.wattgate, self.folder, self.pool = wattgate, folder, pool
        self.machines: list[Machine] = []
        self.environment = os.environ | {"LD_LIBRARY_PATH": str(folder)}
        self._stack = contextlib.ExitStack()

    async def __aenter__(self) -> "Rig":
        build_fake_nvml(self.folder)
        return self

    async def __aexit__(self, *_: object) -> None:
        await asyncio.gather(*(machine.kill() for machine in self.machines))
        self._stack.close()

    async def machine(self, name: str, *flags: str) -> Machine:
        """Its gate has not started yet."""
        machine = Machine(self, name)
        machine.flags, engine = flags, machine.engine
        server = await asyncio.start_server(engine.serve, "127.0.0.1", machine.engine_port)
        for stop in (server.close, machine.cable.close, asyncio.create_task(engine.run()).cancel):
            self._stack.callback(stop)
        self.machines.append(machine)
        return machine

    async def member(self, name: str, *flags: str, ports: Sequence[int] = ()) -> Machine:
        """With `ports`, it reaches etcd through its own cable."""
        machine = await self.machine(name)
        pool_name = self.pool.rpartition("/")[2]
        pool = f"{await machine.cable.connect(ports)}/{pool_name}" if ports else self.pool
        floor = [] if any(flag.startswith("--floor") for flag in flags) else [f"--floor={FLOOR}"]
        machine.flags = [f"--fleet={pool}", f"--member={name}", *floor, *flags]
        return machine

    async def command(self, *words: str) -> subprocess.CompletedProcess[str]:
        return await asyncio.to_thread(
            subprocess.run,
            [self.wattgate, *words],
            capture_output=True,
            text=True,
            env=self.environment,
        )

    async def fleet(self, verb: str, *flags: str) -> Any:
        done = await self.command("fleet", verb, self.pool, *flags, "--json")
        if done.returncode:
            raise RuntimeError(f"status {done.returncode}: {done.stderr}")
        return json.loads(done.stdout)

    async def members(self) -> dict[str, Any]:
        return {member["name"]: member for member in (await self.fleet("status"))["members"]}

    async def until_members(self, what: str, holds: Callable[[dict[str, Any]], object]) -> float:
        async def check() -> object:
            with contextlib.suppress(RuntimeError):
                return holds(await self.members())
            return False

        return await until(what, check)


def total_w(machines: Sequence[Machine], end_s: float, window_s: float) -> float:
    """By the engines' own meters."""
    return sum(machine.engine.meter.mean_w(end_s, window_s) for machine in machines)


def trace_w(
    machines: Sequence[Machine], from_s: float, to_s: float, window_s: float
) -> list[float]:
    """The trailing mean, twenty times a second."""
    return [
        total_w(machines, from_s + at / 20, window_s) for at in range(int(20 * (to_s - from_s)))
    ]
