import asyncio
import importlib.metadata
import importlib.util
import json
import os
import runpy
import signal
import subprocess
import sys
import sysconfig
from pathlib import Path
from types import SimpleNamespace

import numpy
import pytest
from support import wait_until

import wattgate
from harness.servers import REPOSITORY

COMMAND = Path(sysconfig.get_path("scripts"), "wattgate")


def test_the_wheel_is_abi3_typed_and_needs_nothing():
    wheel = importlib.metadata.distribution("wattgate")
    assert "-abi3-" in wheel.read_text("WHEEL")
    assert all("extra ==" in requirement for requirement in wheel.requires)
    assert wheel.version == wattgate.__version__
    package = Path(wattgate.__file__).parent
    assert (package / "py.typed").exists() and REPOSITORY / "python" not in package.parents


def test_the_command_is_in_the_wheel():
    done = subprocess.run(
        [COMMAND, "simulate", "chat-8b", "--duration", "20s", "--json"], capture_output=True
    )
    assert json.loads(done.stdout)["tokens"] > 0
    assert subprocess.run([COMMAND, "analyze", "nothing"], capture_output=True).returncode == 2


def test_the_wheels_watchdog_resumes_a_job_when_the_command_is_killed():
    job = "echo $$ > pid; while :; do :; done"
    flags = ["--budget=1W", "--sensor=cpu", "--watts-per-core=100W", "--out=run"]
    command = subprocess.Popen([COMMAND, "run", *flags, "--", "sh", "-c", job])
    try:
        wait_until(lambda: Path("pid").exists() and Path("pid").read_text().strip())
        pid = int(Path("pid").read_text())

        def is_stopped():
            return Path(f"/proc/{pid}/stat").read_text().split()[2] == "T"

        def is_stopped_under_a_stopped_command():
            command.send_signal(signal.SIGCONT)
            wait_until(is_stopped)
            command.send_signal(signal.SIGSTOP)
            return is_stopped()

        wait_until(is_stopped_under_a_stopped_command)
        command.kill()
        wait_until(lambda: not is_stopped())
        os.kill(pid, signal.SIGKILL)
    finally:
        command.kill()
        command.wait()


@pytest.mark.parametrize(
    ("example", "says"),
    [
        ("any_loop.py", "J (estimated)"),
        ("async_requests.py", "40 replies"),
        ("own_agent.py", "wattgate: "),
        ("grpo.py", "rollout: "),
    ],
)
def test_examples_run(example, says, monkeypatch, capsys):
    monkeypatch.syspath_prepend(REPOSITORY / "examples")
    runpy.run_path(str(REPOSITORY / "examples" / example), run_name="__main__")
    assert says in capsys.readouterr().out


class Executor:
    """Stands in for OpenRLHF's single-turn executor where that is not installed."""

    def __init__(self, remote_rm_url):
        pass

    async def execute(self, prompt, llm_engine, **_):
        (output,) = (await llm_engine.generate()).outputs
        return {"action_ranges": [(2, 2 + len(output.token_ids))]}


def test_the_openrlhf_example_counts_what_it_admits(monkeypatch):
    if not importlib.util.find_spec("openrlhf"):
        double = SimpleNamespace(SingleTurnAgentExecutor=Executor)
        monkeypatch.setitem(sys.modules, "openrlhf.utils.agent", double)
    executor = runpy.run_path(REPOSITORY / "examples/openrlhf_agent.py")["AgentExecutor"]()

    async def generate(*_, **__):
        assert executor.session.status()["in_flight"] == 1
        return SimpleNamespace(outputs=[SimpleNamespace(token_ids=[5, 6, 7], finish_reason="stop")])

    call = executor.execute(
        prompt="hello",
        label="",
        sampling_params=SimpleNamespace(max_tokens=3, logprobs=None),
        max_length=9,
        hf_tokenizer=lambda **_: {"input_ids": numpy.array([[1, 2]])},
        llm_engine=SimpleNamespace(generate=generate),
    )
    with executor.session as session:
        asyncio.run(call)
    assert session.summary["tokens"] == 3
