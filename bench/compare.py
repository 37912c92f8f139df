#!/usr/bin/env python3
"""Times moestream and its peers in turn: same file, threads and memory limit, cold cache."""

import argparse
import json
import os
import random
import resource
import shlex
import statistics
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from capped import Cgroup, cgroup, make_cold, parse_size
from client import listening, started

Figures = dict[str, float]
Engine = Callable[[argparse.Namespace, Cgroup, list[int]], Figures]

# Sampled, because a random model that repeats one token would flatter any expert cache.
_SAMPLING = {"temperature": 1, "top_k": 40, "top_p": 1, "min_p": 0, "seed": 1}


def _moestream(program: Path, args: argparse.Namespace, group: Cgroup, ids: list[int]) -> Figures:
    command = [program, "run", args.model, "--json", "--ids", ",".join(map(str, ids))]
    command += ["--device", "cpu", "--threads", args.threads, "--ctx", args.ctx]
    command += ["--max-tokens", args.tokens, "--ignore-eos", "--draft", "off"]
    for name, value in _SAMPLING.items():
        command += ["--" + name.replace("_", "-"), value]
    command += [] if args.memory else ["--preload"]
    launch = time.monotonic()
    with started(command + args.moestream_args, group.start) as child:
        output = child.communicate()[0]
        if child.returncode:
            raise ChildProcessError("no reply")
    elapsed, stats = time.monotonic() - launch, json.loads(output)["stats"]
    return {
        "prefill_tok_s": stats["prefill_tok_s"],
        "decode_tok_s": stats["decode_tok_s"],
        "first_token_s": elapsed - (args.tokens - 1) / stats["decode_tok_s"],
        "first_token_gb": (stats["bytes_read"] - stats["decode_bytes_read"]) / 1e9,
    }


def _llama_cpp(args: argparse.Namespace, group: Cgroup, ids: list[int]) -> Figures:
    command = [args.llama_server, "-m", args.model]
    command += ["-t", args.threads, "-c", args.ctx, "-np", 1, "-ngl", 0]
    # Repacking copies the weights out of the mapping, which a limit below their size forbids.
    command += ["--no-repack", "--no-warmup"] if args.memory else []
    body = {
        "prompt": ids,
        "n_predict": args.llama_tokens or args.tokens,
        "ignore_eos": True,
        **_SAMPLING,
    }
    launch = time.monotonic()
    with listening(command + args.llama_args, group.start) as client:
        loading = time.monotonic() - launch
        reply = json.loads(client.ask("/completion", body))
    timings = reply["timings"]
    return {
        "prefill_tok_s": timings["prompt_per_second"],
        "decode_tok_s": timings["predicted_per_second"],
        "first_token_s": loading + timings["prompt_ms"] / 1000,
    }


def _ik_llama_cpp(args: argparse.Namespace, group: Cgroup, ids: list[int]) -> Figures:
    """Its benchmark makes up a prompt of the same length, decodes after it, and does not sample."""
    command = [args.ik_bench, "-m", args.model, "-t", args.threads, "-r", 1, "-o", "json", "-w", 0]
    command += ["-p", len(ids), "-n", 0, "-gp", f"{len(ids)},{args.llama_tokens or args.tokens}"]
    with started(command + args.ik_args, group.start) as child:
        output = child.communicate()[0]
        if child.returncode:
            raise ChildProcessError("no figures")
    prefill, decode = (test["avg_ts"] for test in json.loads(output[output.index(b"[") :]))
    return {"prefill_tok_s": prefill, "decode_tok_s": decode}


def _gigabytes_read() -> float:
    return resource.getrusage(resource.RUSAGE_CHILDREN).ru_inblock * 512 / 1e9


def _measure(engine: Engine, args: argparse.Namespace, ids: list[int]) -> Figures:
    make_cold(args.model)
    before = _gigabytes_read()
    with cgroup(args.memory) as group:
        figures = engine(args, group, ids)
        return figures | {"read_gb": _gigabytes_read() - before, "peak_gib": group.peak() / 2**30}


def _print_table(medians: dict[str, Figures]) -> None:
    rows, ours = dict(medians), medians["moestream"]
    for peer, theirs in list(medians.items())[1:]:
        rows[f"over {peer}"] = {key: ours[key] / theirs[key] for key in ours if theirs.get(key)}
    names = list(ours)
    print("| Engine | " + " | ".join(names) + " |\n|---" + "|--:" * len(names) + "|")
    for label, row in rows.items():
        cells = [f"{row[name]:.2f}" if name in row else "" for name in names]
        print(f"| {label} | " + " | ".join(cells) + " |")


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    add = parser.add_argument
    add("model", type=Path)
    add("--moestream", default=Path(__file__).parent.parent / "build/moestream", help="program")
    add("--baseline", type=Path, help="another build of moestream")
    add("--llama-server", help="llama.cpp's, built natively")
    add("--ik-bench", help="ik_llama.cpp's llama-bench, likewise")
    add("--memory", type=parse_size, help="cgroup limit; without one, weights are loaded first")
    add("--threads", type=int, default=len(os.sched_getaffinity(0)), help="of each engine")
    add("--prompt", type=int, default=512, help="tokens in")
    add("--tokens", type=int, default=32, help="tokens out")
    add("--llama-tokens", type=int, help="fewer for the two llama.cpps, where they are slow")
    add("--runs", type=int, default=3, help="of each engine")
    add("--moestream-args", type=shlex.split, default=[], help="as in ='--isa avx2'")
    add("--llama-args", type=shlex.split, default=[], help="as in ='-fa on'")
    add("--ik-args", type=shlex.split, default="-fa 1 -rtr 1", help="likewise")
    add("--json", type=Path, help="file for the medians and every run")
    args = parser.parse_args()
    if args.tokens < 2 or min(args.prompt, args.runs) < 1:
        parser.error("a timing needs at least one run, one token in and two out")
    args.ctx = max(4096, args.prompt + args.tokens + 1)
    return args


def main() -> None:
    args = _arguments()
    engines: dict[str, Engine] = {"moestream": partial(_moestream, args.moestream)}
    if args.baseline:
        engines["baseline"] = partial(_moestream, args.baseline)
    if args.llama_server:
        engines["llama.cpp"] = _llama_cpp
    if args.ik_bench:
        engines["ik_llama.cpp"] = _ik_llama_cpp
    runs: dict[str, list[Figures]] = {name: [] for name in engines}
    for run in range(args.runs):
        ids = random.Random(run).choices(range(1000, 30000), k=args.prompt)
        for name, engine in engines.items():
            runs[name].append(_measure(engine, args, ids))
            print(name, json.dumps(runs[name][-1]), file=sys.stderr)
    medians = {
        name: {figure: statistics.median(row[figure] for row in rows) for figure in rows[0]}
        for name, rows in runs.items()
    }
    _print_table(medians)
    if args.json:
        report = {"settings": vars(args), "medians": medians, "runs": runs}
        args.json.write_text(json.dumps(report, indent=1, default=str) + "\n")


if __name__ == "__main__":
    main()
