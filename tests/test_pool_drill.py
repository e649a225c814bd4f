import asyncio

from pool_drill import DRAIN_S, FLOOR_W, drill


def test_six_gates_hold_one_budget_while_everything_fails(wattgate, tmp_path):
    found = asyncio.run(drill(wattgate, tmp_path, measured_s=25))
    peaks = {name: round(max(shares), 3) for name, shares in found.stages.items()}
    assert found.violation_share() <= 0.01, peaks
    assert max(peaks.values()) < 1.1
    assert found.lost == 0
    assert found.served > 1000
    assert found.tokens_against_split >= 1.2
    assert found.cut_met_s <= 10 + DRAIN_S
    assert found.frozen_w < 1.1 * FLOOR_W
