"""Checks the recipes in deploy/ as far as one machine without a GPU allows.

    sudo python deploy/check [--wattgate BINARY] [NAME...]

Each check runs in mount, network and process namespaces of its own, so it uses a recipe's real
paths and ports and leaves nothing behind. A check whose tools are not on PATH is skipped, and the
exit status is then 1. docs/deploy.md lists the tools.
"""

import argparse
import shutil
import subprocess
import sys
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[2] / "bench"))

import recipes
import sandbox

CHECKS = {
    "scripts": (recipes.scripts, "shellcheck"),
    "workflows": (recipes.workflows, "actionlint shellcheck"),
    "manuals": (recipes.manuals, "mandoc zsh fish"),
    "systemd": (recipes.systemd, "systemd-analyze systemd-sysusers"),
    "image": (recipes.image, "dockerfile-utils buildah"),
    "manifests": (recipes.manifests, "etcd kube-apiserver kubectl openssl"),
    "sidecar": (recipes.sidecar, "unshare"),
    "daemonset": (recipes.daemonset, "unshare"),
    "slurm": (recipes.slurm, "slurmctld slurmd sbatch munged"),
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(CHECKS))
    parser.add_argument("--wattgate", type=Path, default="target/release/wattgate")
    parser.add_argument("--inside", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if unknown := set(args.names) - set(CHECKS):
        parser.error(f"no check is named {', '.join(unknown)}")
    if args.inside:
        sandbox.enter(args.wattgate.resolve())
        CHECKS[args.names[0]][0]()
        return 0

    results = {}
    for name in args.names or CHECKS:
        if missing := [tool for tool in CHECKS[name][1].split() if not shutil.which(tool)]:
            results[name] = f"skipped, for want of {', '.join(missing)}"
            continue
        print(f"==> {name}", flush=True)
        again = [sys.executable, sys.argv[0], "--inside", "--wattgate", str(args.wattgate), name]
        status = subprocess.call([*sandbox.UNSHARE, "--net", "--uts", *sandbox.REAPER, *again])
        results[name] = "FAILED" if status else "passed"
    print("\n".join(f"{name}: {result}" for name, result in results.items()))
    return int(set(results.values()) != {"passed"})


sys.exit(main())
