import json
import os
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
