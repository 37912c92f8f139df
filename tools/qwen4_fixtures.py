"""Fixtures of Qwen4 and qwen4_exp as published, in FP8, and as mlx-vlm and MTPLX convert it."""

import re
from collections.abc import Callable
from functools import partial
from pathlib import Path

import mlx.core as mx
import numpy as np
import tensor_files
import torch
from fp8_fixture import BLOCK_FP8_SETTINGS, block_fp8, tensor_fp8
from gguf_fixture import LlamaCpp, convert_weights
from model_configs import END_OF_TEXT, Config
from oracle import write_expected
from qwen4_layout import (
    TABLE,
    hash_numbers,
    qwen4,
    qwen4_exp,
    qwen4_moe,
    qwen4_shapes,
    qwen4_side_shapes,
)
from tiny_checkpoint import Weights, as_stored, random_weights, write_checkpoint
from transformers.models.qwen4_moe.modeling_qwen4_moe import _build_layer_multipliers

# N-grams stop at the end of a text: once alone, twice in a row, and two tokens apart.
_ENDS = dict.fromkeys((9, 30, 31, 50, 53), END_OF_TEXT)


def qwen4_weights(config: Config, per_expert: bool = False) -> Weights:
    weights = random_weights(config, qwen4_shapes(config, per_expert))
    for name in weights:
        if re.search("input_mix|block_inject", name):  # or every gate would be near one half
            weights[name] *= 4
    numbers = {name: torch.tensor(row) for name, row in hash_numbers(config).items()}
    if config["model_type"] == "qwen4_moe":  # those that a checkpoint without them stands for
        text = config["text_config"]
        for table, name in enumerate(name for name in numbers if "multipliers" in name):
            numbers[name] = _build_layer_multipliers(
                text["vocab_size"], text["ngram_size"], table, 1234
            )
    return weights | numbers


def _shard_names(weights: Weights) -> list[str]:
    return [name for name in weights if TABLE in name]


def make_original(config: Config, folder: Path) -> None:
    weights = qwen4_weights(config)
    beside = random_weights(config, qwen4_side_shapes(config))
    write_checkpoint(folder, config, weights | beside, shards=3)
    write_expected(folder, config, weights, _ENDS)


def make_fp8(config: Config, folder: Path) -> None:
    meant = qwen4_weights(config, per_expert=True)
    stored, shards = dict(meant), _shard_names(meant)
    for name in [name for name in meant if re.search(r"(attn|mlp)\..*_proj(_qkv|_z)?\.", name)]:
        parts, meant[name] = block_fp8(meant[name].float(), torch.bfloat16)
        stored |= {name.removesuffix("weight") + suffix: part for suffix, part in parts.items()}
    parts, table = tensor_fp8(torch.cat([meant[name] for name in shards]).float())
    stored |= zip(shards, parts["weight"].chunk(len(shards)), strict=True)
    meant |= zip(shards, table.chunk(len(shards)), strict=True)
    stored[shards[0].replace("shard_0.weight", "weight_scale")] = parts["weight_scale"]
    write_checkpoint(folder, config | {"quantization_config": BLOCK_FP8_SETTINGS}, stored, shards=2)
    write_expected(folder, config, meant, _ENDS)


def _affine(weight: torch.Tensor, bits: int, group: int) -> tuple[Weights, torch.Tensor]:
    array = mx.array(weight.float().numpy()).astype(mx.bfloat16)
    codes, *planes = mx.quantize(array, group, bits)
    scales, biases = (plane.astype(mx.float32) for plane in planes)
    meant = mx.dequantize(codes, scales, biases, group, bits)
    stored = {
        "weight": torch.from_numpy(np.array(codes)),
        "scales": torch.from_numpy(np.array(scales)).bfloat16(),
        "biases": torch.from_numpy(np.array(biases)).bfloat16(),
    }
    return stored, torch.from_numpy(np.array(meant))


def _mlx_modules(name: str, parts: Weights) -> Weights:
    """Renames a quantized tensor's planes, and parts the fused experts."""
    module = re.sub(r"shard_(\d+)", r"shards.\1", name.removesuffix(".weight"))
    module = module.replace("mlp.experts.", "mlp.switch_mlp.")
    if "gate_up_proj" not in module:
        return {f"{module}.{plane}": part for plane, part in parts.items()}
    return {
        f"{module.replace('gate_up', side)}.{plane}": half
        for plane, part in parts.items()
        for side, half in zip(("gate", "up"), part.chunk(2, dim=1), strict=True)
    }


def _convert_for_mlx(meant: Weights, shifted: bool, floats: str) -> Weights:
    """Leaves in `meant` what the result stands for. Modules that match `floats` stay so."""
    stored: Weights = {}
    for name, weight in meant.items():
        if "conv1d" in name:
            stored[name] = weight.transpose(1, 2)
        elif weight.ndim == 1 or re.search(floats, name):
            norm = "norm" in name and "linear_attn" not in name
            stored[name] = weight + 1 if shifted and norm else weight
        else:
            fine = re.search(r"gate\.weight|embed_tokens|lm_head|indexer", name)
            parts, meant[name] = _affine(weight, *((8, 64) if fine else (4, 32)))
            stored |= _mlx_modules(name, parts)
    return {
        "language_model." + name.replace(".language_model", ""): t for name, t in stored.items()
    }


def make_mlx(config: Config, folder: Path, mtplx: bool) -> None:
    """MTPLX's layout with shifted norms, or mlx-vlm's with unshifted ones."""
    meant = qwen4_weights(config)
    # One norm far from the rest, on the side that would mislead.
    meant[next(name for name in meant if "q_norm" in name)] += -0.75 if mtplx else 1
    stored = _convert_for_mlx(meant, mtplx, "mlp_hyper_connection" if mtplx else "block_inject")
    settings = {"quantization": {"group_size": 32, "bits": 4, "mode": "affine"}}
    if not mtplx:
        write_checkpoint(folder, config | settings, stored, shards=2, misalign=3)
    else:
        shards = _shard_names(stored)
        table = {
            f"ngram.{plane}": torch.cat([stored.pop(n) for n in shards if n.endswith(plane)])
            for plane in ("weight", "scales", "biases")
        }
        stored = {n.replace("ple.conv1d.weight", "ple.conv_weight"): t for n, t in stored.items()}
        write_checkpoint(folder, config | settings, stored, shards=2, misalign=1)
        tensor_files.write(folder / "ngram-table.safetensors", as_stored(table), misalign=5)
    write_expected(folder, config, meant, _ENDS)


# Every size that the real model fixes is something else here.
_UNUSUAL = qwen4_exp(
    full_attention_interval=3,
    hc_count=3,
    hidden_size=24,
    indexer_compress_ratio=3,
    ngram_size=4,
    norm_topk_prob=False,
    num_hidden_layers=3,
    ple_conv_kernel_size=2,
    ple_layer_ids=[2],
)
_UNUSUAL["text_config"]["rope_parameters"] |= {
    "rope_type": "yarn",
    "factor": 4.0,
    "original_max_position_embeddings": 1024,
}
_WIDE = {
    "hc_lowrank": 32,
    "heads_per_ngram": 1,
    "hidden_size": 64,
    "moe_intermediate_size": 32,
    "num_experts": 4,
    "ple_embed_dim": 64,
    "shared_expert_intermediate_size": 32,
}

QWEN4: dict[str, Callable[[Path], None]] = {
    "qwen4_exp": partial(
        make_original, qwen4_exp(hidden_size=20, num_hidden_layers=4, ple_layer_ids=[1, 3])
    ),
    "fp8_qwen4_exp": partial(make_fp8, _UNUSUAL),
    "mlx_qwen4_exp_shifted": partial(make_mlx, qwen4_exp(**_WIDE), mtplx=True),
    "mlx_qwen4_exp_unshifted": partial(make_mlx, qwen4_exp(**_WIDE), mtplx=False),
    "qwen4_moe": partial(
        make_original,
        qwen4_moe(hidden_size=20, num_hidden_layers=4, hc_count=2, ple_layer_ids=[1, 3]),
    ),
    "qwen4": partial(make_original, qwen4(hidden_size=20, hc_count=2)),
    "mlx_qwen4_moe": partial(make_mlx, qwen4_moe(**_WIDE, hc_count=2), mtplx=False),
    "mlx_qwen4": partial(make_mlx, qwen4(**_WIDE, hc_count=2, intermediate_size=32), mtplx=False),
}


def make_qwen4_gguf(tools: LlamaCpp, folder: Path) -> None:
    config = qwen4_exp(**_WIDE | {"hidden_size": 32, "hc_count": 2})
    weights = qwen4_weights(config) | random_weights(config, qwen4_side_shapes(config))
    convert_weights(tools, config, weights, "Q8_0", folder=folder)
