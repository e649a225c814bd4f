"""The gate paces a real llama-server, which the official client talks to."""

import json
import subprocess
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import openai
import pytest

from harness.clients import closed_loop
from harness.meter import cpu_meter
from harness.servers import call, cpu_sensor, gate, llama_server

QUESTIONS = [
    "What is the capital of France?",
    "Explain what a power budget is.",
    "Write a short poem about the sea.",
]
# Each question is asked with and without streaming.
KINDS = 2 * len(QUESTIONS)
SETTLING_S, JUDGED_S = 10, 50


def ask(client, number):
    """Returns the reply's text, its finish reason and its count of tokens."""
    request = {
        "model": "smollm2",
        "messages": [{"role": "user", "content": QUESTIONS[number % KINDS // 2]}],
        "temperature": 0,
        "max_tokens": 24,
        "extra_body": {"cache_prompt": False},
    }
    if number % 2 == 0:
        reply = client.chat.completions.create(**request)
        choice = reply.choices[0]
        return choice.message.content, choice.finish_reason, reply.usage.completion_tokens
    options = {"include_usage": True}
    *chunks, last = client.chat.completions.create(**request, stream=True, stream_options=options)
    text = "".join(chunk.choices[0].delta.content or "" for chunk in chunks)
    return text, chunks[-1].choices[0].finish_reason, last.usage.completion_tokens


def connect(server):
    http = openai.DefaultHttpxClient(trust_env=False)
    return openai.OpenAI(base_url=f"{server.url}/v1", api_key="-", max_retries=0, http_client=http)


def keep_busy(server, seconds):
    """Returns the replies by request number, and when the server's busy time began and ended."""
    client, replies = connect(server), {}
    with closed_loop(3, lambda number: replies.update({number: ask(client, number)})):
        start_s = time.monotonic()
        while time.monotonic() < start_s + seconds or len(replies) < KINDS:
            time.sleep(0.1)
            assert time.monotonic() < start_s + seconds + 300, "the replies stopped coming"
        end_s = time.monotonic()
    return replies, start_s, end_s


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    # With one slot the arithmetic, and so the text, does not depend on how requests overlap.
    with llama_server(tmp_path_factory.mktemp("llama"), slots=1) as server:
        yield server


@pytest.fixture(scope="module")
def free(llama):
    with cpu_meter(llama.process.pid) as meter:
        replies, start_s, end_s = keep_busy(llama, 6)
    return SimpleNamespace(replies=replies, mean_w=meter.mean_w(start_s + 1, end_s))


def pacing_flags(llama, budget_w):
    return ["--budget", f"{budget_w}W@1s", "--pace", f"pid:{llama.process.pid}", *cpu_sensor()]


@pytest.fixture(scope="module")
def paced(wattgate, llama, free, tmp_path_factory):
    out = tmp_path_factory.mktemp("paced") / "run"
    budget_w = round(0.7 * free.mean_w, 2)
    flags = pacing_flags(llama, budget_w)
    with cpu_meter(llama.process.pid) as meter, gate(wattgate, llama, out, flags) as front:
        replies, start_s, end_s = keep_busy(front, SETTLING_S + JUDGED_S)
        time.sleep(1)
        status = front.status()
    assert front.process.returncode == 0, out.with_suffix(".log").read_text()
    analysis = json.loads(subprocess.check_output([wattgate, "analyze", out, "--json"]))
    return SimpleNamespace(
        budget_w=budget_w,
        replies=replies,
        status=status,
        analysis=analysis,
        verdict=meter.judge(budget_w, 1.0, start_s + SETTLING_S, end_s),
        mean_w=meter.mean_w(start_s + SETTLING_S, end_s),
        energy_j=meter.energies_j[-1] - meter.energies_j[0],
    )


def test_the_model_makes_sense(free):
    assert "Paris" in free.replies[0][0]


def test_the_budget_holds_by_the_servers_own_cpu_time(paced):
    assert paced.verdict.holds, paced.verdict
    assert paced.mean_w > 0.75 * paced.budget_w, "it held only by leaving the budget unused"


def test_the_record_agrees_with_the_independent_meter(paced):
    (budget,) = paced.analysis["budgets"]
    assert (budget["watts"], budget["window_s"]) == (paced.budget_w, 1.0)
    assert budget["violation_share"] <= 0.01
    assert paced.analysis["energy_j"] == pytest.approx(paced.energy_j, rel=0.02)
    assert paced.status["provenance"] == "estimated"


def test_every_reply_equals_the_unpaced_one(free, paced):
    assert paced.replies == {number: free.replies[number % KINDS] for number in paced.replies}


def test_the_gate_counts_the_tokens_that_the_clients_got(paced):
    assert paced.status["tokens"] == sum(tokens for _, _, tokens in paced.replies.values())
    assert (paced.status["in_flight"], paced.status["queued"]) == (0, 0)


def test_the_server_answers_again_after_the_gate_is_killed_in_a_pause(
    wattgate, llama, free, tmp_path
):
    def is_stopped():
        with open(f"/proc/{llama.process.pid}/stat") as stat:
            return stat.read().rpartition(") ")[2].startswith("T")

    client, replies = connect(llama), {}
    flags = pacing_flags(llama, round(0.2 * free.mean_w, 2))
    with (
        gate(wattgate, llama, tmp_path / "run", flags) as front,
        closed_loop(1, lambda number: replies.update({number: ask(client, number)})),
    ):
        time.sleep(2)
        wait_until(is_stopped, 60)
        front.process.kill()
        front.process.wait()
        wait_until(lambda: not is_stopped(), 5)
    assert replies and replies == {number: free.replies[number % KINDS] for number in replies}


def wait_until(condition, seconds):
    deadline_s = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline_s
        time.sleep(0.002)


def test_no_request_follows_a_stream_onto_the_connection_that_llama_cpp_is_closing(
    wattgate, tmp_path
):
    """The real server closes within microseconds unless it is paused; this one takes its time."""

    class LateCloser(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            self.wfile.write(
                b"HTTP/1.1 200 OK\r\nServer: llama.cpp\r\nKeep-Alive: timeout=5, max=100\r\n"
                b"Transfer-Encoding: chunked\r\n\r\n2\r\n{}\r\n0\r\n\r\n"
            )
            time.sleep(0.5)

    with ThreadingHTTPServer(("127.0.0.1", 0), LateCloser) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        upstream = SimpleNamespace(url=f"http://127.0.0.1:{server.server_port}")
        with gate(
            wattgate, upstream, tmp_path / "run", ["--budget", "1MW", *cpu_sensor()]
        ) as front:
            replies = [call(f"{front.url}/completion", {"prompt": "Hi"}) for _ in range(5)]
        server.shutdown()
    assert replies == [{}] * 5
