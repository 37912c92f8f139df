#!/usr/bin/env python3
"""Writes an MLX 4-bit checkpoint of a real model's shape, with random weights."""

import math
import re
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parent.parent / "tools"))

import workloads
from hub_layout import text_config
from made_up_tokenizer import write_tokenizer
from model_configs import Config
from qwen4_layout import TABLE, hash_numbers
from random_file import Fill, append_fills, normal, random_bytes
from tensor_files import Tensor, header, plan_shards, write_hollow, write_json

_GROUP = 64
_SHARD_BYTES = 5 << 30

Entries = Iterator[tuple[str, Tensor, Fill]]


def _bfloat16(values: np.ndarray) -> np.ndarray:
    return (values.astype(np.float32).view(np.uint32) >> 16).astype(np.uint16)


def normal_bfloat16(mean: float, spread: float, rng: np.random.Generator, n: int) -> np.ndarray:
    return _bfloat16(normal(mean, spread, rng, n))


def pick(choices: np.ndarray, rng: np.random.Generator, count: int) -> np.ndarray:
    return choices.take(random_bytes(rng, count))


def quantized(module: str, shape: tuple[int, ...], bits: int, rms: float) -> Entries:
    *outer, inputs = shape
    codes = Tensor("U32", (*outer, inputs * bits // 32))
    yield f"{module}.weight", codes, Fill(module, codes.size, 1, random_bytes)
    # Scales vary in size and sign. Each bias, picked by the same random byte, centres its group.
    sizes = np.linspace(0.75, 1.25, 128) * rms / math.sqrt((4**bits - 1) / 12)
    scales = np.concatenate([sizes, -sizes])
    groups = Tensor("BF16", (*outer, inputs // _GROUP))
    for plane, choices in (("scales", scales), ("biases", scales * (1 - 2**bits) / 2)):
        draw = partial(pick, _bfloat16(choices))
        yield f"{module}.{plane}", groups, Fill(f"{module} groups", groups.size // 2, 2, draw)


def _unquantized(name: str, shape: tuple[int, ...], rms: float) -> Entries:
    count = math.prod(shape)
    if name.endswith("A_log"):
        yield name, Tensor("F32", shape), Fill(name, count, 4, partial(normal, -1.5, 0.7))
        return
    if "conv1d" in name:
        shape = (shape[0], shape[2], 1)
    draw = partial(normal_bfloat16, *((1.0, 0.05) if len(shape) == 1 else (0.0, rms)))
    yield name, Tensor("BF16", shape), Fill(name, count, 2, draw)


def _mlx_name(config: Config, name: str) -> str:
    nested = "text_config" in config
    return "language_model." + name.replace(".language_model", "") if nested else name


def _write_ngram_table(folder: Path, config: Config) -> None:
    """At its full size, but as a sparse file: every row reads as zeros."""
    shapes = workloads.stacked_shapes(config, "switch_mlp")
    rows, width = next(shape for name, shape in shapes.items() if TABLE in name)
    planes = {f"ngram.{name}": Tensor("BF16", (rows, width // 32)) for name in ("scales", "biases")}
    planes["ngram.weight"] = Tensor("U32", (rows, width // 8))
    numbers = {
        _mlx_name(config, name): Tensor("I64", (len(row),), np.array(row, "<i8").tobytes())
        for name, row in hash_numbers(config).items()
    }
    write_hollow(folder / "ngram-table.safetensors", numbers | planes)


def _entries(config: Config, out_gain: float, head: bool = False) -> Entries:
    for name, shape in workloads.stacked_shapes(config, "switch_mlp", head).items():
        if TABLE in name or "visual" in name:
            continue
        name = name if head else _mlx_name(config, name)
        module, rms = name.removesuffix(".weight"), workloads.weight_rms(name, shape[-1], out_gain)
        router = re.search(r"[._]gate$", module)
        if len(shape) == 1 or shape[-1] % _GROUP or (router and "kv_lora_rank" in config):
            yield from _unquantized(name, shape, rms)
            continue
        if router:
            config["quantization"][module] = {"group_size": _GROUP, "bits": 8}
        yield from quantized(module, shape, 8 if router else 4, rms)


def _write_head(path: Path, config: Config, out_gain: float, seed: int) -> None:
    entries = list(_entries(config, out_gain, head=True))
    path.write_bytes(header({name: tensor for name, tensor, _ in entries}))
    append_fills(path, [fill for _, _, fill in entries], seed)


def main() -> None:
    parser = workloads.argument_parser(__doc__)
    parser.add_argument("--head", action="store_true", help="add qwen35's MTP head beside it")
    args = parser.parse_args()
    if args.head and args.model != "qwen35":
        parser.error("--head needs the model qwen35")
    config = workloads.real_config(args.model, args.layers)
    config["quantization"] = {"group_size": _GROUP, "bits": 4, "mode": "affine"}
    config["quantization_config"] = config["quantization"]
    entries = list(_entries(config, args.out_gain))
    tensors = {name: tensor for name, tensor, _ in entries}
    fills = {name: fill for name, _, fill in entries}
    total = sum(tensor.size for tensor in tensors.values())

    args.output.mkdir(parents=True)
    shards = plan_shards(args.output, tensors, math.ceil(total / _SHARD_BYTES))
    for number, (path, shard) in enumerate(shards.items(), 1):
        if args.hollow:
            write_hollow(path, shard)
            continue
        path.write_bytes(header(shard, misalign=number))  # MLX does not pad its headers
        append_fills(path, [fills[name] for name in shard], args.seed)
    if args.model.startswith("qwen4"):
        _write_ngram_table(args.output, config)
    if args.head:
        _write_head(args.output / "mtp.safetensors", config, args.out_gain, args.seed)
    write_tokenizer(args.output, text_config(config)["vocab_size"], template_file=True)
    write_json(args.output / "config.json", config)  # last: an unfinished folder is no model
    print(f"{args.output}: {total / 1e9:.2f} GB")


if __name__ == "__main__":
    main()
