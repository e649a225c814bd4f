"""An etcd cluster whose nodes can be killed, and relays to it that can be cut."""

import asyncio
import contextlib
import os
import subprocess
import time
from collections.abc import Sequence
from pathlib import Path

from harness.servers import OPENER, call, free_ports, tool


def etcd_program() -> str:
    program = tool("etcd", "etcd/bin")
    if not program:
        raise RuntimeError("etcd is missing; run scripts/setup")
    return program


class Cluster:
    def __init__(self, folder: Path, nodes: int, flags: Sequence[str] = (), scheme: str = "http"):
        ports = free_ports(2 * nodes)
        self.folder, self.flags, self.ports = folder, flags, ports[:nodes]
        self.urls = [f"{scheme}://127.0.0.1:{port}" for port in self.ports]
        self._peers = [f"http://127.0.0.1:{port}" for port in ports[nodes:]]
        self._processes: dict[int, subprocess.Popen[bytes]] = {}

    def __enter__(self) -> "Cluster":
        for node in range(len(self.urls)):
            self.start(node)
        deadline_s = time.monotonic() + 60
        while not all(self._is_ready(node) for node in range(len(self.urls))):
            if time.monotonic() > deadline_s:
                self.__exit__()
                raise RuntimeError(f"etcd did not start:\n{self._log(0).read_text()[-3000:]}")
            time.sleep(0.1)
        return self

    def __exit__(self, *_: object) -> None:
        for node in list(self._processes):
            self.kill(node)

    def _log(self, node: int) -> Path:
        return self.folder / f"etcd-{node}.log"

    def _is_ready(self, node: int) -> bool:
        return "ready to serve client requests" in self._log(node).read_text()

    def start(self, node: int) -> None:
        url, peer = self.urls[node], self._peers[node]
        cluster = ",".join(f"n{at}={it}" for at, it in enumerate(self._peers))
        command = [etcd_program(), f"--name=n{node}", f"--data-dir={self.folder}/etcd-{node}"]
        command += [f"--listen-client-urls={url}", f"--advertise-client-urls={url}"]
        command += [f"--listen-peer-urls={peer}", f"--initial-advertise-peer-urls={peer}"]
        command += [f"--initial-cluster={cluster}", *self.flags]
        # etcd would send its calls to itself through a proxy.
        environment = {name: it for name, it in os.environ.items() if "proxy" not in name.lower()}
        with self._log(node).open("wb") as log:
            self._processes[node] = subprocess.Popen(
                command, stdout=log, stderr=log, env=environment
            )

    def kill(self, node: int) -> None:
        process = self._processes.pop(node)
        process.kill()
        process.wait()

    def leader(self) -> int:
        statuses = {
            at: call(f"{self.urls[at]}/v3/maintenance/status", {}) for at in self._processes
        }
        return next(at for at, it in statuses.items() if it["header"]["member_id"] == it["leader"])

    def metric(self, name: str) -> float:
        with OPENER.open(f"{self.urls[0]}/metrics", timeout=30) as page:
            lines = page.read().decode().splitlines()
        return next(float(line.split()[1]) for line in lines if line.startswith(f"{name} "))


class Cable:
    """One machine's way to every node. When cut it swallows bytes, as a dead link does."""

    def __init__(self) -> None:
        self.is_cut = False
        self._servers: list[asyncio.Server] = []

    async def connect(self, ports: Sequence[int]) -> str:
        """Gives the addresses to use in place of the nodes' own."""
        for port in ports:

            async def relay(
                reader: asyncio.StreamReader, writer: asyncio.StreamWriter, port: int = port
            ) -> None:
                with (
                    contextlib.suppress(OSError, asyncio.CancelledError),
                    contextlib.closing(writer),
                ):
                    far_reader, far_writer = await asyncio.open_connection("127.0.0.1", port)
                    await asyncio.gather(
                        self._carry(reader, far_writer), self._carry(far_reader, writer)
                    )

            self._servers.append(await asyncio.start_server(relay, "127.0.0.1", 0))
        near = (server.sockets[0].getsockname()[1] for server in self._servers)
        return ",".join(f"http://127.0.0.1:{port}" for port in near)

    async def _carry(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.suppress(OSError), contextlib.closing(writer):
            while data := await reader.read(1 << 16):
                if not self.is_cut:
                    writer.write(data)

    def close(self) -> None:
        for server in self._servers:
            server.close()
