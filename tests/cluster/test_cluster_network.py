"""Ranks in network namespaces, over TCP with 5 ms of delay, each seeing only its own layers."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys

import namespaces
import pytest
from namespaces import UNSHARE
from program import TIMEOUT_S, not_sanitized
from ranks import MPIRUN, Ranks, children, needs_mpi, own_lines, rank_pid
from tiny_models import Tiny

pytestmark = [needs_mpi, not_sanitized]

MODEL = Tiny("qwen3_5_moe")
PROMPT = ("--raw", "-p", "Once upon a time", "--seed", 1, "--ignore-eos")


@pytest.fixture
def network(cli, tmp_path):
    """The ranks, and the place where each finds its part."""
    probe = [*UNSHARE, "ip", "tuntap", "add", "name", "probe", "mode", "tun"]
    if not shutil.which("unshare") or subprocess.run(probe, capture_output=True).returncode:
        pytest.skip("needs user namespaces, /dev/net/tun and iproute2")
    place, parts = tmp_path / "model", [tmp_path / f"part{layer}" for layer in range(3)]
    place.mkdir()
    for layer, part in enumerate(parts):
        cli.output("pack", MODEL.path, "-o", part, "--layers", layer)
    launcher = [
        *UNSHARE,
        sys.executable,
        namespaces.__file__,
        "0.005",
        place,
        *parts,
        "--",
        *MPIRUN,
    ]
    return Ranks(cli.home, len(parts), launcher), place


def broken_off(network, harm):
    """Standard error of a reply that meets with harm once it has begun."""
    ranks, place = network
    with ranks.start("run", place, *PROMPT, "--ctx", 100_000, "--cluster-timeout", 3) as job:
        assert job.stdout.read(1), job.stderr.read()
        harm(job)
        stderr = job.communicate(timeout=TIMEOUT_S)[1]
    assert job.returncode != 0
    return stderr


def test_the_text_is_the_same(cli, network):
    ranks, place = network
    # As JSON, since mpirun gives a rank a terminal, from which control characters are kept.
    options = (*PROMPT, "-n", 24, "--json")
    text = json.loads(ranks.output("run", place, *options))["text"]
    assert text and text == json.loads(cli.output("run", MODEL.path, *options))["text"]


def test_a_killed_rank_is_named(network):
    stderr = broken_off(network, lambda job: os.kill(rank_pid(job, 1), signal.SIGKILL))
    assert re.search(rb"rank 1\b", stderr), stderr


def test_a_cut_link_is_named(network):
    stderr = broken_off(network, lambda job: os.kill(children(job.pid)[0], signal.SIGUSR1))
    assert own_lines(stderr)[-1].startswith("rank 2 (node2) has been silent for 3 seconds"), stderr
