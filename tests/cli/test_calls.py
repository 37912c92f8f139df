"""Options at their edges, and the files that the user names."""

import io
import json
import os
import resource
import subprocess

import numpy as np
import pytest
from program import PROGRAM, TIMEOUT_S, error_line
from tiny_models import Tiny

MODEL = Tiny("qwen3_moe").path
SCORE = ("score", MODEL, "--ids", "5")


def test_the_largest_seed_is_a_seed(cli):
    options = ("--seed", 2**64 - 1, "--temperature", 5, "--ignore-eos")
    first, second = (cli.generate(MODEL, [5], 20, *options)["ids"] for _ in range(2))
    assert first == second


@pytest.mark.parametrize(
    ("command", "named"),
    [("score", "--ids"), ("tokenize", "--prompt"), ("template", "--request"), ("pack", "-o DIR")],
)
def test_a_needed_option_is_named(cli, command, named):
    assert named in cli.failure(command, MODEL, status=2)


def test_an_error_is_one_line_whatever_it_quotes(cli):
    assert "'1 2'" in cli.failure(*SCORE, "--ctx", "1\n2", status=2)
    assert "a b" in cli.failure("run", MODEL, "--file", "a\nb")


def test_two_results_cannot_share_a_file(cli, tmp_path):
    path = tmp_path / "out.npy"
    assert "out.npy" in cli.failure(*SCORE, "--logits", path, "--hidden", path, status=2)


@pytest.mark.parametrize("kind", ["link", "dangling link", "pipe"])
def test_results_go_through_links_and_pipes(cli, tmp_path, kind):
    path, behind = tmp_path / "named", tmp_path / "behind"

    def written(*call, stdin=b""):
        path.unlink(missing_ok=True)
        if kind == "pipe":
            os.mkfifo(path)
            with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as pipe:
                cli.output(*call, stdin=stdin)
                return pipe.read()
        behind.write_text("old") if kind == "link" else behind.unlink(missing_ok=True)
        path.symlink_to(behind)
        cli.output(*call, stdin=stdin)
        return behind.read_bytes()

    logits = np.load(io.BytesIO(written(*SCORE, "--logits", path)))
    assert np.array_equal(logits, cli.logits(MODEL, [5]))
    chat = written("chat", MODEL, stdin=f"/save {path}".encode())
    assert json.loads(chat) == {"version": 1, "messages": []}
    assert kind == "pipe" or behind.stat().st_mode & 0o077 == 0


def test_chat_tells_of_a_prompt_cache_that_fails(cli, tmp_path):
    def no_room():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))

    command = [PROGRAM, "chat", MODEL, "--device", "cpu", "-n", "1", "--cache-dir", tmp_path]
    chat = subprocess.run(
        command,
        input=b"x y " * 60,
        env=cli.env,
        preexec_fn=no_room,
        capture_output=True,
        timeout=TIMEOUT_S,
        check=True,
    )
    assert "prompt cache: cannot write" in error_line(chat.stderr)
