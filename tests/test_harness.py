"""The independent meter reads true, and its judge can say no."""

import ctypes
import time

import pytest

from harness.meter import Trace
from harness.mocks import build_fake_nvml
from harness.nvml import Gpu, gpu_meter


def trace_of(*spans):
    trace = Trace([0.0], [0.0])
    for seconds, watts in spans:
        trace.add(trace.times_s[-1] + seconds, trace.energies_j[-1] + seconds * watts)
    return trace


def test_a_ripple_that_averages_under_the_budget_holds():
    verdict = trace_of(*[(0.06, 100), (0.04, 0)] * 200).judge(61, 1, 0, 20)
    assert verdict.holds and verdict.peak_w == pytest.approx(60)


@pytest.mark.parametrize(
    "spans",
    [
        pytest.param([(20, 90), (2, 105), (20, 90)], id="too often"),
        pytest.param([(300, 90), (5, 105), (300, 90)], id="too long"),
        pytest.param([(300, 90), (1, 120), (300, 90)], id="too high"),
    ],
)
def test_each_way_of_breaking_a_budget_is_caught(spans):
    trace = trace_of(*spans)
    assert not trace.judge(100, 1, 0, trace.times_s[-1]).holds


@pytest.mark.parametrize(
    ("settings", "readings"),
    [
        ("watts=300", ["energy counter", "instantaneous power"]),
        ("watts=300 energy=3 instant=3", ["averaged power"]),
    ],
)
def test_the_gpu_meter_reads_what_a_fake_nvml_offers(settings, readings, tmp_path, monkeypatch):
    (tmp_path / "state").write_text(settings)
    monkeypatch.setenv("FAKE_NVML_STATE", str(tmp_path / "state"))
    fake = ctypes.CDLL(str(build_fake_nvml(tmp_path)))
    monkeypatch.setattr(ctypes, "CDLL", {"libnvidia-ml.so.1": fake}.get)
    with gpu_meter(Gpu("GPU-0000-fake")) as traces:
        time.sleep(2)
    assert list(traces) == readings
    for trace in traces.values():
        assert trace.mean_w(trace.times_s[1], trace.times_s[-1]) == pytest.approx(300, rel=0.1)
