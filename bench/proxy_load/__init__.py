"""A cheap engine and cheap clients, in C, for loading a proxy."""

import os
import resource
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from harness.mocks import build_fake_nvml
from harness.servers import Server, serving

HERE = Path(__file__).parent


def build(name: str, folder: Path) -> Path:
    program = folder / name
    if not program.exists():
        subprocess.run(["cc", "-O2", "-pthread", "-o", program, HERE / f"{name}.c"], check=True)
    return program


@contextmanager
def engine(folder: Path, port: int) -> Iterator[Server]:
    url = f"http://127.0.0.1:{port}"
    with serving([build("engine", folder), port], url, folder / "engine.log") as process:
        yield Server(url, process)


class FakeGpu:
    """The tests' stand-in for NVML. A gate finds it through `environment`."""

    def __init__(self, folder: Path) -> None:
        build_fake_nvml(folder)
        self._state = folder / "nvml.state"
        self.environment = [f"LD_LIBRARY_PATH={folder}", f"FAKE_NVML_STATE={self._state}"]
        self.set("")

    def set(self, words: str) -> None:
        replace(self._state, words)


def replace(file: Path, text: str) -> None:
    """No reader ever sees half of it."""
    file.with_suffix(".new").write_text(text)
    file.with_suffix(".new").replace(file)


def allow_open_files() -> int:
    """For this process and its children. Gives the limit."""
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    return most


def family(pid: int) -> list[int]:
    lists = Path(f"/proc/{pid}/task").glob("*/children")
    return [pid, *(int(child) for it in lists for child in it.read_text().split())]


def cpu_s(pid: int) -> float:
    """User and system time of a process and its children."""
    stats = (Path(f"/proc/{it}/stat").read_text().rsplit(")", 1)[1].split() for it in family(pid))
    return sum(int(stat[11]) + int(stat[12]) for stat in stats) / os.sysconf("SC_CLK_TCK")


def memory_mb(pid: int, field: str = "VmRSS") -> float:
    """Of a process and its children. VmHWM gives the peak."""
    texts = (Path(f"/proc/{it}/status").read_text() for it in family(pid))
    return sum(int(text.split(f"{field}:")[1].split()[0]) for text in texts) * 1024 / 1e6
