"""Options at their edges, and the files that the user names."""

import io
import json
import os
import re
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


def test_an_empty_path_is_a_wrong_call(cli):
    for option in "--logits", "--cache-dir":
        assert f"{option} is empty" in cli.failure(*SCORE, option, "", status=2)
    assert "MODEL is missing" in cli.failure("score", "", "--ids", "5", status=2)


def test_text_that_is_not_utf8_is_named_and_kept_out_of_a_chat(cli, tmp_path):
    bad, path = os.fsdecode(b"a\xff"), tmp_path / "chat.json"
    for call in ("run", MODEL, "-p", "a"), ("chat", MODEL):
        assert re.search("system.* UTF-8 at byte 1;", cli.failure(*call, "--system", bad))
    lines = os.fsencode(f"\ufeff/system S\r\n/system {bad}\r\n{bad}\r\n/save {path}")
    chat = cli.call("chat", MODEL, "-n", 1, stdin=lines)
    assert (chat.returncode, chat.stderr.count(b"UTF-8 at byte 1;")) == (1, 2)
    assert json.loads(path.read_text())["messages"] == [{"role": "system", "content": "S"}]


def test_options_as_other_programs_spell_them(cli):
    ours = ("--ctx", 2048, "--temperature", 2, "--top-p", 0.9, "--seed", 3, "--max-tokens", 9)
    theirs = ("-c", "2k", "--temp", 2, "--top_p=0.9", "-s", 3, "--n-predict", 9, "-v")
    expected = cli.output("run", MODEL, "-p", "Hi", *ours)
    assert cli.output("run", f"--model={MODEL}", "Hi", *theirs) == expected
    assert cli.json("plan", MODEL, "--ctx-size", "32K")["context"] == 32768
    assert subprocess.check_output([PROGRAM, "tokenize", "-m", MODEL, "-p", ""]) == b"[]\n"
    assert cli.output("-v") == cli.output("--version")


def test_values_that_ask_llama_cpp_for_a_default(cli):
    plain = cli.json("plan", MODEL, "--no-forecast", "--device", "cpu")
    theirs = cli.json("plan", MODEL, "--no-forecast", "-c", 64, "-c", 0, "-ngl", -1, "-ngl", 0)
    assert theirs["context"] == plain["context"] != 64 and "vram" not in theirs
    unlimited = ("--ids", 5, "--ignore-eos", "-c", 20, "-n", 2, "-n", -1, "--temp", 1)
    run = cli.json("run", MODEL, *unlimited, "--seed", 7, "--seed", -1)
    assert len(run["ids"]) == 19 and run["sampling"]["seed"] != 7


def test_help_for_one_command(cli):
    assert cli.output("help", "list") == cli.output("list", "--help") != cli.output("help")


@pytest.mark.parametrize("count", ["k", "2kb", "17m", "18014398509481985k"])
def test_a_wrong_multiple_is_refused(cli, count):
    assert f"not '{count}'" in cli.failure(*SCORE, "--ctx", count, status=2)


def test_a_mistyped_option_is_set_right(cli):
    assert cli.failure(*SCORE, "--treads", 1, status=2).endswith("did you mean --threads?")
    assert cli.failure(*SCORE, "--mem", "1G", status=2).endswith("did you mean --memory?")
    assert cli.failure(*SCORE, "--colour", status=2).endswith("see moestream score --help")
