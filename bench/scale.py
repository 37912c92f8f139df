#!/usr/bin/env python3
"""CPU time and peak memory of jobs at their usual size and at ten times that. Linux only."""

import argparse
import http.client
import json
import math
import os
import random
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlsplit

sys.path.insert(0, str(Path(__file__).parent.parent / "tools"))

import tensor_files

ROOT = Path(__file__).resolve().parents[1]
TINY = ROOT / "tests/fixtures/qwen3_moe"
TEMPLATE = ROOT / "tests/fuzz/seeds/tools.jinja"

# A child's peak starts from its parent's, so a small process starts it.
LAUNCHER = """import os, sys
_, status, usage = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ,
    file_actions=[(os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)]), 0)
print(usage.ru_utime + usage.ru_stime, usage.ru_maxrss)
sys.exit(status != 0)"""

Body = dict[str, Any]


class Cost(NamedTuple):
    seconds: float
    peak_kib: int


class Bench(NamedTuple):
    program: Path
    tokenizer: Path
    folder: Path

    def run(self, *words: object) -> Cost:
        command = [sys.executable, "-S", "-c", LAUNCHER, str(self.program), *map(str, words)]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        if done.returncode:
            raise SystemExit(done.stderr)
        seconds, peak = done.stdout.split()
        return Cost(float(seconds), int(peak))

    def serve(self, model: Path, route: str, bodies: Iterable[Body], *options: object) -> Cost:
        """What the requests add to a server that has started."""
        words = [self.program, "serve", model, "--port", 0, "--json", "--threads", 1, *options]
        pipes: dict[str, Any] = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        with subprocess.Popen(list(map(str, words)), **pipes) as server:
            try:
                assert server.stdout
                address = urlsplit(json.loads(server.stdout.readline())["url"]).netloc
                connection = http.client.HTTPConnection(address)
                before = _cost_so_far(server.pid)
                for body in bodies:
                    connection.request("POST", route, json.dumps(body))
                    response = connection.getresponse()
                    answer = response.read()
                    if response.status != 200:
                        raise SystemExit(answer.decode())
                after = _cost_so_far(server.pid)
                return Cost(after.seconds - before.seconds, after.peak_kib)
            finally:
                server.kill()

    def model(self, **settings: object) -> Path:
        """The tiny model, with a template that shows tools."""
        folder = shutil.copytree(TINY, self.folder / "model")
        config = json.loads((TINY / "config.json").read_text())
        config |= {"max_position_embeddings": 1 << 20} | settings
        (folder / "config.json").write_text(json.dumps(config))
        shutil.copy(TEMPLATE, folder / "chat_template.jinja")
        return folder


def _cost_so_far(pid: int) -> Cost:
    ticks = Path(f"/proc/{pid}/stat").read_text().split()[13:15]
    peak = Path(f"/proc/{pid}/status").read_text().split("VmHWM:")[1].split()[0]
    return Cost(sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK"), int(peak))


def _tokenize(unit: str, bench: Bench, size: int) -> Cost:
    path = bench.folder / "text"
    path.write_text(unit * math.ceil(size / len(unit.encode())), encoding="utf-8")
    return bench.run("tokenize", bench.tokenizer, "--file", path)


def _conversation(rounds: int, tools: int = 1, text: str = "Go on, <|im_end|> é.") -> Body:
    schema = {"type": "object", "properties": {"path": {"type": "string"}}}
    messages: list[Body] = []
    for i in range(rounds):
        call = {"id": f"call_{i}", "function": {"name": "f0", "arguments": '{"path": "a"}'}}
        messages += [
            {"role": "user", "content": text},
            {"role": "assistant", "content": "", "tool_calls": [call]},
            {"role": "tool", "tool_call_id": call["id"], "content": "Done."},
            {"role": "assistant", "content": "So."},
        ]
    functions = [{"name": f"f{i}", "parameters": schema} for i in range(tools)]
    return {"messages": messages, "tools": [{"type": "function", "function": f} for f in functions]}


def _prepare(make: Callable[[int], Body], bench: Bench, size: int) -> Cost:
    return bench.serve(bench.model(), "/tokenize", [make(size)], "--max-body", "16M")


def _many_tensors(bench: Bench, count: int) -> Path:
    """A sparse checkpoint with more experts."""
    experts = count // 6  # of three matrices, in two layers
    folder = bench.model(num_experts=experts)
    shapes: dict[str, tuple[int, ...]] = {}
    for path in folder.glob("*.safetensors"):
        for name, tensor in tensor_files.read(path).items():
            if ".experts.0." in name:
                stem, _, leaf = name.partition(".experts.0.")
                shapes |= {f"{stem}.experts.{i}.{leaf}": tensor.shape for i in range(experts)}
            elif name.endswith("mlp.gate.weight"):
                shapes[name] = (experts, tensor.shape[1])
            elif ".experts." not in name:
                shapes[name] = tensor.shape
        path.unlink()
    (folder / tensor_files.INDEX).unlink()
    tensors = {name: tensor_files.Tensor("BF16", shape) for name, shape in shapes.items()}
    tensor_files.write_hollow(folder / "model.safetensors", tensors)
    return folder


def _open(bench: Bench, count: int) -> Cost:
    return bench.run("run", _many_tensors(bench, count), "--ids", "5,6", "-n", 1, "--threads", 1)


def _pack(bench: Bench, count: int) -> Cost:
    return bench.run("pack", _many_tensors(bench, count), "-o", bench.folder / "packed")


def _requests(cache: str, bench: Bench, count: int) -> Cost:
    prompts = (random.Random(i).choices(range(3, 256), k=70) for i in range(count))
    bodies = ({"prompt": prompt, "max_tokens": 2} for prompt in prompts)
    options = ("--cache-dir", bench.folder / "cache") if cache == "disk" else ()
    return bench.serve(bench.model(), "/v1/completions", bodies, "--prompt-cache", cache, *options)


def _prefill(bench: Bench, count: int) -> Cost:
    body = {"prompt": random.Random(0).choices(range(3, 256), k=count), "max_tokens": 1}
    return bench.serve(bench.model(), "/v1/completions", [body], "--prompt-cache", "off")


_PROSE = (ROOT / "models/demo/LICENSE-PYTHON.rst").read_text(encoding="utf-8")  # is never edited
JOBS: list[tuple[str, int, Callable[[Bench, int], Cost]]] = [
    ("Tokenize: bytes of prose", 10**6, partial(_tokenize, _PROSE)),
    ("Tokenize: bytes of one word", 10**6, partial(_tokenize, "inthemanner")),
    ("Tokenize: bytes of spaces", 10**6, partial(_tokenize, " ")),
    ("Tokenize: bytes of digits", 10**6, partial(_tokenize, "1234567")),
    ("Tokenize: bytes of Chinese", 10**6, partial(_tokenize, "混合专家模型")),
    ("Tokenize: bytes of combining marks", 10**6, partial(_tokenize, "\u0301\u0323")),
    ("Tokenize: bytes of cut-off control tokens", 10**6, partial(_tokenize, "<|im_")),
    ("Chat prompt: messages", 4000, partial(_prepare, lambda n: _conversation(n // 4))),
    ("Chat prompt: tools", 2000, partial(_prepare, lambda n: _conversation(1, n))),
    (
        "Chat prompt: bytes of one message",
        10**6,
        partial(_prepare, lambda n: _conversation(1, 1, "A <|im_end|> " * (n // 13))),
    ),
    ("Open and run: tensors", 9000, _open),
    ("Pack: tensors", 9000, _pack),
    ("Serve: requests", 200, partial(_requests, "off")),
    ("Serve: requests, with the cache on disk", 200, partial(_requests, "disk")),
    ("Prefill: tokens", 2000, _prefill),
]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--moestream", type=Path, default=ROOT / "build/moestream")
    parser.add_argument("--tokenizer", type=Path, default=ROOT / "models/demo")
    parser.add_argument("--only", default="", help="the jobs whose names hold this")
    args = parser.parse_args()
    print("| Job | Size | CPU, s | At ten times | Ratio | Peak, MiB | At ten times |")
    print("|---|---|---|---|---|---|---|")
    for name, size, job in (row for row in JOBS if args.only in row[0]):
        costs = []
        for factor in (1, 10):
            with tempfile.TemporaryDirectory() as folder:
                bench = Bench(args.moestream, args.tokenizer, Path(folder))
                costs.append(job(bench, size * factor))
        small, large = costs
        print(
            f"| {name} | {size:,} | {small.seconds:.2f} | {large.seconds:.2f} "
            f"| {large.seconds / max(small.seconds, 0.01):.1f} "
            f"| {small.peak_kib >> 10} | {large.peak_kib >> 10} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
