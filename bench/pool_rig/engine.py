"""A mock of vLLM's completion and pause routes, with a meter of its own.

A step makes one token for each running sequence. Power rises with the batch and saturates, as a
GPU's does. The gate reads it through the fake NVML, and the figures come from the meter.
"""

import asyncio
import bisect
import contextlib
import json
import time
from dataclasses import dataclass, field
from pathlib import Path

IDLE_W = 100.0
TICK_S = 0.025


def busy_w(sequences: int) -> float:
    return 150 + 550 * sequences / (sequences + 24)


def step_s(sequences: int) -> float:
    return 0.08 + 0.001 * sequences


class Meter:
    """Exact, since it is told of every change."""

    def __init__(self) -> None:
        self._times_s, self._energies_j, self._watts = [time.monotonic()], [0.0], [IDLE_W]

    def set(self, watts: float) -> None:
        if watts != self._watts[-1]:
            now_s = time.monotonic()
            self._energies_j.append(self._energy_j(now_s))
            self._times_s.append(now_s)
            self._watts.append(watts)

    def _energy_j(self, at_s: float) -> float:
        index = max(bisect.bisect_right(self._times_s, at_s) - 1, 0)
        return self._energies_j[index] + self._watts[index] * (at_s - self._times_s[index])

    def mean_w(self, end_s: float, window_s: float) -> float:
        return (self._energy_j(end_s) - self._energy_j(end_s - window_s)) / window_s


@dataclass(eq=False)
class Sequence:
    reader: asyncio.StreamReader
    writer: asyncio.StreamWriter
    tokens: int
    is_streamed: bool
    made: int = 0
    ended: asyncio.Event = field(default_factory=asyncio.Event)


def completion(text: str, tokens: int | None = None) -> dict[str, object]:
    choice = {"index": 0, "text": text, "finish_reason": None if tokens is None else "length"}
    usage = None if tokens is None else {"prompt_tokens": 1, "completion_tokens": tokens}
    return {"object": "text_completion", "choices": [choice], "usage": usage}


def send_event(writer: asyncio.StreamWriter, data: str) -> None:
    event = f"data: {data}\n\n".encode()
    writer.write(b"%x\r\n%s\r\n" % (len(event), event))


def send_json(writer: asyncio.StreamWriter, value: object) -> None:
    body = json.dumps(value).encode()
    head = b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n"
    writer.write(head % len(body) + body)


class Engine:
    def __init__(self, nvml_state: Path) -> None:
        self.meter, self.tokens, self.running = Meter(), 0, list[Sequence]()
        self.pauses = 0
        self._nvml_state, self._shown_w = nvml_state, 0
        self._is_paused, self._progress, self._advanced_s = False, 0.0, time.monotonic()
        self._show()

    async def run(self) -> None:
        while True:
            await asyncio.sleep(TICK_S)
            self._advance()
            self._show()

    def _show(self) -> None:
        watts = round(self.meter.mean_w(time.monotonic(), 0.1))
        if watts != self._shown_w:
            self._shown_w, draft = watts, self._nvml_state.with_suffix(".draft")
            draft.write_text(f"watts={watts}")
            draft.replace(self._nvml_state)

    def _advance(self) -> None:
        """Call before and after anything that changes the power."""
        now_s = time.monotonic()
        if self.running and not self._is_paused:
            self._progress += (now_s - self._advanced_s) / step_s(len(self.running))
        self._advanced_s = now_s
        while self._progress >= 1:
            self._progress -= 1
            self._step()
        is_busy = self.running and not self._is_paused
        self.meter.set(busy_w(len(self.running)) if is_busy else IDLE_W)

    def _step(self) -> None:
        event = json.dumps(completion("x"))
        for sequence in self.running:
            if sequence.reader.at_eof() or sequence.writer.is_closing():
                sequence.ended.set()
                continue
            sequence.made += 1
            self.tokens += 1
            if sequence.is_streamed:
                send_event(sequence.writer, event)
            if sequence.made == sequence.tokens:
                sequence.ended.set()
        self.running = [sequence for sequence in self.running if not sequence.ended.is_set()]

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        gone = (OSError, asyncio.IncompleteReadError, asyncio.CancelledError)
        with contextlib.suppress(*gone), contextlib.closing(writer):
            while True:
                head = (await reader.readuntil(b"\r\n\r\n")).decode().lower()
                length = head.partition("content-length:")[2].partition("\r")[0]
                body = await reader.readexactly(int(length or 0))
                path = head.split()[1].partition("?")[0]
                self._advance()
                if path == "/v1/completions":
                    await self._complete(reader, writer, json.loads(body))
                    continue
                if path in ("/pause", "/resume"):
                    self._is_paused = path == "/pause"
                    self.pauses += self._is_paused
                    self._advance()
                send_json(writer, {"is_paused": self._is_paused, "data": [{"id": "mock"}]})

    async def _complete(
        self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, request: dict[str, int]
    ) -> None:
        sequence = Sequence(reader, writer, request["max_tokens"], bool(request.get("stream")))
        if sequence.is_streamed:
            writer.write(b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n")
            writer.write(b"Transfer-Encoding: chunked\r\n\r\n")
        self.running.append(sequence)
        self._advance()
        await sequence.ended.wait()
        if sequence.made < sequence.tokens:
            raise ConnectionResetError
        if sequence.is_streamed:
            send_event(writer, json.dumps(completion("", sequence.made)))
            send_event(writer, "[DONE]")
            writer.write(b"0\r\n\r\n")
        else:
            send_json(writer, completion("x" * sequence.made, sequence.made))
