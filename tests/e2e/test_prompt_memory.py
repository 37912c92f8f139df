"""The budget holds while a prompt is read, rendered and tokenized, whatever its size and kind."""

import subprocess
import sys

import pytest
import wide_model
from program import DEVICE, PROGRAM, SANITIZED, TIMEOUT_S
from serving import CHAT, serving, user
from tiny_models import Tiny

pytestmark = pytest.mark.skipif(
    DEVICE != "cpu" or SANITIZED,
    reason="a GPU's driver or a sanitizer would not fit the budget",
)

BUDGET = 48 << 20
KINDS = {"words": "job 48213 took 0.42 s; ", "one word": "e", "controls": "\x01 "}

# A process's peak starts from that of its parent, which must therefore be small.
MEASURE = """
import os, sys
_, status, usage = os.wait4(os.spawnv(os.P_NOWAIT, sys.argv[1], sys.argv[1:]), 0)
unit = 1 if sys.platform == "darwin" else 1024
print(os.waitstatus_to_exitcode(status), usage.ru_maxrss * unit)
"""


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """Its experts fill the budget."""
    folder = tmp_path_factory.mktemp("prompt-memory") / "model"
    wide_model.write(folder, layers=4)
    for name in ("tokenizer.json", "tokenizer_config.json", "chat_template.jinja"):
        if (Tiny("qwen3").path / name).exists():
            (folder / name).symlink_to(Tiny("qwen3").path / name)
    return folder


def measure(cli, *words, stdin=b""):
    """The exit status, the peak memory and the errors."""
    words = [*words, "--memory", BUDGET, "--threads", 1]
    command = [sys.executable, "-S", "-c", MEASURE, PROGRAM, *map(str, words)]
    result = subprocess.run(
        command, env=cli.env, input=stdin, capture_output=True, timeout=TIMEOUT_S, check=True
    )
    status, peak = map(int, result.stdout.split()[-2:])
    return status, peak, result.stderr.decode()


def text(kind, size):
    return (KINDS[kind] * (size // len(KINDS[kind]))).encode()


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("command", [("run",), ("score",)])
def test_sizes_on_both_sides_of_the_limit(cli, model, command, kind):
    for size, said in [(500_000, "context holds"), (8_000_000, "too long to prepare")]:
        status, peak, errors = measure(cli, *command, model, "--file", "-", stdin=text(kind, size))
        assert (status, peak <= BUDGET) == (1, True)
        assert said in errors


def test_a_chat_takes_the_memory_from_its_cache_and_goes_on(cli, model):
    lines = [b"The quick brown fox jumps over the lazy dog", text("words", 400_000)]
    lines += [text("one word", 600_000)]
    lines += [b'"""', *[text("words", 100_000)] * 9, b'"""', b"/stats"]
    status, peak, errors = measure(cli, "chat", model, "-n", 2, stdin=b"\n".join(lines))
    assert (status, BUDGET / 2 < peak <= BUDGET) == (1, True)
    assert 0 < errors.index("context holds") < errors.index("too long") < errors.rindex("tok/s")
    assert errors.count("too long") == 2


def test_a_server_keeps_to_it_with_the_largest_bodies(cli, model):
    budget = 2 * BUDGET
    with serving(cli, model, "--memory", budget, "--max-body", "512K") as server:
        server.json(CHAT, {"messages": [user("The quick brown fox jumps")], "max_tokens": 2})
        for kind, size in [("words", 500_000), ("one word", 500_000), ("controls", 140_000)]:
            body = {"messages": [user(text(kind, size).decode())]}
            assert server.ask(CHAT, body).status in (400, 413)
        assert server.metrics()["memory_peak_bytes"] <= budget
