import json
import shutil
import subprocess
from contextlib import ExitStack
from datetime import datetime, timezone
from urllib.parse import urlencode

import pytest

from harness.mocks import build_fake_nvml
from harness.servers import call, free_ports, serving, tool

from .stage import ODD_NAME, PROMETHEUS, RULES, Gate, engine, wait_for

TREE = """format = 1
[tree]
level = [
  { name = "site", limits = ["5kW@10s"] },
  { name = "rack", in = "site", count = 2, limits = ["3kW@10s"] },
  { name = "node", in = "rack", count = 2, gpus = 2 },
]
"""


@pytest.fixture(scope="package")
def driver(tmp_path_factory):
    return build_fake_nvml(tmp_path_factory.mktemp("driver")).parent


def start_pool(stack, wattgate, folder):
    """The flags that join a pool on a real etcd; none where there is no etcd."""
    if not (etcd := tool("etcd", "etcd/bin")):
        return []
    url, peers = (f"http://127.0.0.1:{port}" for port in free_ports(2))
    command = [
        etcd,
        "--data-dir",
        folder / "etcd",
        "--unsafe-no-fsync",
        "--listen-peer-urls",
        peers,
    ]
    command += ["--listen-client-urls", url, "--advertise-client-urls", url]
    stack.enter_context(serving(command, f"{url}/health", folder / "etcd.log"))
    (folder / "site.toml").write_text(TREE)
    subprocess.run([wattgate, "fleet", "set", f"{url}/hall", folder / "site.toml"], check=True)
    return [f"--fleet={url}/hall", "--floor=600W", "--member=gate-1", "--fleet-unit=rack-2/node-1"]


@pytest.fixture(scope="package")
def busy(wattgate, driver, tmp_path_factory):
    """A gate under load that has all there is to show: replicas, a pool, an event and an alarm."""
    folder = tmp_path_factory.mktemp("busy")
    start = datetime.now(timezone.utc).isoformat(timespec="seconds")
    event = f'name = {json.dumps(ODD_NAME)}\nstart = "{start}"\nduration = "1h"\nbudget = "550W"'
    (folder / "schedule.toml").write_text(f"format = 1\n[[event]]\n{event}\n")
    with ExitStack() as stack:
        flags = ["--budget", "1kW@2s", "--schedule", folder / "schedule.toml"]
        # The fake GPUs are hotter than this, so the alarm goal_missed is on.
        flags += ["--sensor", "cmd:echo 900W,scope=node", "--max-temperature", "30C"]
        for device in range(2):
            flags += ["--upstream", f"{stack.enter_context(engine())},devices={device}"]
        flags += start_pool(stack, wattgate, folder)
        gate = stack.enter_context(Gate(wattgate, driver, folder).running(*flags))
        stack.enter_context(gate.loaded())
        wait_for("latencies", lambda: gate.status()["recent_latency"]["interactive"]["requests"])
        yield gate


# It takes five seconds to begin scraping, which pass while the browser's tests run.
@pytest.fixture(scope="package", autouse=True)
def prometheus(busy, tmp_path_factory):
    """Asks a Prometheus that has the shipped configuration, made quicker, and scrapes the gate."""
    if not PROMETHEUS:
        yield None
        return
    folder = tmp_path_factory.mktemp("prometheus")
    config = (RULES / "prometheus.yml").read_text().replace("127.0.0.1:8101", busy.admin)
    (folder / "prometheus.yml").write_text(config.replace("15s", "500ms"))
    shutil.copy(RULES / "alerts.yml", folder)
    address = f"127.0.0.1:{free_ports(1)[0]}"
    command = [PROMETHEUS, f"--config.file={folder}/prometheus.yml"]
    command += [f"--storage.tsdb.path={folder}/data", f"--web.listen-address={address}"]

    def ask(route, **query):
        return call(f"http://{address}/api/v1/{route}?{urlencode(query)}")["data"]

    with serving(command, f"http://{address}/-/ready", folder / "prometheus.log"):
        yield ask
