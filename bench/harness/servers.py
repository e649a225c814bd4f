"""Starts servers and the gate on loopback, and stops them again."""

import itertools
import json
import os
import random
import shutil
import signal
import socket
import subprocess
import time
import urllib.request
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .meter import WATTS_PER_CORE

REPOSITORY = Path(__file__).resolve().parents[2]
# Loopback needs no proxy, whatever the environment says.
OPENER = urllib.request.build_opener(urllib.request.ProxyHandler({}))
_PORTS = itertools.cycle(random.sample(range(12_000, 32_000), 20_000))


@dataclass(frozen=True)
class Server:
    url: str
    process: subprocess.Popen[bytes]


@dataclass(frozen=True)
class Gate(Server):
    admin_url: str

    def status(self) -> Any:
        return call(f"{self.admin_url}/status")


def call(url: str, body: Any = None) -> Any:
    """A GET, or a POST if there is a body. Returns the reply's JSON."""
    data = None if body is None else json.dumps(body).encode()
    request = urllib.request.Request(url, data, {"Content-Type": "application/json"})
    with OPENER.open(request, timeout=300) as reply:
        return json.load(reply)


def free_ports(count: int) -> list[int]:
    """From below the range that connections draw from, so that none is taken before it is used."""
    ports: list[int] = []
    while len(ports) < count:
        port = next(_PORTS)
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            ports.append(port)
    return ports


@contextmanager
def serving(command: Sequence[object], ready_url: str, log: Path) -> Iterator[Any]:
    """Runs a command with its output in `log`, and yields it once `ready_url` answers."""
    environment = os.environ | {"WATTGATE_STATE_DIR": str(log.parent / "state")}
    with log.open("wb") as output:
        words = [str(word) for word in command]
        process = subprocess.Popen(words, stdout=output, stderr=output, env=environment)
    try:
        deadline_s = time.monotonic() + 180
        while not answers(ready_url):
            if process.poll() is not None or time.monotonic() > deadline_s:
                raise RuntimeError(f"{words[0]} did not start:\n{log.read_text()[-3000:]}")
            time.sleep(0.1)
        yield process
    finally:
        process.terminate()
        process.send_signal(signal.SIGCONT)
        try:
            process.wait(timeout=20)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()


def answers(url: str) -> bool:
    try:
        OPENER.open(url, timeout=5).close()
    except OSError:
        return False
    return True


def tool(name: str, folder: str) -> str | None:
    """From that folder of scripts/setup's cache, or else from PATH."""
    return shutil.which(name, path=REPOSITORY / ".cache" / folder) or shutil.which(name)


@contextmanager
def llama_server(folder: Path, slots: int, port: int | None = None) -> Iterator[Server]:
    """llama.cpp on one thread, with the model that scripts/setup makes."""
    program, model = tool("llama-server", "llama/bin"), REPOSITORY / ".cache/model.gguf"
    if not program or not model.exists():
        raise RuntimeError("llama.cpp or its model is missing; run scripts/setup")
    port = port or free_ports(1)[0]
    command: list[object] = [program, "--model", model, "--port", port]
    command += ["--parallel", slots, "--ctx-size", 512 * slots, "--threads", 1, "--gpu-layers", 0]
    command += ["--host", "127.0.0.1", "--cache-ram", 0, "--offline"]
    url = f"http://127.0.0.1:{port}"
    with serving(command, f"{url}/health", folder / "llama.log") as process:
        yield Server(url, process)


def cpu_sensor() -> list[str]:
    """The estimate from CPU time, also where RAPL is readable, to match `cpu_meter`."""
    return ["--sensor", "cpu", "--watts-per-core", f"{WATTS_PER_CORE}W"]


@contextmanager
def gate(
    wattgate: Path, upstream: Server, out: Path, flags: Sequence[str], prefix: Sequence[str] = ()
) -> Iterator[Gate]:
    """The gate, with its record in `out` and its log beside that. `prefix` must exec it."""
    listen, admin = (f"127.0.0.1:{port}" for port in free_ports(2))
    command = [*prefix, wattgate, "gate", "--upstream", upstream.url, "--out", out, *flags]
    # One arm of a benchmark must not start with what another has learned.
    command += ["--listen", listen, "--admin", admin, "--memory", "off"]
    with serving(command, f"http://{admin}/status", out.with_suffix(".log")) as process:
        yield Gate(f"http://{listen}", process, f"http://{admin}")
