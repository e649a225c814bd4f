"""A small continuous-batching server with vLLM's completion and pause routes, for real_gpu.py.

The model is random, so its text is token numbers, and a prompt counts one token for each word.
"""

import argparse
import json
import queue
import threading
import zlib
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from http.server import ThreadingHTTPServer
from typing import Any
from urllib.parse import parse_qs, urlsplit

import torch

from harness.mocks import JsonHandler

from .model import SIZES, SlotModel, largest_size_that_fits

PREFILLS_PER_STEP = 16


@dataclass
class Sequence:
    prompt: list[int]
    max_tokens: int
    streamed: bool
    tokens: list[int] = field(default_factory=list)
    # Tokens if it is streamed, then the reason why it finished.
    events: queue.SimpleQueue[int | str] = field(default_factory=queue.SimpleQueue)
    abandoned: bool = False

    def add(self, token: int) -> None:
        self.tokens.append(token)
        if self.streamed:
            self.events.put(token)


class Engine:
    def __init__(self, model: SlotModel) -> None:
        self.model = model
        self.waiting: deque[Sequence] = deque()
        self.running: list[Sequence] = []
        self.generated = 0
        self.paused = False
        self._stepping = False
        self._changed = threading.Condition()

    def submit(self, sequence: Sequence) -> None:
        with self._changed:
            self.waiting.append(sequence)
            self._changed.notify_all()

    def pause(self, keep: bool) -> None:
        """Returns when the step under way has ended."""
        with self._changed:
            self.paused = True
            self._changed.wait_for(lambda: not self._stepping or not self.paused)
            if not keep and self.paused:
                for sequence in [*self.running, *self.waiting]:
                    sequence.events.put("abort")
                self.running.clear()
                self.waiting.clear()

    def resume(self) -> None:
        with self._changed:
            self.paused = False
            self._changed.notify_all()

    def run(self) -> None:
        while True:
            with self._changed:
                self._stepping = False
                self._changed.notify_all()
                self._changed.wait_for(lambda: not self.paused and (self.waiting or self.running))
                self._stepping = True
            self._step()

    def _step(self) -> None:
        old = len(self.running)
        room = min(self.model.size.slots - old, len(self.waiting), PREFILLS_PER_STEP)
        tokens = []
        if old:
            last = [it.tokens[-1] for it in self.running]
            positions = [len(it.prompt) + len(it.tokens) - 1 for it in self.running]
            tokens += self.model.decode(last, positions)
        if room:
            self.running += [self.waiting.popleft() for _ in range(room)]
            tokens += self.model.prefill(old, [it.prompt for it in self.running[old:]])
        self.generated += len(tokens)
        for slot in reversed(range(len(tokens))):
            sequence = self.running[slot]
            sequence.add(tokens[slot])
            if sequence.abandoned or len(sequence.tokens) >= sequence.max_tokens:
                sequence.events.put("length")
                moved = self.running.pop()
                if moved is not sequence:
                    self.running[slot] = moved
                    self.model.move(len(self.running), slot)


class Server(ThreadingHTTPServer):
    request_queue_size = 1024
    engine: Engine
    facts: dict[str, Any]


class Handler(JsonHandler):
    server: Server

    def do_GET(self) -> None:
        engine = self.server.engine
        replies: dict[str, Any] = {
            "/health": {},
            "/v1/models": {"object": "list", "data": [{"id": "random", "object": "model"}]},
            "/is_paused": {"is_paused": engine.paused},
            "/stats": {**self.server.facts, "generated_tokens": engine.generated},
        }
        self.reply(200 if self.path in replies else 404, replies.get(self.path, {}))

    def do_POST(self) -> None:
        body = self.read_body()
        url = urlsplit(self.path)
        if url.path == "/pause":
            self.server.engine.pause(keep=parse_qs(url.query).get("mode") == ["keep"])
            self.reply(200, {"status": "paused"})
        elif url.path == "/resume":
            self.server.engine.resume()
            self.reply(200, {"status": "resumed"})
        elif url.path == "/v1/completions":
            self._complete(json.loads(body))
        else:
            self.reply(404, {})

    def _complete(self, request: dict[str, Any]) -> None:
        size = self.server.engine.model.size
        words = str(request["prompt"]).split()
        prompt = [zlib.crc32(word.encode()) % size.vocabulary for word in words]
        if not 0 < len(prompt) < size.context:
            self.reply(400, {"error": {"message": f"send 1 to {size.context - 1} words"}})
            return
        max_tokens = min(request.get("max_tokens", 16), size.context - len(prompt))
        sequence = Sequence(prompt, max_tokens, streamed=request.get("stream", False))
        self.server.engine.submit(sequence)
        try:
            if sequence.streamed:
                self._stream(sequence)
            else:
                reason = sequence.events.get()
                self.reply(200, completion(sequence.tokens, reason) | usage(sequence))
        finally:
            sequence.abandoned = True

    def _stream(self, sequence: Sequence) -> None:
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        for data in stream_events(sequence):
            event = f"data: {data}\n\n".encode()
            self.wfile.write(b"%x\r\n%s\r\n" % (len(event), event))
        self.wfile.write(b"0\r\n\r\n")


def completion(tokens: list[int], finish_reason: object) -> dict[str, Any]:
    text = "".join(f" {token}" for token in tokens)
    choice = {"index": 0, "text": text, "finish_reason": finish_reason}
    return {"object": "text_completion", "model": "random", "choices": [choice]}


def usage(sequence: Sequence) -> dict[str, Any]:
    counts = {"prompt_tokens": len(sequence.prompt), "completion_tokens": len(sequence.tokens)}
    return {"usage": counts | {"total_tokens": sum(counts.values())}}


def stream_events(sequence: Sequence) -> Iterator[str]:
    while isinstance(event := sequence.events.get(), int):
        yield json.dumps(completion([event], None))
    yield json.dumps(completion([], event) | usage(sequence))
    yield "[DONE]"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, required=True)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    args = parser.parse_args()
    on_gpu = args.device == "cuda"
    if on_gpu and not torch.cuda.is_available():
        parser.error("torch sees no CUDA GPU; to try the script without one, add --device cpu")
    torch.set_num_threads(1)
    name = largest_size_that_fits() if on_gpu else "tiny"
    model = SlotModel(SIZES[name], args.device)
    server = Server(("127.0.0.1", args.port), Handler)
    server.engine = Engine(model)
    server.facts = {
        "model": f"random Llama, {name}",
        "slots": model.size.slots,
        "cuda_graphs": bool(model.graphs),
        "torch": torch.__version__,
        "device": torch.cuda.get_device_name() if on_gpu else "CPU",
        "uuid": f"GPU-{torch.cuda.get_device_properties(0).uuid}" if on_gpu else None,
    }
    threading.Thread(target=server.serve_forever, daemon=True).start()
    server.engine.run()


if __name__ == "__main__":
    main()
