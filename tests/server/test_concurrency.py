"""Requests that overlap, clients that go away, and stopping."""

import json
import random
import re
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest
from program import TIMEOUT_S
from serving import (
    CHAT,
    COMPLETIONS,
    ENDLESS,
    MESSAGES,
    OLLAMA_CHAT,
    RESPONSES,
    VAST,
    events,
    serving,
    simple,
    until,
)
from tiny_models import each

LONG_PROMPT = "~" * 200_000


def choice(server, body):
    return server.json(COMPLETIONS, body)["choices"][0]


def varied_requests(count, longest_prompt, tokens):
    dice = random.Random(1)
    return [
        simple(COMPLETIONS, dice.choices(range(272), k=dice.randint(1, longest_prompt)), tokens)
        | {"temperature": 1, "seed": seed, "logprobs": 3}
        for seed in range(count)
    ]


@each("qwen3_moe", "qwen3_5_moe", "mlx_deepseek_v2_4bit", "mlx_inkling2_loop")
def test_concurrent_replies_equal_lone_ones(cli, tiny):
    bodies = varied_requests(12, 300, 30)
    with serving(cli, tiny.path, "--parallel", 1, "--prompt-cache", "off") as server:
        alone = [choice(server, body) for body in bodies]
    options = ("--expert-cache", 8, "--chunk", 48)
    with serving(cli, tiny.path, *options) as server, ThreadPoolExecutor(12) as pool:
        assert list(pool.map(lambda body: choice(server, body), bodies)) == alone


def test_replies_are_the_same_when_state_runs_short(cli, model):
    options = ("--parallel", 4, "--precision", "f32", "--max-body", "64K", "--device", "cpu")
    refusal = cli.failure("serve", model, "--port", 0, *options, "--memory", "1M")
    least = re.search(r"works is --memory ([\d.]+\w)", refusal)[1]
    per_token = 3 * 2 * 2 * 16 * 4  # layers, keys and values, heads, their width, float32
    with serving(cli, model, *options, "--memory", least) as server, ThreadPoolExecutor(4) as pool:
        status = server.json("/status")
        # All start at once, and all cannot end at once, so some give way and are run again.
        tokens = status["ram"]["cache"] // per_token // 3
        assert tokens + 20 < status["context"]
        bodies = [body | {"logprobs": 0} for body in varied_requests(4, 20, tokens)]
        together = list(pool.map(lambda body: choice(server, body), bodies))
        assert together == [choice(server, body) for body in bodies]


@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
@pytest.mark.parametrize("prompt", ["a", LONG_PROMPT], ids=["decoding", "prefill"])
def test_a_hang_up_frees_its_slot(cli, model, stream, prompt):
    with serving(cli, model, *VAST, "--parallel", 1) as server:
        with server.sent(COMPLETIONS, ENDLESS | {"prompt": prompt, "stream": stream}):
            server.wait_for(requests_running=1)
            with server.sent(COMPLETIONS, ENDLESS | {"stream": stream}):
                server.wait_for(requests_waiting=1)
            server.wait_for(requests_running=1, requests_waiting=0, requests_abandoned_total=1)
        assert server.json(CHAT, simple(CHAT))["usage"]["completion_tokens"] == 8
        server.wait_for(requests_running=0, requests_abandoned_total=2)


def lines_until(connection, wanted):
    response, lines = connection.getresponse(), []
    while not lines or wanted not in lines[-1]:
        lines.append(response.readline())
        assert lines[-1], lines
    response.close()
    return lines


def test_a_long_prefill_starves_nobody_and_its_stream_stays_alive(cli, model):
    signs = {
        CHAT: b": keep-alive",
        MESSAGES: b"event: ping",
        RESPONSES: b'"type":"response.in_progress","sequence_number":2',
        OLLAMA_CHAT: b'"done":false,"message":{"role":"assistant","content":""}',
    }

    def listen(route):
        with server.sent(route, simple(route, LONG_PROMPT, stream=True)) as connection:
            lines_until(connection, signs[route])

    with serving(cli, model, *VAST) as server, ThreadPoolExecutor(len(signs)) as pool:
        alone = server.text(CHAT, simple(CHAT, tokens=3))
        body = simple(COMPLETIONS, LONG_PROMPT, stream=True) | {"return_progress": True}
        with server.sent(COMPLETIONS, body) as connection:
            response = connection.getresponse()
            until(lambda: b'"prompt_progress":{"total":200000' in response.readline())
            assert server.text(CHAT, simple(CHAT, tokens=3)) == alone
            list(pool.map(listen, signs))
            assert server.metrics()["generated_tokens_total"] == 6
            response.close()


def refuses_connections(server):
    try:
        server.socket().close()
    except ConnectionError:
        return True
    return False


def test_sigterm_drains(cli, model):
    with serving(cli, model, *VAST, "--parallel", 1) as server, server.connect() as idle:
        idle.request("GET", "/health")
        idle.getresponse().read()
        with server.sent(COMPLETIONS, ENDLESS) as holder:
            server.wait_for(requests_running=1)
            with server.sent(CHAT, simple(CHAT, tokens=50, stream=True)) as waiting:
                server.wait_for(requests_waiting=1)
                server.process.terminate()
                until(lambda: refuses_connections(server))
                idle.request("POST", CHAT, json.dumps(simple(CHAT)))
                assert idle.getresponse().status == 503
                holder.close()
                stream = waiting.getresponse().read()
        assert stream.endswith(b"data: [DONE]\n\n")
        assert events(stream)[-1]["choices"][0]["finish_reason"] == "length"
        assert server.process.wait(TIMEOUT_S) == 0


def test_a_second_signal_stops_at_once(cli, model):
    with serving(cli, model, *VAST) as server, server.sent(COMPLETIONS, ENDLESS):
        server.wait_for(requests_running=1)
        server.process.terminate()
        until(lambda: refuses_connections(server))
        server.process.terminate()
        assert server.process.wait(TIMEOUT_S) == -signal.SIGTERM
