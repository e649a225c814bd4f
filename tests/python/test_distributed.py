import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from support import assert_held

import wattgate


def test_two_ranks_under_torchrun_are_one_job(fake_gpus):
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    on_loopback = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    subprocess.run(
        [*torchrun, *on_loopback, Path(__file__).with_name("two_ranks.py")],
        env={**os.environ, **fake_gpus("gpus=4 watts=100"), "GLOO_SOCKET_IFNAME": "lo"},
        check=True,
        timeout=600,
    )
    first, second = (json.loads(Path(f"rank{rank}.json").read_text()) for rank in (0, 1))

    analysis = wattgate.analyze("paced")
    assert_held(analysis)
    assert [device["id"] for device in analysis["devices"]] == ["cpu", "rank1/cpu"]
    assert {"rollout", "update"} <= {phase["name"] for phase in analysis["phases"]}
    assert analysis["tokens"] == first["paced"]["tokens"]
    assert first["paced"]["is_identical"] and first["paced"] == second["paced"]

    assert first["split"] == second["split"] and first["split"]["is_identical"]
    assert max(first["split"]["sizes"]) == 5
    assert first["knobs"] and second["knobs"]

    assert len(wattgate.analyze("gpus")["devices"]) == 3
    assert [first["gpus"], second["gpus"]] == pytest.approx([300, 300], rel=0.1)
    assert first["refusal"] == second["refusal"] and "on rank 1" in first["refusal"]
