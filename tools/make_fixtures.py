#!/usr/bin/env python3
"""Writes the tiny checkpoints of tests/fixtures, each with what transformers makes of it."""

import argparse
import fnmatch
import shutil
import zlib
from collections.abc import Callable
from pathlib import Path

import torch

from hub_layout import side_shapes, trunk_shapes
from model_configs import (
    GRANITE,
    LLAMA,
    OLMOE,
    QWEN3,
    QWEN3_MOE,
    V2,
    V2_LITE,
    V3,
    Config,
    deepseek_yarn,
    qwen3_5,
    qwen3_5_moe,
)
from oracle import write_expected
from tiny_checkpoint import random_weights, write_checkpoint

Recipe = Callable[[Path], None]


def plain(config: Config, shards: int = 1, misalign: int = 0, sides: bool = False) -> Recipe:
    def make(folder: Path) -> None:
        weights = random_weights(config, trunk_shapes(config))
        beside = random_weights(config, side_shapes(config)) if sides else {}
        write_checkpoint(folder, config, weights | beside, shards, misalign)
        write_expected(folder, config, weights)

    return make


F16, F32 = {"torch_dtype": "float16"}, {"torch_dtype": "float32"}
QWEN_YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 1024}

PLAIN = {
    "deepseek_v2_lite": plain(V2_LITE, shards=3, misalign=1),
    "deepseek_v2": plain(V2 | F16 | deepseek_yarn(1.0, 0.6, factor=8, length=512)),
    "deepseek_v3": plain(V3, shards=2, sides=True),
    "qwen3_moe": plain(QWEN3_MOE | {"mlp_only_layers": [1], "num_hidden_layers": 3}, 3, 3),
    "qwen3_moe_260_experts": plain(
        QWEN3_MOE
        | {"hidden_size": 16, "moe_intermediate_size": 3, "num_experts": 260}
        | {"num_experts_per_tok": 10, "decoder_sparse_step": 2}
    ),
    "qwen3_moe_yarn": plain(
        QWEN3_MOE | F32 | {"hidden_size": 20, "norm_topk_prob": False, "rope_scaling": QWEN_YARN},
        misalign=2,
    ),
    "granitemoe": plain(GRANITE),
    "olmoe": plain(OLMOE | F16 | {"clip_qkv": 1.5}, misalign=5),
    "llama": plain(LLAMA),
    "qwen3": plain(QWEN3 | {"hidden_size": 27, "num_attention_heads": 6, "head_dim": 8}),
    "qwen3_5_moe": plain(qwen3_5_moe(num_hidden_layers=3), shards=3, sides=True),
    "qwen3_5": plain(
        qwen3_5(linear_num_value_heads=6, linear_value_head_dim=8, tie_word_embeddings=True)
    ),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="*", help="which ones, such as 'mlx_*'")
    parser.add_argument("-o", type=Path, default=Path(__file__).parent.parent / "tests/fixtures")
    args = parser.parse_args()
    torch.set_num_threads(1)
    recipes = PLAIN
    for name in fnmatch.filter(recipes, args.pattern):
        folder = args.o / name
        shutil.rmtree(folder, ignore_errors=True)
        torch.manual_seed(zlib.crc32(name.encode()))
        recipes[name](folder)
        print(f"{name}: {sum(file.stat().st_size for file in folder.iterdir()) // 1000} kB")


if __name__ == "__main__":
    main()
