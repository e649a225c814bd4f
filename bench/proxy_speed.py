"""Benchmark the gate, with control on, against nginx as a plain proxy.

    python3 bench/proxy_speed.py [--wattgate PATH] [--workers N] [CASE...]

Needs Linux, cc, nginx and wrk. Each proxy gets the same N cores, and as many workers. wrk and the
engine get the other cores, or share the proxy's if there are none. Repeats are interleaved, and
each figure is their median.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from harness.servers import Gate, Server, free_ports, gate, serving
from proxy_load import FakeGpu, allow_open_files, cpu_s, engine, memory_mb

PROMPT = "What is a power budget, and why does a datacenter have one? " * 4
# The gate's sensor, record and admin listener take some descriptors too.
SPARE_FILES = 128
MOST_GATE_THREADS = 4
LEAST_RATE, MOST_ADDED_P99, MOST_MB = 0.9, 1.2, 300

NGINX = """
daemon off; worker_processes {workers}; pid nginx.pid; error_log stderr;
events {{ worker_connections {files}; }}
http {{
  access_log off; keepalive_requests 1000000000;
  client_body_temp_path .; proxy_temp_path .;
  fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
  upstream engine {{ server {engine}; keepalive 256; keepalive_requests 1000000000; }}
  server {{
    listen 127.0.0.1:{port} backlog=65535 reuseport;
    location / {{
      proxy_pass http://engine; proxy_http_version 1.1; proxy_set_header Connection "";
      proxy_buffering off; proxy_buffer_size 64k; proxy_buffers 4 64k;
    }}
  }}
}}
"""
WRK = """
wrk.method, wrk.body = "POST", [[%s]]
wrk.headers["Content-Type"], wrk.headers["Accept"] = "application/json", "*/*"
wrk.headers["Authorization"], wrk.headers["User-Agent"] = "Bearer benchmark", "wrk"
function done(all, latency)
  local errors = all.errors.connect + all.errors.read + all.errors.write + all.errors.status
  print(all.requests, all.duration, latency:percentile(50), latency:percentile(99), errors)
end
"""


@dataclass(frozen=True)
class Case:
    title: str
    connections: int
    events: int = 0
    events_per_write: int = 1
    gap_ms: int = 0
    usage: int = 0

    def body(self) -> str:
        asked = {"stream": self.events > 0, "max_tokens": self.events}
        asked |= {"events_per_write": self.events_per_write, "gap_ms": self.gap_ms}
        asked |= {"usage": self.usage}
        chat = {"model": "bench", "messages": [{"role": "user", "content": PROMPT}]}
        return json.dumps(asked | chat, separators=(",", ":"))


CASES = {
    "single": Case("Requests, 1 connection", 1),
    "requests": Case("Requests, 16 connections", 16),
    "crowd": Case("Requests, 128 connections", 128),
    "events": Case("Events, 1 to a write, 64 streams", 64, events=200),
    "bursts": Case("Events, 50 to a write, 16 streams", 16, events=1000, events_per_write=50),
    "usage": Case("The same, each with `usage`", 16, events=1000, events_per_write=50, usage=1),
}


@dataclass(frozen=True)
class Result:
    """Rate and CPU time are for a request, or in streams for an event."""

    per_s: float
    cpu_us: float
    p50_us: float
    p99_us: float


def wrk(server: Server, case: Case, seconds: int, folder: Path) -> list[str]:
    script = folder / "request.lua"
    script.write_text(WRK % case.body())
    flags = ["-t1", f"-c{case.connections}", f"-d{seconds}s", "--timeout=30s", f"-s{script}"]
    return ["wrk", *flags, f"{server.url}/v1/chat/completions"]


def load(server: Server, case: Case, seconds: int, folder: Path) -> Result:
    before_s = cpu_s(server.process.pid)
    printed = subprocess.check_output(wrk(server, case, seconds, folder), text=True)
    requests, duration_us, p50_us, p99_us, errors = map(float, printed.splitlines()[-1].split())
    if errors or not requests:
        raise SystemExit(f"requests to {server.url} failed:\n{printed}")
    done, used_s = requests * max(case.events, 1), cpu_s(server.process.pid) - before_s
    return Result(1e6 * done / duration_us, 1e6 * used_s / done, p50_us, p99_us)


@contextmanager
def on_cores(cores: list[int]) -> Iterator[None]:
    """Whatever starts meanwhile stays on them."""
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, cores)
    try:
        yield
    finally:
        os.sched_setaffinity(0, before)


@contextmanager
def nginx(upstream: Server, workers: int, folder: Path) -> Iterator[Server]:
    (port,) = free_ports(1)
    address, files = upstream.url.removeprefix("http://"), min(allow_open_files(), 4096)
    config = folder / "nginx.conf"
    config.write_text(NGINX.format(workers=workers, files=files, engine=address, port=port))
    command, url = ["nginx", "-e", "stderr", "-p", folder, "-c", config], f"http://127.0.0.1:{port}"
    with serving(command, url, folder / "nginx.log") as process:
        yield Server(url, process)


def compare(case: Case, runs: dict[str, list[Result]], misses: list[str]) -> str:
    def pair(figure: str, less_direct: bool = False) -> tuple[float, float]:
        direct, theirs, ours = (median(getattr(it, figure) for it in run) for run in runs.values())
        return (ours - direct, theirs - direct) if less_direct else (ours, theirs)

    def cell(ours: float, theirs: float, digits: int = 0) -> str:
        ratio = f"{ours / theirs:.2f}" if theirs > 0 else "no ratio"
        return f"{ours:,.{digits}f} / {theirs:,.{digits}f} = **{ratio}**"

    rate, p50_us, p99_us = pair("per_s"), pair("p50_us", True), pair("p99_us", True)
    if rate[0] < LEAST_RATE * rate[1]:
        misses.append(f"the rate ({case.title})")
    if not case.events and p99_us[0] > MOST_ADDED_P99 * max(p99_us[1], 0):
        misses.append(f"added p99 ({case.title})")
    direct_per_s = median(result.per_s for result in runs["direct"])
    added = ["" if case.events else cell(*it) for it in (p50_us, p99_us)]
    cells = [case.title, f"{direct_per_s:,.0f}", cell(*rate), cell(*pair("cpu_us"), 2), *added]
    return f"| {' | '.join(cells)} |"


def hold_streams(proxy: Gate, wanted: int, folder: Path, misses: list[str]) -> str:
    """Opens streams that get an event a second, and holds them all for ten seconds."""
    streams = min(wanted, (allow_open_files() - SPARE_FILES) // 2)
    case = Case("", streams, events=100_000, gap_ms=1000)
    with subprocess.Popen(wrk(proxy, case, 600, folder), stdout=subprocess.DEVNULL) as clients:
        try:
            deadline_s, alarms = time.monotonic() + 300, set()
            while (status := proxy.status())["in_flight"] < streams:
                if time.monotonic() > deadline_s:
                    raise SystemExit(f"only {status['in_flight']} of {streams} streams opened")
                time.sleep(0.5)
            for _ in range(50):
                alarms |= {alarm["name"] for alarm in proxy.status()["alarms"]}
                time.sleep(0.2)
            peak_mb = memory_mb(proxy.process.pid, "VmHWM")
        finally:
            clients.kill()
    if peak_mb * wanted / streams >= MOST_MB:
        misses.append("memory")
    line = f"{streams:,} open streams: {peak_mb:.0f} MB at the peak"
    line += f"; alarms: {', '.join(sorted(alarms)) or 'none'}."
    return line + (f" `ulimit -Hn` leaves no room for {wanted:,}." if streams < wanted else "")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"of {', '.join(CASES)} and streams")
    parser.add_argument("--wattgate", type=Path, default="target/release/wattgate")
    parser.add_argument("--workers", type=int, default=1, choices=range(1, MOST_GATE_THREADS + 1))
    parser.add_argument("--seconds", type=int, default=1)
    parser.add_argument("--repeats", type=int, default=11)
    parser.add_argument("--streams", type=int, default=10_000)
    args = parser.parse_args()
    names, cores = args.cases or [*CASES, "streams"], sorted(os.sched_getaffinity(0))
    misses: list[str] = []
    allow_open_files()
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        stack.enter_context(on_cores(cores[args.workers :] or cores))
        direct, gpu = stack.enter_context(engine(folder, *free_ports(1))), FakeGpu(folder)
        flags = ["--sensor", "nvml", "--budget", "100kW@10s"]
        with on_cores(cores[: args.workers]):
            peer = stack.enter_context(nginx(direct, args.workers, folder))
            start = gate(args.wattgate, direct, folder / "run", flags, ["env", *gpu.environment])
            proxy = stack.enter_context(start)
        servers = {"direct": direct, "nginx": peer, "gate": proxy}
        print(f"Measured, as gate / nginx, with workers: {args.workers} on {len(cores)} cores.\n")
        print(
            "| Case | Direct, a second | A second | CPU µs each | Added p50, µs | Added p99, µs |"
        )
        print("|---" * 6 + "|")
        for case in (CASES[name] for name in names if name != "streams"):
            # The controller starts at one request at a time, and raises its limit from there.
            load(proxy, case, 4, folder)
            runs: dict[str, list[Result]] = {name: [] for name in servers}
            for _ in range(args.repeats):
                for name, server in servers.items():
                    runs[name].append(load(server, case, args.seconds, folder))
            print(compare(case, runs, misses), flush=True)
        status = proxy.status()
        mean_wait_us = 1e6 * status["queue_wait_s"] / max(status["admitted_requests"], 1)
        print(f"\nPolicy {status['policy']}; mean wait in the queue {mean_wait_us:.1f} µs.")
        if "streams" in names:
            print(hold_streams(proxy, args.streams, folder, misses))
    if misses:
        print(f"\nMISSED: {'; '.join(misses)}")
        sys.exit(1)


if __name__ == "__main__":
    main()
