"""Stand-ins for a GPU's driver and for servers."""

import contextlib
import json
import subprocess
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from typing import Any

from .servers import REPOSITORY


def build_fake_nvml(folder: Path) -> Path:
    """A program finds it through LD_LIBRARY_PATH, and it reads the file FAKE_NVML_STATE."""
    source = REPOSITORY / "crates/wattgate/tests/fake_nvml/nvml.c"
    library = folder / "libnvidia-ml.so.1"
    subprocess.run(["cc", "-shared", "-fPIC", "-pthread", "-o", library, source], check=True)
    return library


class JsonHandler(BaseHTTPRequestHandler):
    """Keeps connections open, logs nothing, and does not mind a client that leaves."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_: Any, **__: Any) -> None:
        pass

    def handle(self) -> None:
        with contextlib.suppress(ConnectionError):
            super().handle()

    def read_body(self) -> bytes:
        return self.rfile.read(int(self.headers.get("Content-Length", 0)))

    def reply(self, status: int, value: Any) -> None:
        body = json.dumps(value).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)
