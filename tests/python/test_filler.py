"""The filler, on the CPU. Its decisions are tested on a made-up device, in made-up time."""

import json
import os
import random
import signal
import subprocess
import sys
import threading
import time

import pytest

import wattgate
from wattgate.filler import Filler
from wattgate.filler._governor import Governor

IDLE_W, WORK_W, STEP_S = 80.0, 600.0, 0.2
FILLER = [sys.executable, "-m", "wattgate.filler"]


class Device:
    def __init__(self, governor):
        self.governor, self.now_s = governor, 0.0
        self.noise = random.Random(1)

    def run(self, duration_s, job_w=0.0, granted=1.0):
        """The total at each step."""
        totals_w = []
        for _ in range(round(duration_s / STEP_S)):
            share = granted * self.governor.duty
            totals_w.append(IDLE_W + job_w + WORK_W * share)
            self.now_s += STEP_S
            self.governor.step(self.now_s, totals_w[-1] + self.noise.uniform(-2, 2), share)
        return totals_w


def risen(stop_delay_s=float("inf")):
    device = Device(Governor(480.0, 20.0, stop_delay_s, is_alone=True))
    totals_w = device.run(22)
    device.governor.end_learning()
    return device, totals_w


def steepest_w_per_s(totals_w):
    return max(abs(b - a) for a, b in zip(totals_w, totals_w[10:], strict=False)) / (10 * STEP_S)


def test_it_ramps_up_before_the_job_and_down_after_it():
    device, up_w = risen()
    assert up_w[-1] == pytest.approx(480, rel=0.02)
    device.governor.is_ending = True
    down_w = device.run(22)
    assert (down_w[-1], device.governor.has_fallen) == (IDLE_W, True)
    assert 18 < steepest_w_per_s(up_w) < 24
    assert 18 < steepest_w_per_s(down_w) < 24
    burned_j = sum(watts - IDLE_W for watts in up_w + down_w) * STEP_S
    assert device.governor.burned_j == pytest.approx(burned_j, rel=0.03)


def test_it_yields_at_the_first_reading_and_fills_what_the_job_leaves():
    device, _ = risen()
    assert device.run(2, job_w=550)[1:] == [IDLE_W + 550] * 9
    assert device.run(2, job_w=200)[4:] == pytest.approx([480] * 6, rel=0.02)
    assert device.run(2)[4:] == pytest.approx([480] * 6, rel=0.02)


def test_it_lets_go_of_a_job_that_stays_idle_and_takes_it_up_again():
    device, _ = risen(stop_delay_s=30)
    device.run(5, job_w=550)
    totals_w = device.run(60)
    assert (totals_w[140], totals_w[-1]) == (pytest.approx(480, rel=0.02), IDLE_W)
    device.run(2, job_w=550)
    assert device.run(2)[-1] == pytest.approx(480, rel=0.02)


def test_it_joins_a_job_that_is_already_running():
    device = Device(Governor(480.0, 20.0, float("inf"), is_alone=False))
    assert device.run(3, job_w=550) == [IDLE_W + 550] * 15
    assert device.run(4)[-5:] == pytest.approx([480] * 5, rel=0.02)
    device.governor.is_ending = True
    assert device.run(25)[-1] == IDLE_W
    assert device.governor.has_fallen


def test_it_asks_for_more_when_the_work_gets_less_time_than_it_asked_for():
    device, _ = risen()
    assert device.run(3, granted=0.8)[-1] == pytest.approx(480, rel=0.02)


def test_an_uneven_share_of_the_device_is_met_with_headroom():
    device, _ = risen()
    totals_w = [device.run(STEP_S, granted=device.noise.gauss(1, 0.1))[0] for _ in range(400)]
    assert sum(watts >= 0.95 * 480 for watts in totals_w) > 0.93 * len(totals_w)
    assert sum(totals_w) / len(totals_w) < 1.2 * 480
    assert device.run(10)[-1] == pytest.approx(480, rel=0.02)


def test_it_never_fills_blind():
    device, _ = risen()
    device.governor.step(device.now_s + STEP_S, None, device.governor.duty)
    assert device.governor.duty == 0


class Useful:
    """Work of one's own, and a meter that counts 100 W for the time spent in it."""

    def __init__(self):
        self.calls, self.worked_s, self.is_running, self.error = 0, 0.0, False, None
        self.last = (time.monotonic(), 0.0)

    def __call__(self):
        if self.error:
            raise self.error
        started_s, self.is_running = time.monotonic(), True
        time.sleep(0.002)
        self.worked_s += time.monotonic() - started_s
        self.calls, self.is_running = self.calls + 1, False

    def watts(self):
        (then_s, earlier_s), self.last = self.last, (time.monotonic(), self.worked_s)
        return 20 + 100 * (self.last[1] - earlier_s) / (self.last[0] - then_s)


def wait_until(is_so):
    deadline_s = time.monotonic() + 60
    while not is_so():
        assert time.monotonic() < deadline_s
        time.sleep(0.01)


def test_own_work_holds_the_floor_stands_aside_and_is_accounted_for():
    work = Useful()
    with Filler("60W", ramp="100W/s", work=work, meter=work.watts) as filler:
        for _ in range(5):
            seen = work.calls
            wait_until(lambda seen=seen: work.calls > seen + 3)
            with filler.busy():
                calls = work.calls
                assert not work.is_running
                time.sleep(0.03)
                assert work.calls == calls
        with filler.idle():
            wait_until(lambda: work.calls > calls + 50)
    report = filler.report
    assert (report.calls, report.problem) == (work.calls, None)
    assert report.burned_j == pytest.approx(100 * work.worked_s, rel=0.35)
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("wattgate-f")]


def test_work_that_fails_is_reported_and_the_job_goes_on():
    work = Useful()
    with Filler("60W", work=work, meter=work.watts) as filler:
        work.error = MemoryError("no room")
        wait_until(lambda: filler.report.problem)
        with filler.busy():
            pass
    assert "MemoryError: no room" in str(filler.report)


def test_bad_settings_are_refused_before_the_job_starts():
    for floor, ramp, cause in [("450", None, "450W"), ("1W", "5W", "20W/s"), ("0W", None, "450W")]:
        with pytest.raises(wattgate.Error, match=cause):
            Filler(floor, ramp=ramp, work=print)
    with pytest.raises(wattgate.Error, match="ZeroDivisionError"):
        Filler("1W", work=print, meter=lambda: 1 / 0).start()


def test_matrix_work_burns_cpu_time_and_leaves_the_random_numbers_alone():
    import torch

    state = torch.get_rng_state()
    with Filler("2W", device="cpu", watts_per_core="10W") as filler:
        wait_until(lambda: filler.report.calls > 50)
    assert filler.report.burned_j > 0
    assert (filler.report.meter, filler.report.problem) == ("estimated", None)
    assert torch.equal(state, torch.get_rng_state())


def test_beside_a_command_it_passes_the_status_on_and_keeps_its_low_priority_to_itself():
    job = 'echo "$(nice) ${CUDA_MPS_CLIENT_PRIORITY:-unset}" > seen; exit 7'
    flags = ["--floor", "1W", "--ramp", "5W/s", "--json", "--", "sh", "-c", job]
    done = subprocess.run(FILLER + flags, capture_output=True, text=True, timeout=120)
    assert done.returncode == 7, done.stderr
    assert [one["device"] for one in json.loads(done.stdout)["devices"]] == ["cpu"]
    with open("seen") as seen:
        assert seen.read().split() == [str(os.nice(0)), "unset"]


def test_alone_it_fills_until_a_signal_and_then_reports():
    flags = ["--floor", "3W", "--json"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(FILLER + flags, **pipes) as filler:
        try:
            assert "holding 3W on cpu" in filler.stderr.readline()
            time.sleep(1.5)
        finally:
            filler.send_signal(signal.SIGTERM)
        assert json.loads(filler.stdout.read())["burned_j"] > 0
    assert filler.returncode == 0
