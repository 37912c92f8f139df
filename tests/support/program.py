"""Runs the program that $MOESTREAM names, on the device that $MOESTREAM_DEVICE names."""

import contextlib
import json
import os
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).resolve().parents[2]
PROGRAM = Path(os.environ.get("MOESTREAM", ROOT / "build/moestream")).resolve()
FIXTURES = ROOT / "tests/fixtures"
SHARED = Path(os.environ.get("MOESTREAM_SHARED", ROOT.parent / "shared"))
DEVICE = os.environ.get("MOESTREAM_DEVICE", "cpu")
TIMEOUT_S = 120
SANITIZED = PROGRAM.exists() and bool(re.search(b"__[at]san_init", PROGRAM.read_bytes()))
# For a slow test whose paths through the program a quicker one takes too.
not_sanitized = pytest.mark.skipif(SANITIZED, reason="shows a sanitizer nothing new")

_RUNS_A_MODEL = ("run", "chat", "score", "check", "plan", "bench")


def how_to_supply(path):
    """Why a test that reads third-party files under SHARED is skipped."""
    return f"needs {path}; set MOESTREAM_SHARED to a folder laid out as in docs/testing.md"


def needs_third_party(path):
    return pytest.mark.skipif(not path.exists(), reason=how_to_supply(path))


def id_list(ids):
    return ",".join(map(str, ids))


def error_line(stderr):
    """The one line of a failure. A GPU run may have announced its device first."""
    lines = stderr.decode(errors="replace").splitlines()
    assert len(lines) == 1 or (DEVICE != "cpu" and len(lines) == 2), stderr
    return lines[-1]


class Program:
    def __init__(self, home, program=PROGRAM):
        home.mkdir(exist_ok=True)
        self.home, self.program = home, program
        inherited = {k: v for k, v in os.environ.items() if not k.startswith(("HF_", "XDG_"))}
        self.env = inherited | {"HOME": str(home), "HF_HUB_OFFLINE": "1"}
        # A sanitizer's report must not pass for the exit status of an ordinary failure.
        for name in ("ASAN_OPTIONS", "UBSAN_OPTIONS"):
            self.env[name] = self.env.get(name, "") + ":halt_on_error=1:exitcode=99"
        known_leaks = Path(__file__).with_name("leaks.supp")
        self.env["LSAN_OPTIONS"] = f'suppressions="{known_leaks}":print_suppressions=0'

    @contextlib.contextmanager
    def start(self, *args):
        words = [str(arg) for arg in args]
        if len(words) > 1 and words[0] in _RUNS_A_MODEL and "--device" not in words:
            words[2:2] = ["--device", DEVICE]
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        with subprocess.Popen([self.program, *words], env=self.env, bufsize=0, **pipes) as process:
            try:
                yield process
            finally:
                process.kill()

    def call(self, *args, stdin=b""):
        with self.start(*args) as process:
            stdout, stderr = process.communicate(stdin, TIMEOUT_S)
        return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)

    def output(self, *args, stdin=b""):
        result = self.call(*args, stdin=stdin)
        assert result.returncode == 0, result.stderr
        return result.stdout

    def json(self, *args, stdin=b""):
        return json.loads(self.output(*args, "--json", stdin=stdin))

    def failure(self, *args, status=1):
        """The error line of a call that must fail with `status` and print no result."""
        result = self.call(*args)
        assert (result.returncode, result.stdout) == (status, b""), result.stderr
        return error_line(result.stderr)

    def logits(self, model, ids, *options):
        path = self.home / "logits.npy"
        self.output("score", model, "--ids", id_list(ids), "--logits", path, *options)
        return np.load(path)

    def hashes(self, model, ids, *options):
        score = self.json("score", model, "--ids", id_list(ids), *options)
        return score["logits_sha256"], score["state_sha256"]

    def generate(self, model, ids, count, *options):
        return self.json("run", model, "--ids", id_list(ids), "--max-tokens", count, *options)
