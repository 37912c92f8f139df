"""Servers without --memory give way to each other and to other programs, in a cgroup."""

import select
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
import wide_model
from program import DEVICE, PROGRAM, SANITIZED, TIMEOUT_S, Program
from serving import COMPLETIONS, serving
from tiny_models import Tiny

LIMIT = 400 << 20
REQUEST = {"max_tokens": 4, "temperature": 0, "ignore_eos": True, "logprobs": 1}

# Takes its memory at up to 0.5 GB/s whatever is free, says so, and keeps it until its input ends.
HOG = """
import sys, time
held = []
for _ in range(int(sys.argv[1]) >> 20):
    held.append(b"x" * (1 << 20))
    time.sleep(0.002)
print(flush=True)
sys.stdin.read()
"""


@pytest.fixture
def enter(tmp_path):
    """A program that runs its arguments in a new child of this process's memory cgroup."""
    if DEVICE != "cpu" or SANITIZED:
        pytest.skip("a GPU's driver or a sanitizer would not fit the cgroup")
    try:
        lines = Path("/proc/self/cgroup").read_text().splitlines()
        own = {line.split(":")[1]: line.split(":", 2)[2] for line in lines}
        parent = "/sys/fs/cgroup" + ("/memory" + own["memory"] if "memory" in own else own[""])
        group = Path(tempfile.mkdtemp(prefix="moestream-", dir=parent))
    except OSError as error:
        pytest.skip(f"cannot make a cgroup: {error}")
    try:
        limit = group / ("memory.limit_in_bytes" if "memory" in own else "memory.max")
        if not limit.exists():
            pytest.skip("the memory controller is not delegated to this cgroup")
        limit.write_text(str(LIMIT))
        script = tmp_path / "enter"
        script.write_text(f'#!/bin/sh\necho $$ >"{group}/cgroup.procs" && exec "$@"\n')
        script.chmod(0o700)
        yield script
    finally:
        group.rmdir()


@pytest.fixture
def confined(enter, tmp_path):
    program = tmp_path / "confined"
    program.write_text(f'#!/bin/sh\nexec "{enter}" "{PROGRAM}" "$@"\n')
    program.chmod(0o700)
    return Program(tmp_path / "home", program)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """As large as the cgroup, so that one server alone fills it."""
    folder = tmp_path_factory.mktemp("pressure") / "model"
    wide_model.write(folder, layers=8, experts=16, intermediate=4096)
    shutil.copy(Tiny("qwen3").path / "tokenizer.json", folder)
    yield folder
    shutil.rmtree(folder)


def reply(server):
    choice = server.json(COMPLETIONS, REQUEST | {"prompt": wide_model.ids(40)})["choices"][0]
    return choice["text"], choice["logprobs"]


def resident(server):
    pages = Path(f"/proc/{server.process.pid}/statm").read_text().split()
    return (int(pages[1]) - int(pages[2])) * 4096


def fill(server, expected):
    """A cache may grow over several requests."""
    for _ in range(8):
        assert reply(server) == expected
        if resident(server) > 0.6 * LIMIT:
            break
    assert resident(server) > 0.6 * LIMIT


def test_two_servers_and_then_a_program_that_takes_half(confined, enter, model):
    options = (model, "--prompt-cache", "off", "--parallel", 1, "--max-body", "64K")
    with serving(confined, *options) as first:
        with serving(confined, *options) as second:
            expected = reply(first)
            body = REQUEST | {"prompt": wide_model.ids(40)[::-1]}
            with second.sent(COMPLETIONS, body) as one, first.sent(COMPLETIONS, body) as other:
                assert one.getresponse().status == other.getresponse().status == 200
            assert reply(second) == reply(first) == expected
            assert resident(first) + resident(second) > 0.6 * LIMIT
        fill(first, expected)

        prompts = ([first_id, *wide_model.ids(300)] for first_id in range(3, 256))  # none is cached
        words = [enter, sys.executable, "-S", "-c", HOG, str(LIMIT // 2)]
        with subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as hog:
            # A prefill is the hard case: it has experts in use all over the cache.
            while not select.select([hog.stdout], [], [], 0)[0]:
                first.json(COMPLETIONS, REQUEST | {"prompt": next(prompts)})
            assert hog.stdout.readline(), "it was killed"
            assert reply(first) == expected
            assert resident(first) < LIMIT / 2
        assert hog.wait(TIMEOUT_S) == 0
        fill(first, expected)
