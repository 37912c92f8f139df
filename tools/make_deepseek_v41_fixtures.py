#!/usr/bin/env python3
"""Writes the DeepSeek V4.1 checkpoints of tests/fixtures, with the reference runtime's logits."""

import argparse
import json
import shutil
import tempfile
from pathlib import Path
from typing import Any

import mlx.core as mx
import numpy as np
import torch
from deepseek_v41_layout import (
    MX_GROUP,
    OFFICIAL_SETTINGS,
    Entries,
    Kind,
    Shape,
    deepseek_v41,
    tensors_of,
)
from deepseek_v41_oracle import Oracle
from made_up_tokenizer import SPECIAL_TOKENS, write_tokenizer
from tensor_files import E2M1_VALUES, Tensor, Tensors, write_json, write_shards

_TOKENS, _GREEDY, _VOCABULARY = 70, 4, 277
_E2M1 = np.array(E2M1_VALUES, np.float32)

# Small enough that the window slides, both top-ks drop rows and the SwiGLU's limit bites.
_TINY: dict[str, Any] = {
    "vocab_size": _VOCABULARY,
    "hidden_size": 64,
    "max_position_embeddings": 4096,
    "num_attention_heads": 3,
    "head_dim": 64,
    "qk_rope_head_dim": 16,
    "q_lora_rank": 32,
    "o_lora_rank": 48,  # the second group starts in the middle of an FP8 tile
    "o_groups": 2,
    "sliding_window": 6,
    "rope_theta": 100,
    "compress_rope_theta": 400,
    "rope_scaling": {
        "rope_type": "yarn",
        "factor": 4,
        "beta_fast": 8,
        "original_max_position_embeddings": 256,
    },
    "index_n_heads": 6,
    "index_head_dim": 32,
    "index_topk": 5,
    "candidate_topk_blocks": 3,
    "candidate_block_size": 4,
    "n_routed_experts": 5,
    "num_experts_per_tok": 2,
    "moe_intermediate_size": 32,
    "swiglu_limit": 1.5,
    "engram_vocab_size": 20,
    "engram_n_heads": 2,
    "engram_head_dim": 64,
    "kv_source_layer_ids": [1, 3],
    "index_source_layer_ids": [1, 3, 4],
    "candidate_source_layer_id": 3,
    "engram_layer_ids": [1, 3],
    "dspark_target_layer_ids": [5],
}
_FIXTURES: dict[str, dict[str, Any]] = {
    "fp8_deepseek_v41": {"compress_ratios": [0, 2, 2, 1, 1, 1]},
    # Three streams, and groups that run across the end of a page.
    "mlx_deepseek_v41": {
        "compress_ratios": [0, 3, 3, 2, 2, 2],
        "hc_mult": 3,
        "engram_layer_ids": [4, 0],
        "dspark_target_layer_ids": [1, 4, 5],
        "dspark_block_size": 5,
        "dspark_noise_token_id": 270,
        "dspark_markov_rank": 32,
        "dspark_n_routed_experts": 4,
        "dspark_num_experts_per_tok": 3,
        "num_nextn_predict_layers": 3,
    },
}


def _draw(rng: np.random.Generator, name: str, shape: Shape) -> np.ndarray:
    if "gate.bias" in name:
        mean, spread = 0.0, 0.15
    elif name.endswith(("_base", "_sink")):
        mean, spread = 0.5, 1.0
    elif len(shape) == 1 or name.endswith("_weight"):
        mean, spread = 1.0, 0.25
    else:
        mean, spread = 0.0, 1.0 if "embed" in name else 1.2 / shape[1] ** 0.5
    return (mean + spread * rng.standard_normal(shape)).astype(np.float32)


def _floats(values: np.ndarray) -> Tensor:
    return Tensor("F32", values.shape, values.tobytes())


def _narrowed(values: np.ndarray, dtype: str) -> tuple[Tensor, np.ndarray]:
    codes = torch.from_numpy(values).to(torch.bfloat16 if dtype == "BF16" else torch.float8_e4m3fn)
    return Tensor(
        dtype, values.shape, codes.view(torch.uint8).numpy().tobytes()
    ), codes.float().numpy()


def _scaled(
    rng: np.random.Generator, kind: Kind, values: np.ndarray
) -> tuple[Tensor, Tensor, np.ndarray]:
    """The codes, the scales, and the values that they stand for."""
    (rows, cols), height = values.shape, MX_GROUP if kind == Kind.TILES else 1
    tiles = values.reshape(rows // height, height, cols // MX_GROUP, MX_GROUP)
    powers = np.ceil(np.log2(np.abs(tiles).max((1, 3)) / (6 if kind == Kind.FP4 else 448)))
    powers += rng.integers(0, 2 if kind == Kind.FP4 else 4, powers.shape)  # or all would be alike
    steps = (2**powers).repeat(height, 0).repeat(MX_GROUP, 1).astype(np.float32)
    scales = Tensor("F8_E8M0", powers.shape, (powers + 127).astype(np.uint8).tobytes())
    if kind != Kind.FP4:
        codes, meant = _narrowed(values / steps, "F8_E4M3")
        return codes, scales, meant * steps
    nearest = np.abs((values / steps)[..., None] - _E2M1).argmin(-1).astype(np.uint8)
    pairs = nearest[:, ::2] | nearest[:, 1::2] << 4
    return Tensor("I8", pairs.shape, pairs.tobytes()), scales, _E2M1[nearest] * steps


def _mlx_planes(module: str, values: np.ndarray, settings: dict[str, Any]) -> Tensors:
    planes = mx.quantize(mx.array(values).astype(mx.bfloat16), **settings)
    return {
        f"{module}.{name}": Tensor(
            dtype, tuple(plane.shape), np.array(plane.view(mx.uint8)).tobytes()
        )
        for name, dtype, plane in zip(
            ("weight", "scales", "biases"), ("U32", "BF16", "BF16"), planes, strict=True
        )
    }


def draw_tensors(
    rng: np.random.Generator, entries: Entries, config: dict[str, Any], official: bool
) -> tuple[Tensors, Tensors]:
    """What is stored, and what the runtime is given: it cannot read FP8 or FP4."""
    stored: Tensors = {}
    readable: Tensors = {}
    for name, kind, shape in entries:
        values, module = _draw(rng, name, shape), name.removesuffix(".weight")
        if kind == Kind.F32:
            stored[name] = _floats(values)
        elif kind == Kind.BF16 or (official and kind == Kind.MATRIX):
            stored[name], _ = _narrowed(values, "BF16")
        elif official:
            stored[name], stored[f"{module}.scale"], meant = _scaled(rng, kind, values)
            readable[name] = _floats(meant)
        else:
            stored |= _mlx_planes(module, values, config["quantization"])
    return stored, {name: t for name, t in stored.items() if t.dtype != "F8_E8M0"} | readable


def _expected(oracle: Oracle, rng: np.random.Generator) -> tuple[list[int], list[int]]:
    stops, ids = [*range(len(SPECIAL_TOKENS)), _VOCABULARY - 1], list[int]()
    while True:
        for token in rng.permutation(_VOCABULARY - 1).tolist():
            before = oracle.mark()
            if not oracle.accepts(token):
                continue
            if len(ids) + 1 < _TOKENS:
                ids.append(token)
                break
            if len(greedy := oracle.continue_greedily(_GREEDY, stops)) == _GREEDY:
                return [*ids, token], greedy
            oracle.rewind(before)
        else:
            raise SystemExit(f"no token is clear at position {len(ids)}; try another --seed")


def make(folder: Path, runtime: Path, seed: int) -> None:
    rng, official = np.random.default_rng([seed, *folder.name.encode()]), "fp8" in folder.name
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    write_tokenizer(folder, _VOCABULARY)
    config = deepseek_v41(folder, **_TINY | _FIXTURES[folder.name])
    mlx_config = config | {"quantization": {"group_size": 32, "bits": 2, "mode": "affine"}}
    stored, readable = draw_tensors(rng, tensors_of(config), mlx_config, official)
    with tempfile.TemporaryDirectory() as scratch:
        copy = Path(shutil.copytree(folder, scratch, dirs_exist_ok=True))
        write_shards(copy, readable, 2)
        write_json(copy / "config.json", mlx_config)
        oracle = Oracle(runtime, copy)
        ids, greedy = _expected(oracle, rng)

    unused = ("mtp.0.main_norm.weight", "vision.norm.weight", "image_newline")
    stored |= {name: _floats(_draw(rng, name, (64,))) for name in unused}
    write_shards(folder, stored, 2, misalign=0 if official else 3)
    write_json(
        folder / "config.json",
        config | {"quantization_config": OFFICIAL_SETTINGS} if official else mlx_config,
    )
    np.save(folder / "expected.npy", np.stack(oracle.logits[:_TOKENS]))
    facts = {"ids": ids, "greedy": greedy, "picks": _TINY["num_experts_per_tok"]}
    (folder / "expected.json").write_text(json.dumps(facts) + "\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runtime", type=Path, help="the MLX reference runtime's Python file")
    parser.add_argument(
        "--output", type=Path, default=Path(__file__).parent.parent / "tests/fixtures"
    )
    parser.add_argument("--seed", type=int, default=1)
    args = parser.parse_args()
    for name in _FIXTURES:
        make(args.output / name, args.runtime, args.seed)


if __name__ == "__main__":
    main()
