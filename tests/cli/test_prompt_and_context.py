"""No part of a prompt or of a reply is lost in silence."""

import json
import re

import pytest
from program import error_line, id_list
from tiny_models import Tiny, edit_json

MODEL = Tiny("qwen3_moe").path
TRAINED = json.loads((MODEL / "config.json").read_text())["max_position_embeddings"]


def test_a_prompt_and_a_file_are_joined_in_the_order_given(cli, tmp_path):
    def scored(*source, stdin=b""):
        result = cli.call("score", MODEL, *source, "--json", stdin=stdin)
        assert not result.stderr
        return json.loads(result.stdout)["logits_sha256"]

    path = tmp_path / "notes.txt"
    path.write_bytes(b"\xef\xbb\xbfthe\r\nrain\r\n")
    assert scored("-p", "Sum up", "-f", path) == scored("-p", "Sum up\n\nthe\nrain\n")
    piped = scored("--file", "-", "-p", "Sum up", stdin=path.read_bytes())
    assert piped == scored("-p", "the\nrain\n\nSum up")
    assert scored("-p", "Sum up", "-f", "-") == scored("-f", "-", stdin=b"Sum up")


def test_a_prompt_alone_tells_of_unread_input(cli):
    call = ("run", MODEL, "-p", "Sum up", "-n", 1, "--json")
    assert "not read; add --file -" in error_line(cli.call(*call, stdin=b"the rain").stderr)


@pytest.mark.parametrize(("options", "told"), [((), True), (("-n", 3), False), (("-n", 99), True)])
def test_run_says_when_the_context_cut_the_reply(cli, options, told):
    result = cli.call("run", MODEL, "--ids", "5,6", "--ctx", 9, "--ignore-eos", *options)
    assert result.returncode == 0
    assert (b"cut, since the context of 9 tokens is full; raise --ctx" in result.stderr) == told


@pytest.mark.parametrize("command", [("run", "--ids", 5, "-n", 1), ("chat",)])
def test_a_context_past_the_trained_length_is_announced(cli, command):
    def notes(context):
        return cli.call(command[0], MODEL, *command[1:], "--ctx", context).stderr.decode()

    assert f"past the model's trained length of {TRAINED} " in notes(TRAINED + 1)
    assert "trained" not in notes(TRAINED)


def test_an_overflow_names_the_limit(cli, tmp_path):
    model = Tiny("qwen3_moe").copy(tmp_path)
    edit_json(model / "config.json", max_position_embeddings=64)
    run = ("run", model, "--ids", id_list([5] * 65))
    assert "raise --ctx, which is the limit" in cli.failure(*run, "--ctx", 32)
    assert re.search("holds 64;.* trained length is the limit", cli.failure(*run))
    assert "--ctx" not in cli.failure(*run)


def test_an_overflow_names_the_budget(cli, tmp_path):
    model = Tiny("qwen3_moe").copy(tmp_path)
    edit_json(model / "config.json", max_position_embeddings=2**24)
    options = ("--device", "cpu", "--precision", "f32", "--prompt-cache", "off")
    least = cli.json("plan", model, *options)["ram"]["least_bytes"]
    chat = cli.call("chat", model, *options, "--memory", least + 2**23, stdin=b"#" * 50_000)
    assert "raise --memory: the budget is the limit" in error_line(chat.stderr)
