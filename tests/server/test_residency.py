"""Loading on demand, and unloading: by time, on request, and for another model's sake."""

import datetime
import re
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from program import DEVICE, SANITIZED
from serving import COMPLETIONS, ENDLESS, GENERATE, VAST, events, serving, simple, until
from tiny_models import Tiny, edit_json

MOE, DENSE = Tiny("qwen3_moe").path, Tiny("qwen3").path
MIB = 1 << 20
bounded = pytest.mark.skipif(SANITIZED or DEVICE != "cpu", reason="needs the plain memory use")


def ask(server, name, **fields):
    body = simple(COMPLETIONS) | {"model": name, "logprobs": 1} | fields
    return server.json(COMPLETIONS, body)["choices"]


def least_budget(cli, *call):
    refusal = cli.failure("serve", *call, "--port", 0, "--threads", 1, "--memory", "1M")
    return int(float(re.search(r"--memory ([\d.]+)M$", refusal)[1]) * MIB)


@pytest.fixture
def twins(tmp_path):
    """Three models of one size, whose context only the budget limits."""
    folders = [Tiny("qwen3_moe").copy(tmp_path).rename(tmp_path / name) for name in "abc"]
    for i, folder in enumerate(folders):
        edit_json(folder / "config.json", max_position_embeddings=1 << 22, rms_norm_eps=0.1**i)
    return folders


def test_keep_alive_and_stop(cli):
    def expiry():
        (model,) = server.json("/api/ps")["models"]
        at = datetime.datetime.fromisoformat(model["expires_at"])
        return (at - datetime.datetime.now(datetime.UTC)).total_seconds()

    with serving(cli, MOE) as server:
        expected = ask(server, "any")
        for keep_alive, seconds in ("1h30m", 5400), (600, 600), ("2.5m", 150), (None, 150):
            assert server.json(GENERATE, {"keep_alive": keep_alive})["done_reason"] == "load"
            assert seconds - 60 < expiry() <= seconds + 1
        server.json(GENERATE, {"keep_alive": "-1m"})
        assert expiry() > 1e9
        for wrong in "soon", "5 m", "1h30", True, [1]:
            assert "keep_alive" in server.refusal(400, GENERATE, {"keep_alive": wrong})

        read = server.metrics()["bytes_read_total"]
        for route in GENERATE, "/api/chat":
            assert server.json(route, {"keep_alive": 0})["done_reason"] == "unload"
            assert server.loaded() == []
        metrics = server.metrics()
        assert (metrics["model_loads_total"], metrics["bytes_read_total"]) == (1, read)
        assert server.json(GENERATE, simple(GENERATE) | {"keep_alive": "1ms"})["load_duration"]
        until(lambda: server.loaded() == [])
        assert ask(server, "any") == expected


def test_an_idle_model_goes_but_not_under_a_reply(cli):
    with serving(cli, [MOE, DENSE], *VAST, "--idle", 0) as server:
        with server.sent(COMPLETIONS, ENDLESS | {"model": "qwen3_moe"}):
            server.wait_for(requests_running=1)
            server.json(GENERATE, {"model": "qwen3_moe", "keep_alive": 0})
            ask(server, "qwen3")
            until(lambda: server.loaded() == ["qwen3_moe"])
        server.wait_for(models_loaded=0)


@bounded
def test_unloading_returns_the_memory(cli):
    with serving(cli, [MOE, DENSE]) as server:
        sizes = []
        for _ in range(6):
            for name in "qwen3_moe", "qwen3":
                ask(server, name)
                server.json(GENERATE, {"model": name, "keep_alive": 0})
            sizes.append(server.metrics()["memory_bytes"])
        assert sizes[-1] - sizes[1] < MIB


@bounded
def test_models_that_do_not_fit_together_take_turns(cli, twins):
    budget = least_budget(cli, twins[0], *VAST) + 4 * MIB
    with serving(cli, twins, *VAST, "--memory", budget) as server:
        expected = {name: ask(server, name) for name in "abc"}
        assert len({str(reply) for reply in expected.values()}) == 3
        assert server.loaded() == ["c"]

        # While `b` waits for the end of a reply, later requests for `a` wait behind it.
        with ThreadPoolExecutor() as pool:
            with server.sent(COMPLETIONS, ENDLESS | {"model": "a"}):
                server.wait_for(requests_running=1)
                with server.sent(COMPLETIONS, ENDLESS | {"model": "c"}):
                    server.wait_for(requests_waiting=1)
                server.wait_for(requests_waiting=0)
                assert ask(server, "a") == expected["a"]
                waiting = pool.submit(ask, server, "b")
                server.wait_for(requests_waiting=1)
            assert waiting.result() == expected["b"]

            done = threading.Event()

            def crowd():
                while not done.is_set():
                    assert ask(server, "a") == expected["a"]

            crowds = [pool.submit(crowd) for _ in range(3)]
            try:
                assert [ask(server, name) for name in "bcb"] == [expected[name] for name in "bcb"]
            finally:
                done.set()
            for each in crowds:
                each.result()
        assert server.metrics()["memory_peak_bytes"] <= budget


@bounded
def test_the_least_recently_used_makes_way_for_a_model_or_a_long_prompt(cli, twins):
    options = ("--parallel", 1, "--prompt-cache", "off", "--chunk", 16)
    # Each further model takes about 25 MiB, so there is room for two.
    budget = least_budget(cli, twins[0], *options) + 37 * MIB
    with serving(cli, twins, "--memory", budget, *options) as server:
        ask(server, "a")
        context = server.json("/status/a")["context"]
        for name in "bac":
            ask(server, name)
        assert server.loaded() == ["a", "c"]
        assert server.json("/status/c")["context"] > 0.9 * context

        long = {"model": "a", "prompt": "~" * (context - 8), "return_progress": True}
        with server.sent(COMPLETIONS, long | {"stream": True}) as connection:
            stream = connection.getresponse()
            while not any(e["prompt_progress"]["processed"] for e in events(stream.readline())):
                continue
            assert server.loaded() == ["a"]


def test_scoring_and_embedding_wait_in_the_same_queue(cli, tmp_path):
    with serving(cli, [MOE, DENSE], *VAST, "--parallel", 1, "--max-queue", 0) as server:
        scored = {"model": "qwen3", "prompt": "a b", "echo": True, "logprobs": 0, "max_tokens": 0}
        others = [(COMPLETIONS, scored), ("/v1/embeddings", {"model": "qwen3", "input": "a"})]
        others.append((COMPLETIONS, simple(COMPLETIONS) | {"model": "qwen3"}))
        for holder in ENDLESS | {"model": "qwen3"}, scored | {"prompt": "~ " * 30_000}:
            with server.sent(COMPLETIONS, holder):
                server.wait_for(requests_running=1)
                for route, body in others:
                    assert "--max-queue" in server.refusal(429, route, body)
                ask(server, "qwen3_moe")
            server.wait_for(requests_running=0)
        server.json(COMPLETIONS, scored)
