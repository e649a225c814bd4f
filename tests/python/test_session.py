import asyncio
import ctypes
import json
import multiprocessing
import os
import subprocess
import sys
import threading
import time
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pandas
import pytest
from support import CPU, assert_paced, changes, rows, spin, tight, wait_until

import wattgate
from wattgate._ranks import lend, own_machines


def test_a_loop_is_held_and_its_phases_and_tokens_are_in_the_report():
    with wattgate.Session(tight(2), out="run", **CPU) as session, session.paced():
        for _ in range(3):
            with session.phase("rollout"):
                spin(0.15)
            session.report(tokens=100, quality=0.5)
            with session.phase("update"):
                spin(0.25)
    analysis = wattgate.analyze("run", trace=True)
    assert_paced(analysis)
    assert analysis["tokens"] == session.summary["tokens"] == 300
    phases = pandas.DataFrame(analysis["phases"]).set_index("name")
    assert list(phases.loc[["rollout", "update"], "stretches"]) == [3, 3]
    assert pandas.DataFrame(analysis["trace"])["power_w"].mean() < 4.5
    assert "rollout" in (session.dir / "report.html").read_text()


def test_another_thread_pauses_where_it_asks_to():
    def work():
        for _ in range(200):
            session.pace()
            spin(0.005)

    with wattgate.Session(tight(2), out="run", **CPU) as session, ThreadPoolExecutor() as pool:
        pool.submit(work).result()
    assert_paced(wattgate.analyze("run"))


def test_work_that_cannot_be_paused_names_the_shortest_window():
    session = wattgate.Session("1W@500ms", sensor="cpu", watts_per_core="100W")
    with session, session.paced():
        wait_until(lambda: sum(range(15_000_000)) and "shortest_window_s" in session.status())
        (alarm,) = [it for it in session.status()["alarms"] if it["name"] == "window_too_short"]
        assert session.status()["shortest_window_s"] > 1
        assert "the shortest window that can be held" in alarm["message"]


def test_sampling_goes_on_while_the_gil_is_held():
    with wattgate.Session(out="run", **CPU) as session:
        before_s = session.status()["uptime_s"]
        ctypes.PyDLL(None).sleep(1)
    assert sum(before_s + 0.2 < row["t_s"] < before_s + 1 for row in rows("run", "samples")) >= 3
    assert session.summary["tokens"] is None


def _use_a_copy(session):
    with session.phase("child"), session.limiter(), session.paced():
        session.report(tokens=1000)
    session.close()
    sys.exit(7)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_is_never_held_and_leaves_the_run_alone():
    with wattgate.Session("1W", out="run", max_concurrency=1, **CPU) as session:
        with session.paced(), session.limiter():
            wait_until(lambda: spin(0.02) or session.knobs.duty < 1)
            child = multiprocessing.get_context("fork").Process(target=_use_a_copy, args=[session])
            child.start()
            child.join()
        session.report(tokens=1)
    assert child.exitcode == 7
    assert [it["tokens"] for it in rows("run", "events") if it["event"] == "end"] == [1]


def test_a_session_that_is_never_closed_still_ends_its_record():
    script = "import os, wattgate; s = wattgate.Session('9W', out='run'); os.fork() and os.wait()"
    subprocess.run([sys.executable, "-W", "ignore", "-c", script], check=True, timeout=60)
    assert [it["event"] for it in rows("run", "events")].count("end") == 1


def test_a_block_has_the_energy_that_it_drew():
    with wattgate.Session(**CPU) as session:
        time.sleep(0.3)
        with session.measure() as energy:
            began_s = time.process_time()
            time.sleep(0.2)
            spin(0.4)
            time.sleep(0.2)
            drawn_j = 10 * (time.process_time() - began_s)
        spin(0.3)
    assert energy.energy_j == pytest.approx(drawn_j, rel=0.2)
    assert energy.covered_s == pytest.approx(energy.duration_s, abs=0.05)
    assert energy.provenance == "estimated"


def test_the_admin_routes_are_the_gates():
    with wattgate.Session("50W@2s", admin="127.0.0.1:0", **CPU) as session:
        session.set_phase("rollout")
        session.report(tokens=12)

        def get(route):
            return urllib.request.urlopen(session.admin_url + route, timeout=30).read().decode()

        wait_until(lambda: json.loads(get("/status")).get("phase") == "rollout")
        keys = {"power_w", "in_flight", "queued", "limit", "duty", "state"}
        assert keys <= json.loads(get("/status")).keys()
        assert "wattgate_generated_tokens_total" in get("/metrics")
        assert get("/healthz") == "ok\n" and "<title>wattgate" in get("/")


def test_a_schedule_lowers_a_budget_that_an_operator_sets_with_the_token():
    token = "a-token-that-is-long-enough-for-anyone"
    Path("token").write_text(token)
    halves = [("00:00", "12:00"), ("12:00", "00:00")]
    periods = (f"[[period]]\nfrom = '{a}'\nto = '{b}'\nbudget = '50%'\n" for a, b in halves)
    Path("day.toml").write_text("format = 1\ntimezone = 'UTC'\n" + "".join(periods))
    options = {"schedule": Path("day.toml"), "admin": "127.0.0.1:0", "admin_token_file": "token"}
    with wattgate.Session("100W@2s", **options, **CPU) as session:
        wait_until(lambda: session.status()["budgets"][0]["watts"] == 50)
        steer = urllib.request.Request(f"{session.admin_url}/steer", b'{"budget": "60W@2s"}')
        with pytest.raises(urllib.error.HTTPError, match="401"):
            urllib.request.urlopen(steer, timeout=30)
        steer.add_header("Authorization", f"Bearer {token}")
        urllib.request.urlopen(steer, timeout=30).close()
        wait_until(lambda: session.status()["budgets"][0]["watts"] == 30)


def test_a_session_is_steered_by_command_with_a_token_of_its_own_on_loopback_only(tmp_path):
    with pytest.raises(wattgate.Error, match="admin_token_file="):
        wattgate.Session("50W@2s", admin="0.0.0.0:0", **CPU)
    with wattgate.Session("50W@2s", admin="127.0.0.1:0", out=tmp_path, **CPU) as session:
        steer = ["steer", "--admin", session.admin_url, "--budget", "40W", "--by", "alice"]
        subprocess.run([sys.executable, "-m", "wattgate", *steer], check=True)
        assert session.status()["budgets"][0]["watts"] == 40
    assert "alice" in (session.dir / "events-000001.jsonl").read_text()


def test_the_limiter_keeps_threads_to_the_limit():
    running, most = [], []

    def request(_):
        with limiter:
            running.append(1)
            most.append(len(running))
            time.sleep(0.02)
            running.pop()

    with wattgate.Session("900W", policy="static:3", **CPU) as session:
        wait_until(lambda: session.knobs.limit == 3)
        limiter = session.limiter()
        with ThreadPoolExecutor(12) as pool:
            list(pool.map(request, range(36)))
        assert max(most) == 3 and session.status()["in_flight"] == 0


def test_cancelled_tasks_leak_no_slot():
    async def request(session, seconds):
        async with session.limiter():
            await asyncio.sleep(seconds)

    async def main(session):
        tasks = [asyncio.create_task(request(session, 600)) for _ in range(20)]
        await asyncio.sleep(0.05)
        assert (session.status()["in_flight"], session.status()["queued"]) == (1, 19)
        for task in tasks:
            task.cancel()
        await asyncio.wait_for(asyncio.gather(request(session, 0), request(session, 0)), 60)

    with wattgate.Session("900W", max_concurrency=1, **CPU) as session:
        asyncio.run(main(session))
        assert (session.status()["in_flight"], session.status()["queued"]) == (0, 0)


def test_closing_frees_those_who_wait():
    with wattgate.Session("900W", max_concurrency=1, **CPU) as session:
        session.limiter().acquire()
        waiter = threading.Thread(target=session.limiter().acquire, daemon=True)
        waiter.start()
        wait_until(lambda: session.status()["queued"] == 1)
    waiter.join(60)
    assert not waiter.is_alive()


def test_a_budget_can_move():
    with wattgate.Session("50W@2s", out="run", **CPU) as session:
        session.set_budget("40W")
        wait_until(lambda: session.status()["budgets"][0]["watts"] == 40)
        with pytest.raises(wattgate.Error, match="no budget at that index"):
            session.set_budget("40W", 1)
        session.set_budget("30W@5s")
        wait_until(lambda: session.status()["budgets"][0]["window_s"] == 5)
    moves = [(it["watts"], it["window_s"]) for name, it in changes("run") if name == "budget"]
    assert moves == [(40, 2), (30, 5)]


@pytest.mark.parametrize(
    ("options", "says"),
    [
        ({"budget": 1200}, "budget="),
        ({"budget": "5W@1ms"}, "window"),
        ({"budget": "5W", "max_violation": "1%"}, "max_violations="),
        ({"budget": "5W", "policy": "best"}, "policy="),
        ({"budget": "5W", "temperature": (1.0, 0.5, 2.0)}, "least, usual, most"),
        ({"budget": "5W", "top_k": ("10", "20", "40")}, "top_k= takes"),
        ({"out": "/proc/run"}, "/proc/run"),
    ],
)
def test_bad_keywords_are_refused_by_name(options, says):
    with pytest.raises(wattgate.Error, match=says):
        wattgate.Session(**CPU, **options)


def test_a_state_of_another_version_is_refused():
    with wattgate.Session("5W", **CPU) as session, pytest.raises(wattgate.Error, match="upgrade"):
        session.load_state_dict({**session.state_dict(), "version": 2})


def test_analyze_says_what_is_wrong():
    with pytest.raises(wattgate.Error, match=r"missing\.csv"):
        wattgate.analyze("missing.csv")


def test_analyze_gives_the_result_of_a_check_that_fails(tmp_path):
    log = tmp_path / "log.csv"
    log.write_text("time_s,power_w\n" + "".join(f"{second},400\n" for second in range(60)))
    result = wattgate.analyze(log, budget="300W@5s", fail_violations="1%", from_="20s")
    assert (result["verdict"], result["duration_s"]) == ("fail", 39)


def test_a_sensor_that_hangs_stops_neither_the_job_nor_its_end(fake_gpus):
    script = """if True:
        import os, pathlib, time, wattgate
        with wattgate.Session("100W", sensor="nvml") as session, session.paced():
            pathlib.Path(os.environ["FAKE_NVML_STATE"]).write_text("instant=hang usage=hang")
            while session.status()["state"] != "stale":
                time.sleep(0.01)
            assert session.power_w is None
    """
    env = {**os.environ, **fake_gpus("watts=300")}
    subprocess.run([sys.executable, "-c", script], env=env, check=True, timeout=120)


@pytest.mark.parametrize("ending", ["session.close()", "os.kill(os.getpid(), 9)"])
def test_a_phases_cap_is_set_and_put_back_though_a_forked_worker_lives_on(fake_gpus, ending):
    script = f"""if True:
        import os, sys, time, wattgate
        session = wattgate.Session("600W", sensor="nvml", cap=True, phase_cap={{"update": "300W"}})
        if os.fork() == 0:
            sys.exit(os.read(0, 1) == b"")
        session.set_phase("update")
        while "0 limit_w 300" not in open(os.environ["FAKE_NVML_STATE"] + ".log").read():
            time.sleep(0.01)
        {ending}
    """
    env = {**os.environ, **fake_gpus("watts=250 limit_w=650")}
    writes = Path(env["FAKE_NVML_STATE"] + ".log")
    writes.touch()
    with subprocess.Popen([sys.executable, "-c", script], env=env, stdin=subprocess.PIPE) as job:
        job.wait(120)
        assert "0 limit_w 300" in writes.read_text()
        wait_until(lambda: writes.read_text().endswith("0 limit_w 650\n"), 20)


def test_each_device_is_counted_once_and_none_is_missed():
    def place(machine, *ids):
        devices = [{"id": name, "name": name, "scope": "board"} for name in ids]
        return {"machine": machine, "network": machine, "devices": devices}

    places = [place("a", "GPU-1", "card0"), place("a", "GPU-1", "card0"), place("b", "card0")]
    assert lend(places) == [["GPU-1", "card0"], [None, None], ["rank2/card0"]]
    sensors = ["--sensor=redfish:https://pdu", "--sensor=dcgm:http://localhost:9400", "--out=a"]
    assert own_machines(sensors) == sensors[1:] and own_machines(sensors[:1]) is None
