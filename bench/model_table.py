#!/usr/bin/env python3
"""Prints the table of models in docs/getting-started.md, from `moestream plan`.

Each model is planned from sparse files of its real shape, so nothing is downloaded, and little
disk is used. No GPU is needed: the VRAM column is worked out from the CPU's plan.
"""

import argparse
import json
import math
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

_GIB = 1 << 30
_CONTEXT = 32768
_CUDA_CONTEXT_BYTES = 265 << 20  # as docs/gpu.md gives it


class Model(NamedTuple):
    name: str
    memory_gib: int
    writer: str  # a script in this folder, and its arguments


_MODELS = [
    Model("`ggml-org/gpt-oss-20b-GGUF`", 4, "make_gguf.py gpt-oss"),
    Model("`mlx-community/Qwen3.5-35B-A3B-4bit`", 4, "make_checkpoint.py qwen35"),
    Model("Qwen4-35B-A3B, as a 4-bit MLX conversion", 6, "make_checkpoint.py qwen4-35b"),
    Model("`google/gemma-4-26B-A4B-it-qat-q4_0-gguf`", 6, "make_gguf.py gemma4"),
    Model(
        "`lmstudio-community/Inkling-2-Mini-GGUF:Q4_K_M`", 12, "make_gguf.py inkling --type Q4_K_M"
    ),
    Model(
        "`unsloth/Qwen3-Coder-30B-A3B-Instruct-GGUF:Q4_K_M`", 12, "make_gguf.py qwen3 --type Q4_K_M"
    ),
    Model("`ggml-org/gpt-oss-120b-GGUF`", 24, "make_gguf.py gpt-oss-120b"),
    Model("`mlx-community/Qwen3.8-Flash-Next-4bit`", 24, "make_checkpoint.py qwen4"),
    Model("`mlx-community/Qwen3.5-397B-A17B-4bit`", 56, "make_checkpoint.py qwen35-397b"),
    Model("`mlx-community/DeepSeek-V4.1-Flash-MLX-2bit`", 56, "make_deepseek_v41.py mlx"),
]


def _write(model: Model, folder: Path) -> Path:
    script, *words = model.writer.split()
    path = folder / ("model.gguf" if script == "make_gguf.py" else "model")
    command = [sys.executable, str(Path(__file__).with_name(script)), *words, str(path), "--hollow"]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return path


def _plan(program: Path, path: Path, memory_gib: int) -> Any:
    options = f"--memory {memory_gib}G --ctx {_CONTEXT} --device cpu --threads 8 --draft off"
    command = [str(program), "plan", str(path), *options.split(), "--no-forecast", "--json"]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def _row(model: Model, plan: Any, disk_bytes: int) -> str:
    if plan["streamed_layers"]:
        sys.exit(f"{model.name}: the dense weights do not fit in {model.memory_gib}G")
    ram = plan["ram"]
    state = ram["state_fixed_bytes"] + _CONTEXT * ram["state_bytes_per_token"]
    cached = min((ram["cache_bytes"] - state) / plan["expert_bytes"], 1)
    vram = _CUDA_CONTEXT_BYTES + ram["weight_bytes"] + ram["scratch_bytes"] + state
    cells = [
        f"{model.memory_gib}G",
        f"{math.ceil((vram + plan['routed_bytes']) / _GIB)}G",
        f"{math.ceil(disk_bytes / 1e9)} GB",
        model.name,
        f"{cached:.0%}",
        f"{math.ceil(ram['least_bytes'] / _GIB * 10) / 10}G",
    ]
    return f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--program", type=Path, default=Path("build/moestream"))
    args = parser.parse_args()
    print("| RAM | VRAM | Disk | Run this | Experts cached | Least RAM |")
    print("|--:|--:|--:|---|--:|--:|")
    for model in _MODELS:
        with tempfile.TemporaryDirectory() as folder:
            plan = _plan(args.program, _write(model, Path(folder)), model.memory_gib)
            disk_bytes = sum(f.stat().st_size for f in Path(folder).rglob("*") if f.is_file())
        print(_row(model, plan, disk_bytes), flush=True)


if __name__ == "__main__":
    main()
