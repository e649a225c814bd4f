import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def wattgate():
    """The binary that WATTGATE_BIN names, or else a debug build of this checkout."""
    if named := os.environ.get("WATTGATE_BIN"):
        return Path(named).resolve()
    built = subprocess.run(
        ["cargo", "build", "--bin", "wattgate", "--message-format", "json"],
        cwd=Path(__file__).parent,
        stdout=subprocess.PIPE,
        check=True,
    )
    messages = map(json.loads, built.stdout.splitlines())
    return next(Path(it["executable"]) for it in messages if it.get("executable"))


@pytest.fixture(scope="module")
def browser():
    # Only here, since the tests of the Python package share this file and have no browser.
    from playwright.sync_api import sync_playwright

    names = ["chromium", "chromium-browser", "google-chrome"]
    path = next(filter(None, map(shutil.which, names)))
    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=quiet, timeout=120_000)
