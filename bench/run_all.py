#!/usr/bin/env python3
"""Runs the benchmarks of docs/performance.md, and prints each command before its results.

Each workload is written to FOLDER, and deleted after its runs, so that needs 20 GB. Peers that are
not given are left out. The CPU's sections take about an hour on two cores, and a cgroup that they
may divide. Those of the GPU run only when named, and need 24 GB of VRAM.
"""

import argparse
import contextlib
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

_BENCH = Path(__file__).parent
_IQ_TYPES = ("IQ1_S", "IQ1_M", "IQ2_XXS", "IQ2_XS", "IQ2_S", "IQ3_XXS", "IQ3_S")
_FAMILIES = ("gpt-oss", "gemma4", "inkling")


class Workload(NamedTuple):
    writer: str  # a script in this folder, and its arguments
    commands: list[str]  # likewise; the names in braces are filled in


def _of_ceiling(limit: str) -> str:
    bench = "{moestream} bench {model} --device cpu --prompt-tokens 32 -n 48"
    return f"capped.py --limit {limit} --cold {{model}} -- {bench}"


def _compared(options: str) -> str:
    return f"compare.py {{model}} --moestream {{moestream}} --runs {{runs}} {options}"


def _streamed(limit: str, prompt: int) -> str:
    return _compared(f"{{llama}} --memory {limit} --prompt {prompt} --tokens 48 --llama-tokens 6")


def _session(options: str) -> str:
    return f"agent_session.py {{model}} --moestream {{moestream}} {options}"


_SHORT, _LONG, _MANY = "--prompt 4096", "--prompt 32768", "--requests 32"


def _served(what: str, options: str = "", program: str = "{moestream}") -> str:
    usual = "--draft off --prompt-cache off --preload --ctx 33024"
    return f"served.py --runs {{runs}} {what} -- {program} serve {{model}} {usual} {options}"


def _with_baseline(what: str, options: str = "") -> list[str]:
    return [_served(what, options), _served(what, options, "{baseline_program}")]


def _llama_served(what: str, options: str = "-c 4608 -np 1") -> str:
    usual = "-m {model} -ngl 99 -fa on -b 4096 -ub 4096 --cache-ram 0"
    return f"served.py --runs {{runs}} {what} -- {{llama_program}} {usual} {options}"


_BATCHED = (
    "served.py --requests 1 --requests 8 --tokens 48 -- "
    "{moestream} serve {model} --memory 2.5G --parallel 8 --draft off"
)
_IN_RAM = _compared("{baseline} {llama} {ik}")
_QWEN3, _QWEN4 = "make_gguf.py qwen3 --type Q4_K_M", "make_checkpoint.py qwen4-35b"
_CPU_SECTIONS = {
    "agent": [
        Workload(_QWEN4, [_session("--limit 4G"), _session("--limit 8G"), _of_ceiling("4G")])
    ],
    "streamed": [
        Workload(
            "make_gguf.py v2lite",
            [_streamed("2.5G", 512), _of_ceiling("2.5G"), _BATCHED, _compared("{llama}")],
        ),
        Workload("make_gguf.py qwen3 --type IQ2_XS", [_of_ceiling("2.5G")]),
    ],
    "families": [
        Workload(
            f"make_gguf.py {family}",
            [_streamed("4G", 16), _of_ceiling("4G"), _compared("{llama} --prompt 256")],
        )
        for family in _FAMILIES
    ],
    "in-ram": [
        Workload(f"{_QWEN3} --layers 4", [_IN_RAM, f"{_IN_RAM} --prompt 16384 --runs 1"]),
        Workload(f"{_QWEN4} --layers 4", [_compared("{baseline} --prompt 4096")]),
    ],
    "iq": [
        Workload(f"make_gguf.py qwen3 --type {kind} --layers 4", [_compared("{ik}")])
        for kind in _IQ_TYPES
    ],
}

_8G, _VULKAN = "--vram 8G --memory 24G", "--device vulkan --memory 24G"
_LLAMA_8G = "-c 4608 -np 1 -lm none"
_GPU_SECTIONS = {
    "gpu-qwen3": [
        Workload(
            _QWEN3,
            [
                *_with_baseline(f"{_SHORT} {_LONG} {_MANY}", "--parallel 32"),
                _llama_served(f"{_SHORT} {_LONG}", "-c 33024 -np 1"),
                _llama_served(_MANY, "-c 8192 -np 32"),
                _served(_SHORT, _8G),
                _llama_served(_SHORT, f"{_LLAMA_8G} -ncmoe 36"),
                *(
                    _llama_served(_SHORT, f"{_LLAMA_8G} -cmoe --moe-cache-mib 4400 {share}")
                    for share in ("", "--moe-cache-cpu-share 0.5")
                ),
            ],
        )
    ],
    "gpu-qwen4": [
        Workload(
            _QWEN4,
            [
                *_with_baseline(_SHORT),
                _served(_SHORT, "--memory 4G"),
                *_with_baseline(_SHORT, _8G),
                _served(_SHORT, f"{_8G} --cpu-experts off"),
                _session(f"--preload {_8G} --tokens 256"),
            ],
        )
    ],
    "gpu-v41": [
        Workload(
            "make_deepseek_v41.py mlx --layers 4",
            [*_with_baseline(_SHORT), _served(_SHORT, "--memory 4G")],
        )
    ],
    "gpu-iq": [
        Workload(f"make_gguf.py qwen3 --type {kind}", [_served(_SHORT), _served(_SHORT, _8G)])
        for kind in ("IQ3_S", "IQ2_XS")
    ],
    "gpu-families": [
        Workload(f"make_gguf.py {family}", [_served(_SHORT), _llama_served(_SHORT)])
        for family in _FAMILIES
    ],
    "vulkan": [
        Workload(
            _QWEN3,
            [
                _served(_SHORT, _VULKAN),
                _served(_SHORT, f"{_VULKAN} --vram 8G"),
                _llama_served(_SHORT, "-c 4608 -np 1 -dev Vulkan0"),
            ],
        ),
        Workload(_QWEN4, [_served(_SHORT, _VULKAN), _served(_SHORT, f"{_VULKAN} --vram 8G")]),
    ],
}
_SECTIONS = _CPU_SECTIONS | _GPU_SECTIONS


def _run(command: str) -> bool:
    print(f"\n{time.strftime('%X')} $ bench/{command}", flush=True)
    script, *words = shlex.split(command)
    return subprocess.run([sys.executable, _BENCH / script, *words]).returncode == 0


def _names(args: argparse.Namespace) -> dict[str, str]:
    """For each peer an option, which is empty without it, and the program, which is then absent."""
    names = {"moestream": shlex.quote(args.moestream), "runs": str(args.runs)}
    for name, option, program in (
        ("baseline", "--baseline", args.baseline),
        ("llama", "--llama-server", args.llama_server),
        ("ik", "--ik-bench", args.ik_bench),
    ):
        names[name] = shlex.join([option, program]) if program else ""
        if program:
            names[f"{name}_program"] = shlex.quote(program)
    return names


def _run_workload(workload: Workload, folder: Path, names: dict[str, str]) -> bool:
    model = shlex.quote(str(folder / ("model.gguf" if "gguf" in workload.writer else "model")))
    if not _run(f"{workload.writer} {model}"):
        return False
    passed = True
    for command in workload.commands:
        with contextlib.suppress(KeyError):  # it is an absent peer's
            passed &= _run(command.format(model=model, **names))
    return passed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="on the disk to be measured")
    parser.add_argument("--only", choices=_SECTIONS, action="append")
    parser.add_argument("--runs", type=int, default=3, help="of each comparison")
    parser.add_argument("--moestream", default=str(_BENCH.parent / "build/moestream"))
    parser.add_argument("--baseline", help="another build of moestream")
    parser.add_argument("--llama-server", help="llama.cpp's, built natively")
    parser.add_argument("--ik-bench", help="ik_llama.cpp's llama-bench, likewise")
    args = parser.parse_args()
    passed = True
    for section in args.only or _CPU_SECTIONS:
        for workload in _SECTIONS[section]:
            with tempfile.TemporaryDirectory(dir=args.folder) as folder:
                passed &= _run_workload(workload, Path(folder), _names(args))
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
