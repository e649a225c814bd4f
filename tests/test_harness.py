"""The independent judge must be able to say no."""

import pytest

from harness.meter import Trace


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
