"""Which models a server offers, and the names that select them."""

import json
import shutil

import ollama
import pytest
from mock_hub import MockHub
from serving import CHAT, COMPLETIONS, GENERATE, ROUTES, events, serving, simple, until
from stores import add_to_ollama
from tiny_models import Tiny, edit_json

MOE, DENSE = Tiny("qwen3_moe").path, Tiny("qwen3").path
GGUF = next(Tiny("gguf_qwen3_f32").path.glob("*.gguf"), Tiny("gguf_qwen3_f32").path)


def ask(server, name):
    return server.text(COMPLETIONS, simple(COMPLETIONS) | {"model": name})


def alone(cli, path):
    reply = ("--raw", "-p", "hello", "-n", 8, "--temperature", 0, "--ignore-eos")
    return cli.json("run", path, *reply)["text"]


def names(server):
    listed = [model["id"] for model in server.json("/v1/models")["data"]]
    assert listed == [model["name"] for model in server.json("/api/tags")["models"]]
    return listed


def test_a_request_picks_its_model_by_name(cli, tmp_path):
    file = shutil.copy(GGUF, tmp_path / "Small Q8.gguf")
    expected = {"qwen3_moe": alone(cli, MOE), "Small Q8": alone(cli, file)}
    assert len(set(expected.values())) == 2
    with serving(cli, [f"{MOE}/", file], "--alias", "gpt-4o=qwen3_moe") as server:
        assert names(server) == ["qwen3_moe", "Small Q8", "gpt-4o"]
        assert server.loaded() == []
        assert server.json("/v1/models/Small%20Q8")["id"] == "Small Q8"
        shown = server.json("/api/show", {"model": "", "name": "Small Q8"})  # as `ollama show` asks
        assert shown["details"]["format"] == "gguf"
        assert {name: ask(server, name) for name in expected} == expected
        assert ask(server, "gpt-4o") == ask(server, "QWEN3_moe:latest") == expected["qwen3_moe"]
        assert server.loaded() == ["Small Q8", "qwen3_moe"]
        assert server.json("/status/Small%20Q8")["family"] == "qwen3"

        for route in (*ROUTES, "/api/show", "/api/embed", "/v1/embeddings", "/tokenize"):
            message = server.refusal(404, route, simple(route) | {"model": "other"})
            assert "'other'" in message and "qwen3_moe, Small Q8, gpt-4o" in message
        assert "qwen3_moe" in server.refusal(404, "/v1/models/other")
        assert "qwen3_moe" in server.refusal(400, CHAT, simple(CHAT))


def test_names_that_are_at_odds_are_a_wrong_call(cli, tmp_path):
    twin = Tiny("qwen3_moe").copy(tmp_path).rename(tmp_path / "qwen3_moe")
    assert f"--alias NAME={twin}" in cli.failure("serve", MOE, twin, status=2)
    assert "no served model" in cli.failure("serve", MOE, DENSE, "--alias", "a=b", status=2)
    assert "NAME=MODEL" in cli.failure("serve", MOE, DENSE, "--alias", "a", status=2)
    assert "another" in cli.failure("serve", MOE, DENSE, "--alias", "qwen3=qwen3_moe", status=2)
    assert "one model" in cli.failure("serve", MOE, DENSE, "--mirror", twin, status=2)
    with serving(cli, [MOE, twin, MOE], "--alias", f"copy={twin}") as server:
        assert names(server) == ["qwen3_moe", "copy"]


def test_a_broken_model_fails_only_its_own_requests_and_keeps_its_path(cli, tmp_path):
    folder = tmp_path / "my secret" / "inner folder"
    folder.mkdir(parents=True)
    broken = [Tiny("qwen3").copy(folder).rename(folder / f"m{i}") for i in range(2)]
    missing = [tmp_path / f"a secret {i}" / f"gone{i}" for i in range(20)]
    weights = broken[0] / "model.safetensors"
    whole = weights.read_bytes()
    weights.write_bytes(whole[:5000])
    with serving(cli, [*missing, MOE, *broken]) as server:
        edit_json(broken[1] / "config.json", model_type="unheard_of")
        for name in ("m0", "m1", "gone19"):
            message = server.refusal(500, CHAT, simple(CHAT) | {"model": name})
            assert message.startswith(f"{name} cannot be loaded")
            assert not any(word in message for word in ("secret", "inner", str(tmp_path))), message
        assert b"secret" not in server.raw("/api/tags") + server.raw("/v1/models")
        assert ask(server, "qwen3_moe")
        weights.write_bytes(whole)
        assert ask(server, "m0") == alone(cli, DENSE)


def test_with_no_model_it_serves_what_the_machine_has(cli, tmp_path):
    store = tmp_path / "my secret" / "ollama"
    cli.env["OLLAMA_MODELS"] = str(store)
    with serving(cli, []) as server:
        assert "moestream pull" in server.refusal(404, CHAT, simple(CHAT) | {"model": "tiny"})
        add_to_ollama(store, "registry.ollama.ai/library/tiny/latest", GGUF)
        add_to_ollama(store, "registry.ollama.ai/library/bad/7b", None, model=b"GGUF" + bytes(9))
        assert ask(server, "tiny") == alone(cli, GGUF)
        assert names(server) == ["tiny:latest"]
        assert "secret" not in server.refusal(500, GENERATE, {"model": "bad:7b"})
        server.json(GENERATE, {"model": "tiny", "keep_alive": 0})
        shutil.rmtree(store)
        assert names(server) == []


@pytest.fixture
def hub(cli, tmp_path):
    with MockHub() as mock:
        mock.add("org/name", MOE)
        cli.env = {k: v for k, v in cli.env.items() if not k.lower().endswith("_proxy")}
        cli.env |= {"HF_ENDPOINT": mock.url, "HF_HUB_OFFLINE": "0"}
        yield mock


def test_pull_reports_progress_and_the_model_is_then_served(cli, hub):
    with serving(cli, [DENSE, GGUF]) as server:
        client = ollama.Client(server.url)
        *_, last, end = client.pull("hf.co/org/name", stream=True)
        assert last.completed == last.total > 0 and end.status == "success"
        assert "org/name" in names(server)
        assert ask(server, "hf.co/org/name:latest") == alone(cli, MOE)
        hub.requests.clear()
        assert client.pull("org/name").status == "success" and not hub.requests
        assert "not a hub id" in server.refusal(400, "/api/pull", {"model": "x", "stream": False})
        assert "org/none" in events(server.raw("/api/pull", {"model": "org/none"}))[-1]["error"]


def test_a_named_model_that_could_not_be_downloaded_waits_for_a_request(cli, hub):
    with serving(cli, ["org/later", DENSE]) as server:
        hub.add("org/later", MOE)
        assert names(server) == ["org/later", "qwen3"]
        assert "not been downloaded" in server.refusal(500, "/api/show", {"model": "org/later"})
        assert not hub.downloads("model.safetensors")
        assert ask(server, "org/later") == alone(cli, MOE)


def test_pull_ends_with_its_client_and_needs_a_key_from_elsewhere(cli, hub):
    body, proxied = {"model": "org/name", "stream": False}, {"X-Forwarded-For": "192.0.2.1"}
    with serving(cli, []) as server:
        assert "--api-key" in server.refusal(403, "/api/pull", body, proxied)
        assert not hub.requests
        hub.stalls = [20_000]
        with server.sent("/api/pull", body):
            until(lambda: not hub.stalls)
            server.refusal(429, "/api/pull", body)
        until(lambda: server.metrics()["connections"] == 1)
    with serving(cli, [], "--api-key", "k") as server:
        answer = server.raw("/api/pull", body, proxied | {"x-api-key": "k"})
        assert json.loads(answer) == {"status": "success"}
