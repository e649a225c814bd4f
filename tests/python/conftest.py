"""Tests of the installed wheel. `scripts/test` runs them in an environment that has torch."""

import os
import sys

import pytest

from harness.mocks import build_fake_nvml

# TRL would report each trainer to its makers.
os.environ["HF_HUB_OFFLINE"] = "1"
# Where bytecode is turned off, each process would compile transformers again, which takes seconds.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
sys.dont_write_bytecode = False


@pytest.fixture(autouse=True)
def own_folders(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("WATTGATE_STATE_DIR", str(tmp_path / "state"))
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)


@pytest.fixture
def fake_gpus(tmp_path):
    """Gives the environment of a machine whose NVML has these settings, which `nvml.c` lists."""
    build_fake_nvml(tmp_path)
    state = tmp_path / "nvml-state"

    def machine(settings):
        draft = tmp_path / "draft"
        draft.write_text(settings)
        draft.replace(state)
        return {"LD_LIBRARY_PATH": str(tmp_path), "FAKE_NVML_STATE": str(state)}

    return machine
