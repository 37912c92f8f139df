#!/usr/bin/env python3
"""Writes DeepSeek V4.1 Flash at its real widths, with random weights and some of its layers.

A layer takes 4.3 GB in MLX's layout and 7.4 GB in the official one. The Engram tables have their
full size, as holes in sparse files: every row reads as zeros.
"""

import sys
from functools import partial
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parent.parent / "tools"))

import workloads
from deepseek_v41_layout import (
    FLASH,
    MX_GROUP,
    OFFICIAL_SETTINGS,
    Kind,
    Shape,
    deepseek_v41,
    tensors_of,
)
from made_up_tokenizer import write_tokenizer
from make_checkpoint import Entries, normal_bfloat16, pick, quantized
from model_configs import Config
from random_file import Fill, append_fills, normal, random_bytes
from tensor_files import INDEX, Tensor, header, write_hollow, write_json

_RATIOS = [0] * 2 + [2] * 18 + [1] * 20
# With fewer layers, those that have a part to themselves come first.
_BY_INTEREST = list(dict.fromkeys([14, 20, 1, 24, *range(len(_RATIOS))]))
# From 1/32 to 7.5, in both signs.
_E4M3_CODES = np.array([byte & 0x80 | 0x10 + byte % 0x40 for byte in range(256)], np.uint8)
_E4M3_RMS, _E2M1_RMS = 2.3, 2.9


def _config(folder: Path, layers: int) -> Config:
    kept = sorted(_BY_INTEREST[:layers])

    def among(*real: int) -> list[int]:
        return [kept.index(layer) for layer in real if layer in kept]

    return deepseek_v41(
        folder,
        compress_ratios=[_RATIOS[layer] for layer in kept],
        kv_source_layer_ids=among(2, 8, 14, 20),
        index_source_layer_ids=among(2, 8, 14, 20, 24, 28, 32, 36),
        candidate_source_layer_id=[*among(20), -1][0],
        engram_layer_ids=among(1, 14),
    )


def _scaled(module: str, kind: Kind, shape: Shape, rms: float) -> Entries:
    rows, cols = shape
    if kind == Kind.FP4:
        codes, unit = Tensor("I8", (rows, cols // 2)), _E2M1_RMS
        yield f"{module}.weight", codes, Fill(module, codes.size, 1, random_bytes)
    else:
        codes, unit = Tensor("F8_E4M3", shape), _E4M3_RMS
        yield f"{module}.weight", codes, Fill(module, codes.size, 1, partial(pick, _E4M3_CODES))
    scales = Tensor("F8_E8M0", (rows // MX_GROUP if kind == Kind.TILES else rows, cols // MX_GROUP))
    powers = np.rint(127 + np.log2(rms / unit) + np.linspace(-0.5, 0.5, 256)).astype(np.uint8)
    yield f"{module}.scale", scales, Fill(f"{module} scales", scales.size, 1, partial(pick, powers))


def _entries(name: str, kind: Kind, shape: Shape, official: bool, out_gain: float) -> Entries:
    module = name.removesuffix(".weight")
    gain = out_gain if module.endswith(("wo_b", "w2")) else 1.0
    rms = 1.0 if module.endswith("embed") else gain / shape[-1] ** 0.5
    around = (1.0, 0.01) if len(shape) == 1 else (0.0, rms)
    if kind == Kind.F32:
        tensor = Tensor("F32", shape)
        yield name, tensor, Fill(name, tensor.size // 4, 4, partial(normal, *around))
    elif kind == Kind.BF16 or (official and kind == Kind.MATRIX):
        tensor = Tensor("BF16", shape)
        yield name, tensor, Fill(name, tensor.size // 2, 2, partial(normal_bfloat16, *around))
    elif official:
        yield from _scaled(module, kind, shape, rms)
    else:
        yield from quantized(module, shape, 2, rms)


def main() -> None:
    parser = workloads.argument_parser(__doc__, ["official", "mlx"])
    args = parser.parse_args()
    official = args.model == "official"
    args.output.mkdir(parents=True)
    write_tokenizer(args.output, FLASH["vocab_size"])
    config = _config(args.output, args.layers or len(_RATIOS))
    mlx_settings = {"group_size": 64, "bits": 2, "mode": "affine"}
    config |= (
        {"quantization_config": OFFICIAL_SETTINGS} if official else {"quantization": mlx_settings}
    )

    # As published: a shard for each layer, and one for each table.
    shards: dict[str, dict[str, tuple[Tensor, Fill]]] = {}
    for name, kind, shape in tensors_of(config):
        layer = name.split(".")[1] if name.startswith("layers.") else "ends"
        shard = shards.setdefault(
            f"{'table' if kind == Kind.ROWS else 'model'}-{layer}.safetensors", {}
        )
        for plane, tensor, fill in _entries(name, kind, shape, official, args.out_gain):
            shard[plane] = tensor, fill
    for file, shard in shards.items():
        path = args.output / file
        tensors = {name: tensor for name, (tensor, _) in shard.items()}
        if args.hollow or file.startswith("table"):
            write_hollow(path, tensors)
        else:
            path.write_bytes(header(tensors))
            append_fills(path, [fill for _, fill in shard.values()], args.seed)
    owners = {name: file for file, shard in shards.items() for name in shard}
    write_json(args.output / INDEX, {"weight_map": owners})
    write_json(args.output / "config.json", config)  # last: an unfinished folder is no model
    print(f"{args.output}: {len(owners)} tensors")


if __name__ == "__main__":
    main()
