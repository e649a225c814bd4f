"""A pool through the binary, on one real etcd."""

import asyncio
import base64
import datetime
import inspect
import json
import os
import signal
import ssl
import subprocess
import time
import urllib.request

import pytest

from harness.servers import call
from pool_rig.etcd import Cluster
from pool_rig.rig import Rig, until

TREE = """format = 1
[tree]
pue = 1.25
[[tree.level]]
name = "site"
limits = ["2.5kW@15min", "3kW@10s"]
[[tree.level]]
name = "rack"
in = "site"
count = 2
limits = ["1.4kW@2s"]
redundancy = "2N"
other_load = "100W"
[[tree.level]]
name = "node"
in = "rack"
count = 2
gpus = 1
other_load = "50W"
"""


@pytest.fixture(scope="module")
def etcd(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("etcd"), 1) as cluster:
        yield cluster


def with_a_pool(test):
    async def run(etcd, wattgate, tmp_path):
        async with Rig(wattgate, tmp_path, f"{etcd.urls[0]}/{test.__name__}") as rig:
            await test(rig, *[etcd][: len(inspect.signature(test).parameters) - 1])

    def wrapped(etcd, wattgate, tmp_path):
        asyncio.run(run(etcd, wattgate, tmp_path))

    return wrapped


async def refusal(machine):
    machine.launch()
    return await machine.exit_status(), machine.log.read_text()


async def until_status(machine, what, holds):
    async def check():
        return holds(await machine.status())

    await until(what, check)


def alarms(status):
    return [alarm["name"] for alarm in status["alarms"]]


@with_a_pool
async def test_the_planners_tree_is_held_at_every_level(rig):
    assert "fleet set" in (await rig.command("fleet", "status", rig.pool)).stderr
    (rig.folder / "site.toml").write_text(TREE)
    status = await rig.fleet("set", str(rig.folder / "site.toml"))
    assert (status["budget_w"], status["window_s"]) == (2500, 2)
    assert status["units"][0]["budget_w"] == 2500 / 1.25 - 2 * (100 + 2 * 50)

    code, log = await refusal(await rig.member("lost"))
    assert code == 2 and "site/rack-1/node-1" in log
    units = ["rack-1/node-1", "site/rack-1/node-2", "rack-2/node-1"]
    gates = [await rig.member(f"g{n}", f"--fleet-unit={it}") for n, it in enumerate(units)]
    await asyncio.gather(*(gate.start() for gate in gates))
    await rig.until_members(
        "each rack's 500 W is shared out",
        lambda members: [round(it["grant_w"], -1) for it in members.values()] == [250, 250, 500],
    )
    code, log = await refusal(await rig.member("third", "--fleet-unit=rack-1/node-1"))
    assert code == 1 and "190 W does not fit: `site/rack-1` has 120 W" in log

    too_low = await rig.command("fleet", "set", rig.pool, "--budget=1kW")
    assert too_low.returncode == 1 and "570 W" in too_low.stderr
    shown = (await rig.command("fleet", "status", rig.pool)).stdout
    assert "rack-2" in shown and "steward" in shown and "third" not in shown
    await until_status(gates[0], "it shows the tree", lambda it: len(it["fleet"]["members"]) == 3)
    gates[0].signal(signal.SIGTERM)
    assert await gates[0].exit_status() == 0
    assert list(await rig.members()) == ["g1", "g2"]


@with_a_pool
async def test_a_counted_member_restarts_without_etcd_and_a_stranger_does_not(rig, etcd):
    await rig.fleet("set", "--budget=1kW", "--lease=2s")
    known, stranger = [await rig.member(name, ports=etcd.ports) for name in ("known", "stranger")]
    await known.start()
    alive = await rig.command("fleet", "remove", rig.pool, "known")
    assert alive.returncode == 1 and "alive" in alive.stderr
    await known.kill()
    known.cable.is_cut = stranger.cable.is_cut = True
    _, (code, log) = await asyncio.gather(known.start(), refusal(stranger))
    assert code == 2 and "etcd cannot be reached" in log
    status = await known.status()
    assert status["fleet"]["grant_w"] == 190 and "pool_lost" in alarms(status)
    known.cable.is_cut = False
    await until_status(known, "it has a grant again", lambda it: it["fleet"]["grant_w"] > 500)
    await known.kill()
    await rig.until_members("it is silent", lambda it: it["known"]["state"] == "silent")
    assert (await rig.fleet("remove", "known"))["members"] == []


@with_a_pool
async def test_a_load_that_nothing_holds_is_reserved_whole_and_a_name_is_used_once(rig, etcd):
    await rig.fleet("set", "--budget=1.5kW")
    shadow = await rig.member("shadow", "--shadow")
    outliving = await rig.member("outliving", "--unmanaged=500W")
    await asyncio.gather(shadow.start(), outliving.start())
    twin = await rig.member("shadow", ports=etcd.ports)
    twin.name, twin.log = "twin", rig.folder / "twin.log"
    code, log = await refusal(twin)
    assert code == 1 and "another living member" in log
    outliving.signal(signal.SIGTERM)
    assert await outliving.exit_status() == 0
    reserves = {name: it["reserve_w"] for name, it in (await rig.members()).items()}
    assert reserves == {"outliving": 500, "shadow": 700}


@with_a_pool
async def test_an_event_outlasts_its_steward_and_is_reported(rig):
    await rig.fleet("set", "--budget=800W@1s")
    gates = {name: await rig.member(name) for name in "ab"}
    await asyncio.gather(*(gate.start() for gate in gates.values()))
    for gate in gates.values():
        gate.set_demand(24)
    await rig.until_members(
        "both are busy", lambda it: it["a"]["draw_w"] and it["a"]["draw_w"] > 330
    )
    start = datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds")
    (rig.folder / "event.toml").write_text(
        f"format = 1\nramp_in = '25%/s'\nramp_out = '25%/s'\n"
        f"[[event]]\nname = 'peak'\nstart = '{start}'\nduration = '1h'\nbudget = '75%'"
    )
    await rig.fleet("set", f"--schedule={rig.folder / 'event.toml'}")

    async def has_complied():
        events = (await rig.fleet("status"))["events"]
        return events and events[0]["time_to_comply_s"] is not None

    await until("the event is met", has_complied)
    steward = gates.pop((await rig.fleet("status"))["steward"])
    steward.set_demand(0)
    steward.signal(signal.SIGTERM)
    await steward.exit_status()
    (name,) = gates
    await rig.until_members("the other has it all", lambda it: it[name]["grant_w"] > 590)
    status = await rig.fleet("status")
    assert (status["steward"], status["in_force_w"], status["cause"]) == (name, 600, "event")
    assert status["members"][0]["grant_w"] <= 600
    assert [(it["asked_w"], it["provenance"]) for it in status["events"]] == [(600, "measured")]
    analysis = await rig.command("analyze", str(rig.folder / name), "--json")
    events = json.loads(analysis.stdout)["events"]
    assert [(it["event"], it["asked_w"]) for it in events] == [("peak (whole pool)", 600)]
    await rig.fleet("set", "--no-schedule")
    await rig.until_members("the budget is back", lambda it: it[name]["grant_w"] > 690)


@with_a_pool
async def test_a_rack_meter_takes_what_else_it_shows_and_old_history_is_dropped(rig, etcd):
    await rig.fleet("set", "--budget=1kW", "--keep-history=1s")
    meter = "--sensor=cmd:echo 700,scope=rack,interval=500ms"
    await (await rig.member("metered", meter, "--fleet-meter=pool")).start()
    # The member idles at 100 W, so 600 W is someone else's.
    await rig.until_members("400 W is left", lambda it: 390 < it["metered"]["grant_w"] < 410)

    async def is_compacted():
        return etcd.metric("etcd_debugging_mvcc_db_compaction_keys_total") > 0

    await until("etcd is compacted", is_compacted)


@with_a_pool
async def test_the_backstop_sees_a_swing_that_only_the_total_has_and_waves_take_turns(rig):
    await rig.fleet("set", "--budget=1.4kW", "--stagger=3s")
    swing = "--backstop-swing=450W@20s"
    pooled, alone = await rig.member("a", swing, "--backstop-pool"), await rig.member("b", swing)
    await asyncio.gather(pooled.start(), alone.start())
    await until_status(pooled, "it knows the total", lambda it: (it["fleet"]["draw_w"] or 0) > 150)
    await asyncio.sleep(1)
    grown_s = {}

    async def grows(gate):
        gate.set_demand(28)
        while len(gate.engine.running) < 20:
            await asyncio.sleep(0.05)
        grown_s[gate.name] = time.monotonic()

    await asyncio.wait_for(asyncio.gather(grows(pooled), grows(alone)), 60)
    await until_status(pooled, "the total has swung", lambda it: "grid" in alarms(it))
    assert "grid" not in alarms(await alone.status())
    assert abs(grown_s["a"] - grown_s["b"]) > 1.5


@with_a_pool
async def test_a_pool_of_a_later_format_is_left_alone(rig, etcd):
    key = f"wattgate/{rig.pool.rpartition('/')[2]}/settings"
    stored = {"key": key, "value": json.dumps({"format": 2})}
    call(
        f"{etcd.urls[0]}/v3/kv/put",
        {k: base64.b64encode(v.encode()).decode() for k, v in stored.items()},
    )
    done = await rig.command("fleet", "set", rig.pool, "--budget=1kW")
    assert done.returncode == 2 and "format 2" in done.stderr


def test_tls_client_certificates_and_passwords(wattgate, tmp_path):
    def certify(name, *flags):
        command = ["openssl", "req", "-x509", "-nodes", "-newkey", "ec", "-days", "1"]
        command += ["-pkeyopt", "ec_paramgen_curve:prime256v1", "-subj", f"/O={name}", *flags]
        command += ["-keyout", f"{name}.key", "-out", f"{name}.pem"]
        subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)
        return str(tmp_path / f"{name}.pem"), str(tmp_path / f"{name}.key")

    ca, ca_key = certify("ca")
    leaf = ["-CA", ca, "-CAkey", ca_key, "-addext", "basicConstraints=CA:FALSE"]
    server = certify("server", *leaf, "-addext", "subjectAltName=IP:127.0.0.1")
    client = certify("client", *leaf)
    flags = [f"--cert-file={server[0]}", f"--key-file={server[1]}", f"--trusted-ca-file={ca}"]
    with Cluster(tmp_path, 1, [*flags, "--client-cert-auth", "--bcrypt-cost=4"], "https") as etcd:
        context = ssl.create_default_context(cafile=ca)
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        context.load_cert_chain(*client)
        handlers = urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=context)
        prefix = {"key": "d2F0dGdhdGUv", "range_end": "d2F0dGdhdGUw"}  # wattgate/ to wattgate0
        for route, body in [
            ("user/add", {"name": "root", "password": "unused"}),
            ("user/grant", {"user": "root", "role": "root"}),
            ("user/add", {"name": "gate", "password": "hunter2"}),
            ("role/add", {"name": "pools"}),
            ("role/grant", {"name": "pools", "perm": {"permType": "READWRITE", **prefix}}),
            ("user/grant", {"user": "gate", "role": "pools"}),
            ("enable", {}),
        ]:
            url, data = f"{etcd.urls[0]}/v3/auth/{route}", json.dumps(body).encode()
            urllib.request.build_opener(*handlers).open(url, data, 30).close()

        trust, identity = (
            [f"--etcd-ca={ca}"],
            [f"--etcd-cert={client[0]}", f"--etcd-key={client[1]}"],
        )

        def attempt(flags, password=None):
            login = {"WATTGATE_ETCD_USER": "gate", "WATTGATE_ETCD_PASSWORD": password}
            command = [wattgate, "fleet", "set", f"{etcd.urls[0]}/p", "--budget=1kW", *flags]
            environment = os.environ | (login if password else {})
            done = subprocess.run(command, env=environment, capture_output=True, text=True)
            return done.returncode, done.stderr

        for flags, password, words in [
            ([], None, "--etcd-ca"),
            (trust, None, "client certificate"),
            (trust + identity, None, "WATTGATE_ETCD_USER"),
            (trust + identity, "hunter3", "authentication failed"),
        ]:
            code, said = attempt(flags, password)
            assert code == 2 and words in said and "hunter" not in said
        assert attempt(trust + identity, "hunter2") == (0, "")

        async def join():
            (tmp_path / "login").write_text("gate:hunter2\n")
            flags = [*trust, *identity, f"--etcd-credentials={tmp_path / 'login'}"]
            async with Rig(wattgate, tmp_path, f"{etcd.urls[0]}/p") as rig:
                gate = await rig.member("g", *flags)
                await gate.start()
                etcd.kill(0)
                await until_status(gate, "it is at its floor", lambda it: "pool_lost" in alarms(it))
                etcd.start(0)
                await until_status(
                    gate, "it logs in again", lambda it: it["fleet"]["grant_w"] > 500
                )

        asyncio.run(join())
