"""TRL's own vLLM code, on doubles of the server and of the colocated engine."""

import json
import subprocess
import sys
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest
import torch
import trl
from support import CPU, assert_paced, spin, tight
from trl.generation import vllm_client, vllm_generation

import wattgate
import wattgate.trl
from training import tiny, weights

LENGTH = 6


def completion(prompt, number):
    """It depends on the prompt, so a result that is out of place changes what is learned."""
    return [2 + (sum(prompt) + 7 * number + 3 * place) % 26 for place in range(LENGTH)]


class Server(ThreadingHTTPServer):
    daemon_threads = True

    def __init__(self, has_pause, cpu_per_token_s):
        super().__init__(("127.0.0.1", 0), Routes)
        self.has_pause, self.cpu_per_token_s = has_pause, cpu_per_token_s
        self.running = threading.Event()
        self.running.set()
        self.requests, self.pauses, self.was_paused_at_sync = [], 0, False

    def sync_weights(self):
        self.was_paused_at_sync |= not self.running.is_set()


class Routes(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def reply(self, body, status=200):
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def do_GET(self):
        self.reply({"data": [{"id": "tiny"}], "is_paused": not self.server.running.is_set()})

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])) or "{}")
        if self.path == "/v1/completions":
            with suppress(ConnectionError):
                self.stream() if body.get("stream") else self.complete(body)
        elif not self.server.has_pause:
            self.reply({}, 404)
        elif self.path == "/pause?mode=keep&clear_cache=false":
            self.server.running.clear()
            self.server.pauses += 1
            self.reply({})
        else:
            assert self.path == "/resume"
            self.server.running.set()
            self.reply({})

    def stream(self):
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        while self.server.running.wait():
            self.wfile.write(b'data: {"choices": [{"text": "x", "finish_reason": null}]}\n\n')
            time.sleep(0.005)

    def complete(self, body):
        self.server.requests.append(len(body["prompt"]) * body["n"])
        choices = []
        for prompt in body["prompt"]:
            for number in range(body["n"]):
                ids = completion(prompt, number)
                for _ in ids:
                    self.server.running.wait()
                    spin(self.server.cpu_per_token_s)
                logprobs = {
                    "tokens": [f"token_id:{it}" for it in ids],
                    "token_logprobs": [-3.0] * LENGTH,
                    "top_logprobs": [None] * LENGTH,
                }
                choices.append({"prompt_token_ids": prompt, "token_ids": ids, "logprobs": logprobs})
        self.reply({"choices": choices})


@pytest.fixture
def served(monkeypatch):
    """Gives a trainer and its server. Only the weight transfer, which needs NCCL, is left out."""
    servers = []
    monkeypatch.setattr(vllm_generation, "is_vllm_available", lambda **_: True)
    monkeypatch.setattr(vllm_client, "is_vllm_available", lambda **_: True)
    monkeypatch.setattr(vllm_client.VLLMClient, "init_communicator", lambda *_, **__: None)

    def start(has_pause=True, cpu_per_token_s=0.0):
        servers.append(server := Server(has_pause, cpu_per_token_s))
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        trainer = tiny.trainer(
            max_steps=3,
            use_vllm=True,
            vllm_mode="server",
            vllm_server_base_url=f"http://127.0.0.1:{server.server_port}",
            vllm_importance_sampling_correction=False,
        )
        trainer.vllm_generation.sync_weights = server.sync_weights
        return trainer, server

    yield start
    for server in servers:
        server.shutdown()
        server.server_close()


def test_a_server_is_paused_only_while_it_generates(served):
    free, _ = served()
    free.train()
    trainer, server = served(cpu_per_token_s=0.003)
    wattgate.trl.attach(trainer, budget=tight(2), out="run", **CPU)
    trainer.train()
    assert torch.equal(weights(trainer), weights(free))
    assert server.requests == [16] * 3 and server.pauses > 1
    assert server.running.is_set() and not server.was_paused_at_sync
    analysis = wattgate.analyze("run")
    assert_paced(analysis)
    assert analysis["tokens"] == 3 * 16 * LENGTH


def test_a_server_is_proven_and_paused_once_shadow_ends(served):
    trainer, server = served(cpu_per_token_s=0.003)
    attached = wattgate.trl.attach(trainer, budget=tight(2), shadow=True, admin=0, **CPU)

    def enforce_after_one_step():
        server.sync_weights()
        if len(server.requests) == 1:
            assert server.pauses == 0
            steer = ["steer", "--enforce", "--admin", attached.session.admin_url]
            subprocess.run([sys.executable, "-m", "wattgate", *steer], check=True)

    trainer.vllm_generation.sync_weights = enforce_after_one_step
    trainer.train()
    assert server.pauses > 1 and server.running.is_set() and not server.was_paused_at_sync


def test_a_server_that_cannot_pause_gets_whole_groups_in_order(served):
    free, _ = served()
    free.train()
    trainer, server = served(has_pause=False)
    wattgate.trl.attach(trainer, budget="900W", policy="hysteresis", max_concurrency=9, **CPU)
    trainer.train()
    assert set(server.requests) <= {4, 8} and sum(server.requests) == 48
    assert torch.equal(weights(trainer), weights(free))


class Engine:
    """`vllm.LLM`, which steps its engine from the caller's thread until all is done."""

    def __init__(self, **_):
        self.llm_engine = SimpleNamespace(step=lambda: spin(0.015))
        self.requests, self.made = [], 0

    def generate(self, prompts, sampling_params, use_tqdm):
        self.requests.append(len(prompts))
        for _ in range(6):
            self.llm_engine.step()
        return [self.output(prompt["prompt_token_ids"]) for prompt in prompts]

    def output(self, prompt):
        self.made += 1
        ids = completion(prompt, self.made)
        logprobs = [{it: SimpleNamespace(logprob=-3.0, rank=1)} for it in ids]
        outputs = [SimpleNamespace(token_ids=ids, logprobs=logprobs)]
        return SimpleNamespace(prompt_token_ids=prompt, outputs=outputs)


def test_a_colocated_engine_is_paced_and_split(monkeypatch):
    def colocated():
        trainer = tiny.trainer(max_steps=3, use_vllm=True, vllm_mode="colocate")
        trainer.vllm_generation.sync_weights = lambda: None
        return trainer

    def start_engine(generation):
        generation.llm = Engine()

    monkeypatch.setattr(vllm_generation.VLLMGeneration, "_init_vllm", start_engine)
    monkeypatch.setattr(vllm_generation, "SamplingParams", dict, raising=False)
    if trl.__version__ in ("0.29.1", "1.0.0"):
        vllm = SimpleNamespace(__version__="0.11.0", StructuredOutputsParams=dict, __spec__=None)
        monkeypatch.setitem(sys.modules, "vllm", vllm)
        monkeypatch.setitem(sys.modules, "vllm.sampling_params", vllm)
    free = colocated()
    free.train()
    trainer = colocated()
    wattgate.trl.attach(trainer, budget=tight(2), out="run", max_concurrency=6, **CPU)
    trainer.train()
    assert max(trainer.vllm_generation.llm.requests) <= 6
    assert torch.equal(weights(trainer), weights(free))
    assert_paced(wattgate.analyze("run"))
