"""Runs the program as an MPI job on this machine."""

import contextlib
import json
import os
import re
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
from program import PROGRAM, TIMEOUT_S, Program

needs_mpi = pytest.mark.skipif(
    not shutil.which("mpirun") or not PROGRAM.with_name("libmoestream-mpi.so").exists(),
    reason="needs Open MPI, and a build that found it",
)

# Naming the transport spares Open MPI a search for network cards.
MPIRUN = ["mpirun", "--allow-run-as-root", "--oversubscribe", "--mca", "pml", "ob1"]
LOCAL = [*MPIRUN, "--mca", "btl", "self,vader", "--mca", "odls_base_sigkill_timeout", "0"]


def own_lines(stderr):
    """What the program wrote, without the launcher's remarks."""
    return re.findall(r"^moestream: (.*)", stderr.decode(errors="replace"), re.MULTILINE)


def children(pid):
    lists = Path(f"/proc/{pid}/task").glob("*/children")
    return [int(child) for path in lists for child in path.read_text().split()]


def rank_pid(job, rank):
    """The process of a rank, among the descendants of `job`."""
    pending = [job.pid]
    for pid in pending:
        with contextlib.suppress(OSError):
            if b"\0OMPI_COMM_WORLD_RANK=%d\0" % rank in Path(f"/proc/{pid}/environ").read_bytes():
                return pid
            pending += children(pid)
    raise LookupError(f"rank {rank} is not running")


class Ranks(Program):
    """Calls go to `count` ranks. An argument that is a list has a value for each of them."""

    def __init__(self, home, count, launcher=LOCAL):
        super().__init__(home)
        self.count, self.launcher = count, launcher
        self.env["ASAN_OPTIONS"] += ":detect_leaks=0"  # Open MPI frees little

    @contextlib.contextmanager
    def launch(self, *words):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        command = [*self.launcher, *map(str, words)]
        with subprocess.Popen(
            command, env=self.env, bufsize=0, start_new_session=True, **pipes
        ) as job:
            try:
                yield job
            finally:
                for rank in range(self.count if job.poll() is None else 0):
                    with contextlib.suppress(LookupError, ProcessLookupError):
                        os.kill(rank_pid(job, rank), signal.SIGKILL)
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(job.pid, signal.SIGKILL)

    def start(self, *args):
        words = []
        for rank in range(self.count):
            own = [arg[rank] if isinstance(arg, list) else arg for arg in args]
            words += [":", "-n", 1, PROGRAM, *own, "--cluster"]
        return self.launch(*words[1:])

    def helper(self, name, *args):
        """The output lines of one of the programs in tests/cluster."""
        with self.launch("-n", self.count, PROGRAM.with_name(name), *args) as job:
            stdout, stderr = job.communicate(timeout=TIMEOUT_S)
        assert job.returncode == 0, stderr
        return stdout.decode().splitlines()

    def failure(self, *args):
        result = self.call(*args)
        assert result.returncode == 1 and not result.stdout, result.stderr
        (line,) = own_lines(result.stderr)
        return line


def layer_count(folder):
    config = json.loads((folder / "config.json").read_text())
    return config.get("text_config", config)["num_hidden_layers"]


def deepened(tiny, parent, layers):
    """A copy of a fixture, with its last layer repeated until there are so many."""
    have = layer_count(tiny.folder)
    if have >= layers:
        return tiny.path

    def repeat(tensors):
        last = f".layers.{have - 1}."
        # A draft layer is numbered on from the last.
        tensors = {name: t for name, t in tensors.items() if f".layers.{have}." not in name}
        return tensors | {
            name.replace(last, f".layers.{layer}."): tensor
            for name, tensor in tensors.items()
            for layer in range(have, layers)
            if last in name
        }

    folder = tiny.rewrite(parent / tiny.name, repeat)
    config = json.loads((folder / "config.json").read_text())
    text = config.get("text_config", config)
    text["num_hidden_layers"] = layers
    if (period := text.get("full_attention_interval")) and "layer_types" not in text:
        kinds = ["linear_attention" if (i + 1) % period else "full_attention" for i in range(have)]
        text["layer_types"] = kinds
    for key in {"layer_types", "mlp_layer_types"} & text.keys():
        text[key] += text[key][-1:] * (layers - have)
    if have in (linear := text.get("linear_attn_config", {}).get("kda_layers", [])):
        linear += range(have + 1, layers + 1)  # counted from 1
    (folder / "config.json").write_text(json.dumps(config))
    return folder
