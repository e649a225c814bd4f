"""A private machine for one check: fake GPUs, a mock vLLM, and wattgate in /usr/local/bin."""

import json
import os
import shutil
import subprocess
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from http.client import HTTPException
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

from harness.mocks import build_fake_nvml
from harness.servers import OPENER

ROOT = Path(__file__).resolve().parents[2]
DEPLOY = ROOT / "deploy"
WORK = Path("/run/check")
UNSHARE = ["unshare", "--pid", "--fork", "--kill-child", "--mount-proc"]
# A first process that collects orphans.
REAPER = ["bash", "-c", '"$@"; exit', "reaper"]
GPU = "GPU-0000-fake"


def run(*words: object, **options: Any) -> str:
    command = [str(word) for word in words]
    done = subprocess.run(command, stdout=subprocess.PIPE, text=True, timeout=300, **options)
    if done.returncode:
        raise SystemExit(f"{done.stdout}{' '.join(command)} gave {done.returncode}")
    return str(done.stdout)


def write(path: str | Path, text: str) -> Path:
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)
    return Path(path)


def wait_until(what: str, is_so: Callable[[], object]) -> None:
    deadline_s = time.monotonic() + 120
    while time.monotonic() < deadline_s:
        try:
            if is_so():
                print(f"    {what}", flush=True)
                return
        except OSError:
            pass
        time.sleep(0.02)
    raise SystemExit(f"timed out waiting until {what}")


def call(port: int, route: str, body: object = None) -> bytes:
    data = None if body is None else json.dumps(body).encode()
    with OPENER.open(f"http://127.0.0.1:{port}{route}", data, timeout=120) as reply:
        return bytes(reply.read())


def status() -> Any:
    return json.loads(call(8101, "/status"))


def processes_named(name: str) -> list[int]:
    found = subprocess.run(["pgrep", "--exact", name], stdout=subprocess.PIPE)
    return [int(pid) for pid in found.stdout.split()]


def enter(wattgate: Path) -> None:
    """Call it first thing in new namespaces."""
    if os.getppid() != 1:
        raise SystemExit("--inside is only for the namespaces that this script makes")
    os.umask(0o022)
    run("ip", "link", "set", "lo", "up")
    for folder in ["/run", "/var/lib", "/var/tmp", "/usr/local/bin"]:
        run("mount", "-t", "tmpfs", "-o", "mode=755", "tmpfs", folder)
    Path("/var/tmp").chmod(0o1777)
    WORK.mkdir()
    run("cp", "-a", "/etc", WORK / "etc")
    run("mount", "--bind", WORK / "etc", "/etc")
    shutil.copy(wattgate, "/usr/local/bin/wattgate")
    shutil.copy(DEPLOY / "docker/wattgate-entrypoint", "/usr/local/bin")
    write("/usr/local/bin/nvidia-smi", f"#!/bin/sh\necho {GPU}\n").chmod(0o755)
    build_fake_nvml(WORK)
    # Above every recipe's budget, so that there are pauses.
    state = write(WORK / "gpus", "gpus=2 watts=700")
    os.environ.update(LD_LIBRARY_PATH=str(WORK), FAKE_NVML_STATE=str(state))
    os.chdir(WORK)


class Engine(ThreadingHTTPServer):
    """As much of vLLM as pacing needs."""

    is_paused = False
    # Makes a pause last, so that a crash can fall inside one.
    loses_resumes = False

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 8000), Handler)
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def handle_error(self, *_: object) -> None:
        """The gate hangs up on its own test requests."""

    def hold_a_pause(self) -> None:
        Client(100_000)
        wait_until("the gate paces", lambda: status()["duty"] < 1)
        self.loses_resumes = True
        wait_until("the engine is paused", lambda: self.is_paused)


class Handler(BaseHTTPRequestHandler):
    server: Engine

    def log_message(self, *_: object) -> None:
        pass

    def begin(self, kind: str) -> None:
        self.send_response(200)
        self.send_header("Content-Type", kind)
        self.end_headers()

    def do_GET(self) -> None:
        self.begin("application/json")
        answer = {"data": [{"id": "mock"}], "is_paused": self.server.is_paused}
        self.wfile.write(json.dumps(answer).encode())

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.path == "/v1/completions":
            return self.generate(json.loads(body)["max_tokens"])
        is_pause = self.path.startswith("/pause")
        if is_pause or not self.server.loses_resumes:
            self.server.is_paused = is_pause
            self.do_GET()

    def generate(self, tokens: int) -> None:
        self.begin("text/event-stream")
        for left in reversed(range(tokens)):
            time.sleep(0.004)
            while self.server.is_paused:
                time.sleep(0.002)
            choice = {"text": "tok ", "finish_reason": None if left else "length"}
            self.wfile.write(f"data: {json.dumps({'choices': [choice]})}\n\n".encode())
        self.wfile.write(b"data: [DONE]\n\n")


class Client(threading.Thread):
    """One streamed request through the gate."""

    def __init__(self, tokens: int) -> None:
        super().__init__(daemon=True)
        self.tokens, self.reply = tokens, b""
        self.start()
        wait_until("a request runs", lambda: status()["in_flight"])

    def run(self) -> None:
        body = {"prompt": "", "max_tokens": self.tokens, "stream": True}
        with suppress(OSError, HTTPException):
            self.reply = call(8100, "/v1/completions", body)

    def check_whole(self) -> None:
        self.join()
        assert self.reply.count(b"tok ") == self.tokens, self.reply[-200:]
