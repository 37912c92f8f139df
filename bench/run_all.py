#!/usr/bin/env python3
"""Runs the CPU benchmarks of docs/performance.md, and prints each command before its results.

Each workload is written to FOLDER, and deleted after its runs, so that needs 20 GB. Peers that are
not given are left out. It takes over an hour on two cores, and a cgroup that it may divide.
"""

import argparse
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

_BENCH = Path(__file__).parent
_IQ_TYPES = ("IQ1_S", "IQ1_M", "IQ2_XXS", "IQ2_XS", "IQ2_S", "IQ3_XXS", "IQ3_S")


class Workload(NamedTuple):
    writer: str  # a script in this folder, and its arguments
    commands: list[str]  # likewise; the names in braces are filled in


def _of_ceiling(limit: str) -> str:
    bench = "{moestream} bench {model} --device cpu --prompt-tokens 32 -n 48"
    return f"capped.py --limit {limit} --cold {{model}} -- {bench}"


def _streamed(limit: str, prompt: int) -> str:
    options = f"--memory {limit} --prompt {prompt} --tokens 48 --llama-tokens 6"
    return f"compare.py {{model}} {{llama}} {options}"


_IN_RAM = "compare.py {model} {baseline} {llama} {ik}"
_SECTIONS = {
    "agent": [
        Workload(
            "make_checkpoint.py qwen4-35b",
            [*(f"agent_session.py {{model}} --limit {x}" for x in ("4G", "8G")), _of_ceiling("4G")],
        )
    ],
    "streamed": [
        Workload("make_gguf.py v2lite", [_streamed("2.5G", 512), _of_ceiling("2.5G")]),
        Workload("make_gguf.py qwen3 --type IQ2_XS", [_of_ceiling("2.5G")]),
    ],
    "families": [
        Workload(
            f"make_gguf.py {family}",
            [_streamed("4G", 16), _of_ceiling("4G"), "compare.py {model} {llama} --prompt 256"],
        )
        for family in ("gpt-oss", "gemma4", "inkling")
    ],
    "in-ram": [
        Workload(
            "make_gguf.py qwen3 --type Q4_K_M --layers 4",
            [_IN_RAM, f"{_IN_RAM} --prompt 16384 --runs 1"],
        ),
        Workload(
            "make_checkpoint.py qwen4-35b --layers 4",
            ["compare.py {model} {baseline} --prompt 4096"],
        ),
    ],
    "iq": [
        Workload(f"make_gguf.py qwen3 --type {kind} --layers 4", ["compare.py {model} {ik}"])
        for kind in _IQ_TYPES
    ],
}


def _run(command: str) -> None:
    print(f"\n$ bench/{command}", flush=True)
    script, *words = shlex.split(command)
    subprocess.run([sys.executable, _BENCH / script, *words], check=True)


def _option(name: str, program: str | None) -> str:
    return shlex.join([name, program]) if program else ""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="on the disk to be measured")
    parser.add_argument("--only", choices=_SECTIONS, action="append")
    parser.add_argument("--baseline", help="another build of moestream")
    parser.add_argument("--llama-server", help="llama.cpp's, built natively")
    parser.add_argument("--ik-bench", help="ik_llama.cpp's llama-bench, likewise")
    args = parser.parse_args()
    names = {
        "moestream": shlex.quote(str(_BENCH.parent / "build/moestream")),
        "baseline": _option("--baseline", args.baseline),
        "llama": _option("--llama-server", args.llama_server),
        "ik": _option("--ik-bench", args.ik_bench),
    }
    for section in args.only or _SECTIONS:
        for writer, commands in _SECTIONS[section]:
            with tempfile.TemporaryDirectory(dir=args.folder) as folder:
                model = Path(folder, "model.gguf" if "gguf" in writer else "model")
                names["model"] = shlex.quote(str(model))
                _run(f"{writer} {names['model']}")
                for command in commands:
                    _run(command.format_map(names))


if __name__ == "__main__":
    main()
