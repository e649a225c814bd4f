"""Runs the TRL adapter's tests on the last patch of each release of TRL that `attach` accepts.

Each is installed by pip, apart from the environment, and runs with the environment's transformers.
"""

import argparse
import multiprocessing
import os
import subprocess
import sys
from pathlib import Path

os.environ["HF_HUB_OFFLINE"] = "1"

ROOT = Path(__file__).parents[2]
# 1.15.0 cannot train without Triton, so not on a CPU.
VERSIONS = (
    "0.29.1 1.0.0 1.1.0 1.2.0 1.3.0 1.4.0 1.5.1 1.6.0 1.7.1 1.8.0 1.9.2 1.10.0 1.11.0 1.12.0 "
    "1.13.0 1.14.2 1.16.0 1.17.1 1.20.0"
)
TESTS = "splitting or moved_knobs or larger_groups or workers or colocated"
# The double speaks vLLM's own routes, and older releases have a server of their own.
SERVER_TEST, SERVER_SINCE = "cannot_pause", (1, 11)


def check(version: str, folder: Path) -> None:
    sys.path.insert(0, str(folder))
    os.dup2(2, 1)
    import pytest
    import trl

    assert trl.__version__ == version
    has_server = tuple(map(int, version.split("."))) >= SERVER_SINCE
    chosen = f"{TESTS} or {SERVER_TEST}" if has_server else TESTS
    files = [str(ROOT / "tests/python" / name) for name in ("test_trl.py", "test_vllm.py")]
    sys.exit(pytest.main(["-q", "--tb=short", "--disable-warnings", "-k", chosen, *files]))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("versions", nargs="*", default=VERSIONS.split())
    parser.add_argument("--into", type=Path, default=ROOT / ".cache/trl", help="where they go")
    args = parser.parse_args()
    # Loaded once, for every fork.
    from transformers import LlamaForCausalLM, Trainer  # noqa: F401

    outcomes: dict[bool, list[str]] = {True: [], False: []}
    for version in args.versions:
        folder = args.into.absolute() / version
        if not folder.exists():
            install = ["install", "--quiet", "--no-deps", "--target", folder, f"trl=={version}"]
            subprocess.run([sys.executable, "-m", "pip", *install], check=True, stdout=sys.stderr)
        print(f"TRL {version}", file=sys.stderr, flush=True)
        child = multiprocessing.get_context("fork").Process(target=check, args=(version, folder))
        child.start()
        child.join()
        outcomes[child.exitcode == 0].append(version)
    print(f"Passed: {', '.join(outcomes[True]) or 'none'}.")
    if outcomes[False]:
        print(f"\nMISSED, since tests fail on {', '.join(outcomes[False])}.")
    return int(bool(outcomes[False]))


if __name__ == "__main__":
    sys.exit(main())
