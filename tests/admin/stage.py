"""A real gate on fake GPUs, in front of mock engines."""

import json
import os
import subprocess
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from harness.servers import OPENER, REPOSITORY, call, free_ports, serving, tool

RULES = REPOSITORY / "deploy/prometheus"
ODD_NAME = '<img src=x onerror=alert(1)>"\\'


def wait_for(what, find):
    deadline_s = time.monotonic() + 90
    while not (found := find()):
        assert time.monotonic() < deadline_s, f"never found {what}"
        time.sleep(0.1)
    return found


PROMETHEUS, PROMTOOL = (tool(name, "prometheus/usr/bin") for name in ["prometheus", "promtool"])


class Engine(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.send_header("content-length", "0")
        self.end_headers()

    def do_POST(self):
        self.rfile.read(int(self.headers["content-length"]))
        self.send_response(200)
        self.send_header("content-type", "text/event-stream")
        self.end_headers()
        for _ in range(8):
            time.sleep(0.01)
            self.wfile.write(b'data: {"choices":[{"text":"a"}]}\n\n')
        self.wfile.write(b"data: [DONE]\n\n")

    def log_message(self, *_):
        pass


@contextmanager
def engine():
    with ThreadingHTTPServer(("127.0.0.1", 0), Engine) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


class Gate:
    """Keeps its addresses when it is run again."""

    def __init__(self, wattgate, driver, folder, sensor="nvml"):
        self.wattgate, self.folder, self.sensor = wattgate, folder, sensor
        self.listen, self.admin = (f"127.0.0.1:{port}" for port in free_ports(2))
        self.url = f"http://{self.admin}"
        self.variables = [f"LD_LIBRARY_PATH={driver}", f"FAKE_NVML_STATE={folder}/gpus"]
        self.set_gpus("")

    def set_gpus(self, settings):
        (self.folder / "draft").write_text(f"gpus=2 watts=200 {settings}")
        (self.folder / "draft").replace(self.folder / "gpus")

    @contextmanager
    def running(self, *flags):
        command = ["env", "-u", "CUDA_VISIBLE_DEVICES", *self.variables, self.wattgate, "gate"]
        command += ["--listen", self.listen, "--admin", self.admin, "--out", self.folder / "run"]
        command += ["--sensor", self.sensor, *flags]
        with serving(command, f"{self.url}/healthz", self.folder / "gate.log"):
            yield self

    @contextmanager
    def loaded(self):
        is_over = threading.Event()

        def ask():
            body = json.dumps({"prompt": "a", "stream": True}).encode()
            while not is_over.wait(0.05):
                OPENER.open(f"http://{self.listen}/v1/completions", body).read()

        client = threading.Thread(target=ask, daemon=True)
        client.start()
        try:
            yield
        finally:
            is_over.set()
            client.join()

    def status(self):
        return call(f"{self.url}/status")

    def command(self, *words):
        environment = os.environ | {"WATTGATE_STATE_DIR": str(self.folder / "state")}
        words = [self.wattgate, *words, "--admin", self.admin]
        return subprocess.check_output(words, env=environment, text=True)
