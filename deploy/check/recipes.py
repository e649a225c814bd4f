"""One check for each recipe. Commands, paths and settings are read from the recipes themselves."""

import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import time
from pathlib import Path
from typing import Any

import yaml
from sandbox import (
    DEPLOY,
    GPU,
    ROOT,
    UNSHARE,
    WORK,
    Client,
    Engine,
    call,
    processes_named,
    run,
    status,
    wait_until,
    write,
)

IMAGE_USER = 10001


def scripts() -> None:
    names = ["deploy/docker/wattgate-entrypoint", "deploy/slurm/job.sbatch"]
    names += ["scripts/package", "scripts/try-install", "bench/from-test"]
    run("shellcheck", *names, cwd=ROOT)


def workflows() -> None:
    run("actionlint", *(ROOT / ".github/workflows").iterdir(), cwd=ROOT)


def manuals() -> None:
    run("wattgate", "man", "--out", "man1")
    run("mandoc", "-T", "lint", "-W", "error", *Path("man1").iterdir())
    for shell in ["zsh", "fish"]:
        run(shell, "-n", write(shell, run("wattgate", "completions", shell)))
    offered = run("fish", "-c", "source fish; complete -C 'wattgate gate --watch'")
    assert "--watch-config" in offered, offered


def as_user(user: object) -> list[str]:
    return ["setpriv", f"--reuid={user}", f"--regid={user}", "--clear-groups", "--no-new-privs"]


def check_helper_serves(user: object, crash: list[str], repair: list[str]) -> None:
    """A cap is set for `user`, and comes back after processes named in `crash` are killed."""
    wait_until("the helper listens", Path("/run/wattgate/cap.sock").exists)
    helper = processes_named("wattgate")
    words = ["wattgate", "cap", "--devices", "0", "--limit", "300W", "--", "sleep", "600"]
    subprocess.Popen([*as_user(user), "env", "WATTGATE_STATE_DIR=/var/tmp/user", *words])
    limit = WORK / "gpus.0.limit_w"
    wait_until("the cap is set", lambda: float(limit.read_text() or 0) == 300)
    kill_together(helper + [pid for name in crash for pid in processes_named(name)])
    if repair:
        run(*repair)
    wait_until("the cap is back", lambda: float(limit.read_text() or 0) > 300)


def kill_together(pids: list[int]) -> None:
    for which in [signal.SIGSTOP, signal.SIGKILL]:
        for pid in pids:
            os.kill(pid, which)


def unit_commands(name: str, key: str) -> list[list[str]]:
    """Each command of that key, with the unit's user and environment."""
    text = (DEPLOY / "systemd" / name).read_text()
    values = {it: re.findall(f"^{it}=(.*)", text, re.M) for it in [key, "User", "Environment"]}
    start = [word for user in values["User"] for word in as_user(user)]
    start += ["env", *shlex.split(" ".join(values["Environment"]))]
    return [start + shlex.split(command) for command in values[key]]


def systemd() -> None:
    gate, helper = "wattgate.service", "wattgate-cap-helper.service"
    units = [DEPLOY / "systemd" / name for name in [gate, helper]]
    assert not run("systemd-analyze", "verify", "--man=no", *units, stderr=subprocess.STDOUT)
    run("systemd-sysusers", DEPLOY / "systemd/wattgate.sysusers")
    run("install", "-d", "-o", "wattgate", "/var/lib/wattgate-gate")
    run("install", "-D", "-m", "644", "-t", "/etc/wattgate", *DEPLOY.glob("systemd/*.toml"))
    engine, config = Engine(), Path("/etc/wattgate/wattgate.toml")

    def start() -> subprocess.Popen[bytes]:
        started = subprocess.Popen(unit_commands(gate, "ExecStart")[0])
        wait_until("the gate answers", lambda: call(8100, "/health"))
        return started

    main, client = start(), Client(300)
    config.write_text(config.read_text().replace("1200W@30s", "1100W@2s"))
    for command in unit_commands(gate, "ExecReload"):
        run(*[word.replace("$MAINPID", str(main.pid)) for word in command])
    wait_until("the reload has acted", lambda: status()["budgets"][0]["watts"] == 1100)
    for pid in [main.pid, *processes_named("wg-watchdog")]:
        os.kill(pid, signal.SIGTERM)
    client.check_whole()
    assert main.wait() == 0

    main = start()
    engine.hold_a_pause()
    kill_together([main.pid, *processes_named("wg-watchdog")])
    main.wait()
    time.sleep(0.5)
    engine.loses_resumes = False
    assert engine.is_paused
    run(*unit_commands(gate, "ExecStopPost")[0])
    wait_until("ExecStopPost has resumed it", lambda: not engine.is_paused)

    subprocess.Popen(unit_commands(helper, "ExecStart")[0])
    check_helper_serves("wattgate", ["wg-watchdog"], unit_commands(helper, "ExecStopPost")[0])


def image() -> None:
    """Builds the last stage, on a base made of this machine's programs. Nothing is pulled."""
    dockerfile = DEPLOY / "docker/Dockerfile"
    assert not run("dockerfile-utils", "lint", dockerfile).strip()
    names = ["sh", "bash", "env", "grep", "install", "sleep"]
    programs = [str(shutil.which(name, path="/bin")) for name in names]
    libraries = re.findall(r"(/\S+) \(0x", run("ldd", *programs, "/usr/local/bin/wattgate"))
    for path in {*programs, *libraries}:
        run("install", "-D", path, f"base{path}")
    run("install", "-D", "/usr/local/bin/wattgate", "build/src/target/release/wattgate")
    write("build/etc/ssl/certs/ca-certificates.crt", "")
    for path in ["deploy/docker/wattgate-entrypoint", "LICENSE-APACHE", "LICENSE-MIT"]:
        run("install", "-D", "-m", "644", ROOT / path, f"context/{path}")
    os.environ.update(BUILDAH_ISOLATION="chroot", TMPDIR=str(WORK))
    buildah = ["buildah", "--storage-driver", "vfs"]
    base = run(*buildah, "from", "scratch").strip()
    run(*buildah, "copy", base, "base", "/")
    run(*buildah, "config", "--env", "PATH=/usr/local/bin:/bin", base)
    run(*buildah, "commit", "--quiet", base, re.findall(r"FROM (\S+)", dockerfile.read_text())[-1])
    flags = ["--pull-never", "--build-context", "build=build", "--tag", "wattgate"]
    run(*buildah, "build", *flags, "--file", dockerfile, "context")
    container = run(*buildah, "from", "--pull-never", "wattgate").strip()
    words = [
        "run",
        "--budget",
        "1kW",
        "--sensor",
        "cpu",
        "--out",
        "run",
        "--json",
        "--",
        "sleep",
        "1",
    ]
    result = json.loads(run(*buildah, "run", container, "wattgate-entrypoint", *words))
    assert result["run"]["exit_status"] == 0


def manifests() -> None:
    quiet: dict[str, Any] = {"stdout": (log := (WORK / "log").open("w")), "stderr": log}
    subprocess.Popen(["etcd"], **quiet)
    run("openssl", "genrsa", "-out", "key.pem", "2048")
    flags = f"""--etcd-servers=http://127.0.0.1:2379 --cert-dir=certs --bind-address=127.0.0.1
        --advertise-address=127.0.0.1 --endpoint-reconciler-type=none --allow-privileged
        --service-account-issuer=https://localhost --service-account-key-file=key.pem
        --service-account-signing-key-file=key.pem --service-cluster-ip-range=10.0.0.0/24
        --token-auth-file={write("tokens.csv", "check,check,1,system:masters")}"""
    subprocess.Popen(["kube-apiserver", *flags.split()], **quiet)
    kubectl = ["kubectl", "--server=https://127.0.0.1:6443", "--token=check", "--cache-dir=cache"]
    kubectl += ["--kubeconfig=/dev/null", "--certificate-authority=certs/apiserver.crt"]

    def is_ready() -> bool:
        time.sleep(1)
        return subprocess.call([*kubectl, "get", "namespace", "default"], **quiet) == 0

    wait_until("the API server answers", is_ready)
    strictly = ["--validate=strict", "--warnings-as-errors"]
    print(run(*kubectl, "apply", *strictly, "--filename", DEPLOY / "kubernetes"))


def containers_of(name: str) -> dict[str, Any]:
    """Lays out a manifest's files and folders, and gives its containers by name."""
    config, workload, *_ = yaml.safe_load_all((DEPLOY / "kubernetes" / name).read_text())
    for file, text in config["data"].items():
        write(f"/etc/wattgate/{file}", text)
    run("install", "-d", "-o", IMAGE_USER, "/var/lib/wattgate-gate")
    return {it["name"]: it for it in workload["spec"]["template"]["spec"]["containers"]}


def start_container(container: Any) -> tuple[subprocess.Popen[bytes], int]:
    """In a process namespace, which ends with its first process. Also gives that one's id."""
    user = container["securityContext"].get("runAsUser", IMAGE_USER)
    variables = ["WATTGATE_STATE_DIR=/var/lib/wattgate-gate"]
    variables += [f"{it['name']}={it['value']}" for it in container["env"]]
    words = container.get("command", ["wattgate-entrypoint"]) + container.get("args", [])
    outer = subprocess.Popen([*UNSHARE, *as_user(user), "env", *variables, *words])
    children = Path(f"/proc/{outer.pid}/task/{outer.pid}/children")
    wait_until(f"{container['name']} has started", children.read_text)
    return outer, int(children.read_text())


def sidecar() -> None:
    containers, engine = containers_of("sidecar.yaml"), Engine()
    hooks, gate = containers["engine"]["lifecycle"], containers["wattgate"]
    write("/run/secrets/wattgate/admin-token", "token-of-the-check")
    Path("/run/pod").mkdir()
    run(*hooks["postStart"]["exec"]["command"])
    ports = {port["name"]: port["containerPort"] for port in gate["ports"]}

    def start() -> tuple[subprocess.Popen[bytes], int]:
        started = start_container(gate)
        probes = [gate[f"{it}Probe"]["httpGet"] for it in ["startup", "readiness", "liveness"]]
        wait_until("probes pass", lambda: [call(ports[it["port"]], it["path"]) for it in probes])
        return started

    outer, first = start()
    assert [device["id"] for device in status()["devices"]] == [GPU]
    config = Path("/etc/wattgate/wattgate.toml")
    config.write_text(config.read_text().replace("560W@30s", "500W@2s"))
    wait_until("the new ConfigMap has acted", lambda: status()["budgets"][0]["watts"] == 500)
    client, engine_waits = Client(300), subprocess.Popen(hooks["preStop"]["exec"]["command"])
    os.kill(first, signal.SIGTERM)
    wait_until("the gate drains", lambda: status()["draining"])
    assert engine_waits.poll() is None
    client.check_whole()
    assert (outer.wait(), engine_waits.wait(30)) == (0, 0)

    outer, _ = start()
    engine.hold_a_pause()
    kill_together(processes_named("wattgate"))
    time.sleep(1)
    engine.loses_resumes = False
    assert outer.wait() == 128 + signal.SIGKILL and not engine.is_paused


def daemonset() -> None:
    containers = containers_of("daemonset.yaml")
    outer, first = start_container(containers["record"])
    records = Path("/var/lib/wattgate-records")
    wait_until("it records", lambda: any(it.stat().st_size for it in records.glob("samples-*")))
    os.kill(first, signal.SIGTERM)
    outer.wait()
    assert (records / "report.html").exists()
    start_container(containers["cap-helper"])
    check_helper_serves(IMAGE_USER, [], [])


def slurm() -> None:
    run("hostname", "localhost")
    # Slurm resolves no name on a machine whose only address is 127.0.0.1.
    run("ip", "address", "add", "127.0.0.2/8", "dev", "lo")
    Path("slurmd").mkdir()
    run("install", "-d", "-o", "munge", "/run/munge", "/var/lib/munge")
    subprocess.Popen([*as_user("munge"), "munged", "--foreground"], stderr=subprocess.DEVNULL)
    wait_until("munge listens", Path("/run/munge/munge.socket.2").exists)
    settings = f"""ClusterName=check SlurmctldHost=localhost SlurmUser=root MpiDefault=none
        StateSaveLocation={WORK}/slurmctld SlurmdSpoolDir={WORK}/slurmd TaskPlugin=task/none
        ProctrackType=proctrack/linuxproc SlurmdParameters=config_overrides"""
    nodes = ["NodeName=localhost CPUs=2", "PartitionName=all Nodes=ALL Default=YES", ""]
    os.environ["SLURM_CONF"] = str(write(WORK / "slurm.conf", "\n".join(settings.split() + nodes)))
    for daemon in ["slurmctld", "slurmd"]:
        subprocess.Popen([daemon, "-D"], stderr=subprocess.DEVNULL)

    def is_idle() -> bool:
        time.sleep(1)
        return "idle" in subprocess.getoutput("sinfo")

    wait_until("the node is idle", is_idle)
    submit = ["env", "BUDGET=500W@2s", "sbatch", "--parsable"]
    recipe = str(DEPLOY / "slurm/job.sbatch")

    job = [*submit, "--wait", recipe, "sh", "-c", "sleep 4; exit 7"]
    assert subprocess.call(job, timeout=120) == 7
    assert json.loads(run("wattgate", "analyze", "wattgate-1", "--json"))["run"]["paused_s"] > 0

    script = "trap 'touch saved; exit' TERM; touch began; while :; do sleep 0.1; done"
    number = run(*submit, recipe, "sh", "-c", script).strip()
    wait_until("the second job runs", Path("began").exists)
    run("scancel", number)
    wait_until("scancel has reached it", Path("saved").exists)
    wait_until("its report is written", Path(f"wattgate-{number}/report.html").exists)
