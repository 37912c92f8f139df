"""`launch`, with a script in each agent's place. tests/server/real_agents.py runs the real ones."""

import json
import os
import signal
import socket
import subprocess
import sys
import tomllib

import pytest
from tiny_models import Tiny

MODEL = Tiny("qwen3").path
OPTIONS = ("--device", "cpu", "--threads", 1, "--ctx", 300)

# It shows how it was started, asks the server for its model, and may wait for a signal.
AGENT = """
import json, os, signal, sys, urllib.request
env, words = dict(os.environ), sys.argv[1:]
if "ask" in words:
    asked = urllib.request.Request(env["OLLAMA_API_BASE"] + "/api/tags")
    asked.add_header("Authorization", "Bearer " + env["OLLAMA_API_KEY"])
    env["listed"] = json.load(urllib.request.urlopen(asked))["models"][0]["name"]
env["interruptible"] = signal.getsignal(signal.SIGINT) != signal.SIG_IGN
print(json.dumps({"env": env, "words": words}), flush=True)
if "wait" in words:
    signal.pause()
sys.exit(7)
"""


@pytest.fixture
def agents(cli, tmp_path):
    for name in "claude", "codex", "aider":
        (tmp_path / name).write_text(f"#!{sys.executable}{AGENT}")
        (tmp_path / name).chmod(0o700)
    cli.env["PATH"] = f"{tmp_path}:{os.environ['PATH']}"


def test_the_agent_reaches_the_server_and_gives_the_status(cli, agents):
    words = ("launch", "aider", MODEL, *OPTIONS, "--api-key", "sesame", "--", "ask", "--help")
    with socket.socket() as proxy:  # which refuses, since it does not listen
        proxy.bind(("127.0.0.1", 0))
        cli.env["http_proxy"] = f"http://127.0.0.1:{proxy.getsockname()[1]}"
        done = cli.call(*words)
    seen = json.loads(done.stdout)
    assert done.returncode == 7 and seen["env"]["interruptible"]
    assert seen["words"][:2] == ["--model", "ollama_chat/" + seen["env"]["listed"]]
    assert seen["words"][-2:] == ["ask", "--help"] and "sesame" not in str(seen["words"])
    assert b"300 tokens is short for aider" in done.stderr
    assert [path.name for path in cli.home.iterdir()] in ([], [".cache"])


def test_ctrl_c_is_the_agents_and_sigterm_is_passed_on(cli, agents):
    with cli.start("launch", "codex", MODEL, *OPTIONS, "--", "wait") as process:
        words = json.loads(process.stdout.readline())["words"]
        process.send_signal(signal.SIGINT)
        process.send_signal(signal.SIGINT)
        process.terminate()
        assert process.wait() == 128 + signal.SIGTERM
    config = tomllib.loads("\n".join(words[1:-1:2]))
    assert config["model_context_window"] == 300
    assert config["model_providers"][config["model_provider"]]["base_url"].endswith("/v1")


def test_what_is_printed_starts_the_agent_from_a_shell(cli, agents):
    script = cli.output("launch", "claude", MODEL, *OPTIONS, "--print", "--", "it's $a b")
    shell = subprocess.run(["sh", "-c", script], env=cli.env, capture_output=True, check=False)
    seen = json.loads(shell.stdout)
    settings = json.loads(seen["words"][1])["env"]
    assert settings["ANTHROPIC_BASE_URL"] == "http://127.0.0.1:8080"
    assert settings["CLAUDE_CODE_MAX_CONTEXT_TOKENS"] == "300"
    assert seen["words"][2:] == ["it's $a b"] and seen["env"]["ANTHROPIC_AUTH_TOKEN"]


def test_wrong_calls(cli):
    cli.env["PATH"] = "/nowhere"
    assert "install it with" in cli.failure("launch", "codex", "no such model")
    assert "claude|codex|aider" in cli.failure("launch", MODEL, status=2)
    assert "MODEL is missing" in cli.failure("launch", "codex", status=2)
