#!/usr/bin/env python3
"""Writes the tiny checkpoints of tests/fixtures, each with what transformers makes of it."""

import argparse
import fnmatch
import shutil
import zlib
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch
from deepseek_v4_fixtures import DEEPSEEK_V4, make_deepseek_v4_gguf
from exact_conversions import convert_to_gguf, convert_to_mlx
from fp8_fixture import make_block_fp8, make_modelopt
from gguf_fixture import LlamaCpp, convert_deepseek_v41, join_latent_projections, make_gguf
from gpt_oss_fixtures import make_gpt_oss_mxfp4
from hub_layout import side_shapes, trunk_shapes
from inkling2_fixtures import INKLING2, make_inkling2_gguf
from kimi_k3_fixtures import make_kimi_k3
from mlx_fixture import make_mlx, make_mlx_vlm
from model_configs import Config
from model_configs.deepseek import V2, V2_LITE, V3, V32, deepseek_yarn
from model_configs.glm import GLM4_MOE, GLM4_MOE_LITE, GLM_MOE_DSA, glm5_next
from model_configs.gqa import GPT_OSS, HY_V3, LLAMA, MINIMAX_M2, MISTRAL, MIXTRAL, OLMOE, gemma4
from model_configs.kimi import KIMI_K2, KIMI_LINEAR
from model_configs.qwen import QWEN2, QWEN3, QWEN3_MOE, QWEN3_NEXT, qwen3_5, qwen3_5_moe
from model_configs.state_space import GRANITE, GRANITE_DENSE, GRANITE_HYBRID, NEMOTRON_H
from oracle import write_expected
from qwen4_fixtures import QWEN4, make_qwen4_gguf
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
    "qwen2": plain(QWEN2),
    "qwen3_next": plain(QWEN3_NEXT | {"hidden_size": 24}, sides=True),
    "glm4_moe": plain(GLM4_MOE | {"hidden_size": 24}, sides=True),
    "glm4_moe_lite": plain(GLM4_MOE_LITE | {"hidden_size": 24}, sides=True),
    "kimi_k2": plain(KIMI_K2 | {"hidden_size": 24}),
    "minimax_m2": plain(MINIMAX_M2 | {"hidden_size": 24}),
    "hy_v3": plain(HY_V3 | {"hidden_size": 24}, sides=True),
    "mixtral": plain(MIXTRAL),
    "mistral": plain(MISTRAL),
    "gpt_oss": plain(GPT_OSS | {"swiglu_limit": 1.0}),
    "gemma4": plain(gemma4()),
    "gemma4_dense": plain(gemma4(enable_moe_block=False, attention_k_eq_v=False, num_experts=0)),
    "granite": plain(GRANITE_DENSE | {"hidden_size": 24, "num_hidden_layers": 1}),
    "granitemoehybrid": plain(GRANITE_HYBRID),
    "nemotron_h": plain(NEMOTRON_H | {"hybrid_override_pattern": "ME*-", "moe_latent_size": 12}),
    "kimi_linear": plain(KIMI_LINEAR),
    "deepseek_v32": plain(V32, sides=True),
    "glm_moe_dsa": plain(GLM_MOE_DSA, sides=True),
    "glm5_next": plain(glm5_next()),
    "qwen3_5": plain(
        qwen3_5(linear_num_value_heads=6, linear_value_head_dim=8, tie_word_embeddings=True)
    ),
}

# Quantized rows are whole groups. The few modules whose rows are not stay float, as in real files.
WIDE = {"hidden_size": 64, "intermediate_size": 96, "moe_intermediate_size": 32}
WIDE_MLA = WIDE | {"num_hidden_layers": 2, "qk_nope_head_dim": 32}
GROUPED = {"n_routed_experts": 8, "q_lora_rank": 32, "n_shared_experts": 1}
WIDE_QWEN = QWEN3_MOE | WIDE | {"num_experts": 5, "num_experts_per_tok": 2}
WIDE_QWEN3_5 = WIDE | {"shared_expert_intermediate_size": 32, "num_experts": 4}
WIDE_GRANITE = GRANITE | {"hidden_size": 64, "intermediate_size": 32, "num_local_experts": 4}
WIDE_OLMOE = OLMOE | {"hidden_size": 64, "intermediate_size": 32, "num_experts": 4}
WIDE_OLMOE |= {"num_attention_heads": 4, "num_key_value_heads": 4}
ONE_LAYER = {"num_hidden_layers": 1}
ONE_GROUP = {"hidden_size": 32, "intermediate_size": 32, "moe_intermediate_size": 32}
ONE_GROUP_NEXT = QWEN3_NEXT | ONE_GROUP | {"shared_expert_intermediate_size": 32, "num_experts": 4}
ONE_GROUP_NEXT |= {"linear_num_value_heads": 4}
ONE_GROUP_LITE = GLM4_MOE_LITE | ONE_GROUP | {"q_lora_rank": 32, "qk_nope_head_dim": 32}


ONE_GROUP_GEMMA = gemma4(**ONE_GROUP, num_experts=4)
ONE_GROUP_GRANITE = GRANITE_HYBRID | ONE_GROUP | {"mamba_n_heads": 4, "mamba_d_head": 16}
ONE_GROUP_GRANITE |= {"shared_intermediate_size": 32, "num_local_experts": 4}
ONE_GROUP_NEMOTRON = NEMOTRON_H | ONE_GROUP | {"moe_shared_expert_intermediate_size": 32}
ONE_GROUP_NEMOTRON |= {"n_routed_experts": 4}
ONE_GROUP_MLA = ONE_GROUP | {"q_lora_rank": 32, "qk_nope_head_dim": 32}
MLX_GLM_DSA = GLM_MOE_DSA | ONE_GROUP_MLA | {"moe_layer_freq": 1, "scoring_func": "sigmoid"}
MLX_GLM_DSA |= {"num_hidden_layers": 2, "indexer_types": ["full", "shared"]}
MLX_GLM_DSA |= {"rope_parameters": {"rope_theta": 10000, "rope_type": "default"}}
ONE_GROUP_KIMI = KIMI_LINEAR | ONE_GROUP | {"qk_nope_head_dim": 32, "num_experts": 4}


def mlx(config: Config, bits: int | None = None, group: int | None = None, **more: Any) -> Recipe:
    return partial(make_mlx, config, q_bits=bits, q_group_size=group, **more)


MLX: dict[str, Recipe] = {
    "mlx_deepseek_v2_4bit": mlx(V2_LITE | WIDE_MLA | {"kv_lora_rank": 64}, 4, 64),
    "mlx_deepseek_v3_5bit": mlx(V3 | WIDE_MLA | GROUPED, 5, 32),
    "mlx_granitemoe_3bit": mlx(WIDE_GRANITE | ONE_LAYER | {"intermediate_size": 128}, 3, 32),
    "mlx_olmoe_6bit": mlx(WIDE_OLMOE | F16, 6, 32),
    "mlx_llama_8bit": mlx(LLAMA | F32 | {"hidden_size": 64, "intermediate_size": 64}, 8, 64),
    "mlx_qwen3_moe_2bit": mlx(
        WIDE_QWEN | ONE_LAYER | {"hidden_size": 128, "moe_intermediate_size": 128, "head_dim": 32},
        2,
        128,
    ),
    "mlx_qwen2_4bit": mlx(QWEN2 | ONE_GROUP | ONE_LAYER, 4, 32),
    "mlx_qwen3_next_4bit": mlx(ONE_GROUP_NEXT | {"hidden_size": 64}, 4, 32),
    "mlx_glm4_moe_4bit": mlx(GLM4_MOE | ONE_GROUP | {"use_qk_norm": False}, 4, 32),
    "mlx_glm4_moe_lite_4bit": mlx(ONE_GROUP_LITE, 4, 32),
    "mlx_minimax_m2_4bit": mlx(MINIMAX_M2 | ONE_GROUP | ONE_LAYER | {"hidden_size": 64}, 4, 32),
    "mlx_mixtral_4bit": mlx(MIXTRAL | ONE_GROUP | ONE_LAYER, 4, 32),
    "mlx_gpt_oss_mxfp4": partial(convert_to_mlx, "mxfp4_gpt_oss"),
    "mlx_kimi_k3_mxfp4": partial(convert_to_mlx, "mxfp4_kimi_k3"),
    "mlx_gemma4_4bit": mlx(gemma4(**ONE_GROUP | {"hidden_size": 64}, num_experts=4), 4, 32),
    "mlx_granitemoehybrid_4bit": mlx(
        ONE_GROUP_GRANITE | {"hidden_size": 64, "mamba_n_heads": 8}, 4, 32
    ),
    "mlx_nemotron_h_4bit": mlx(ONE_GROUP_NEMOTRON, 4, 32),
    "mlx_kimi_linear_4bit": mlx(ONE_GROUP_KIMI | {"hidden_size": 64}, 4, 32),
    "mlx_glm5_next_4bit": partial(make_mlx_vlm, glm5_next(**ONE_GROUP_MLA)),
    "mlx_glm_moe_dsa_4bit": partial(make_mlx_vlm, MLX_GLM_DSA),
    "mlx_deepseek_v32_4bit": mlx(V32 | ONE_GROUP_MLA, 4, 32),
    "mlx_qwen3_moe_mixed": mlx(WIDE_QWEN, group=32, quant_predicate="mixed_3_6"),
    "mlx_qwen3_5_moe_4bit": mlx(qwen3_5_moe(**WIDE_QWEN3_5), 4, 32),
    "mlx_qwen3_5_moe_mxfp4": mlx(qwen3_5_moe(**WIDE_QWEN3_5), q_mode="mxfp4"),
    "mlx_qwen3_moe_mxfp8": mlx(WIDE_QWEN | ONE_LAYER, q_mode="mxfp8"),
    "mlx_qwen3_moe_nvfp4": mlx(
        WIDE_QWEN | ONE_LAYER | {"moe_intermediate_size": 48}, q_mode="nvfp4"
    ),
}

# Over 128 rows and columns, for more than one block and a partial one. DeepSeek's second head
# straddles two blocks of kv_b_proj, and Qwen's values start in the middle of a block.
FP8_V3 = V3 | {"hidden_size": 136, "qk_nope_head_dim": 56, "intermediate_size": 20}
FP8_V3 |= {"num_hidden_layers": 2, "n_routed_experts": 8, "moe_intermediate_size": 8}
FP8_QWEN = QWEN3_MOE | ONE_LAYER | {"moe_intermediate_size": 136, "num_experts": 4}
FP8_QWEN3_5 = qwen3_5_moe(linear_num_value_heads=6)
NVFP4_QWEN3_5 = qwen3_5_moe(
    hidden_size=48, moe_intermediate_size=16, shared_expert_intermediate_size=32, num_experts=4
)

FLOAT8: dict[str, Recipe] = {
    "fp8_deepseek_v3": partial(make_block_fp8, FP8_V3, torch.float32),
    "fp8_qwen3_moe": partial(make_block_fp8, FP8_QWEN, torch.bfloat16),
    "fp8_qwen3_5_moe": partial(make_block_fp8, FP8_QWEN3_5, torch.bfloat16),
    "mxfp4_gpt_oss": make_gpt_oss_mxfp4,
    "mxfp4_kimi_k3": make_kimi_k3,
    "nvfp4_qwen3_5_moe": partial(make_modelopt, NVFP4_QWEN3_5),
}


def gguf_recipes(tools: LlamaCpp) -> dict[str, Recipe]:
    def gguf(config: Config, kind: str, *flags: str, sides: bool = False) -> Recipe:
        return lambda folder: make_gguf(tools, config, kind, *flags, folder=folder, sides=sides)

    def older_deepseek(folder: Path) -> None:
        gguf(V2_LITE | {"num_hidden_layers": 2}, "F16")(folder)
        join_latent_projections(folder / "model.gguf", V2_LITE)

    k_blocks = {"hidden_size": 256, "intermediate_size": 32}
    return {
        "gguf_deepseek_v2_q4_k_m": gguf(V2 | WIDE_MLA | GROUPED | k_blocks, "Q4_K_M"),
        "gguf_deepseek_v2_kv_b": older_deepseek,
        "gguf_deepseek_v3_q4_0": gguf(V3 | WIDE_MLA | GROUPED, "Q4_0"),
        "gguf_qwen3_moe_split": gguf(WIDE_QWEN, "Q8_0", "--split-max-tensors", "10"),
        "gguf_qwen3_5_moe_fused": gguf(
            qwen3_5_moe(**WIDE_QWEN3_5), "Q5_0", "--fuse-gate-up-exps", "--no-mtp"
        ),
        "gguf_qwen3_moe_fused": gguf(WIDE_QWEN | ONE_LAYER, "Q4_1", "--fuse-qkv"),
        "gguf_granitemoe_q5_1": gguf(WIDE_GRANITE, "Q5_1"),
        "gguf_olmoe_iq4_nl": gguf(WIDE_OLMOE, "IQ4_NL"),
        "gguf_qwen2_q4_0": gguf(QWEN2 | ONE_GROUP | ONE_LAYER, "Q4_0", "--fuse-qkv"),
        "gguf_qwen3_next_q4_0": gguf(ONE_GROUP_NEXT, "Q4_0", "--no-mtp"),
        "gguf_glm4_moe_q4_0": gguf(GLM4_MOE | ONE_GROUP, "Q4_0", sides=True),
        "gguf_glm4_moe_lite_q4_0": gguf(ONE_GROUP_LITE, "Q4_0", "--no-mtp"),
        "gguf_minimax_m2_q4_0": gguf(MINIMAX_M2 | ONE_GROUP | ONE_LAYER, "Q4_0"),
        "gguf_hy_v3_q8_0": gguf(HY_V3 | ONE_GROUP, "Q8_0", sides=True),
        "gguf_mixtral_q4_0": gguf(MIXTRAL | ONE_GROUP | ONE_LAYER, "Q4_0"),
        "gguf_gpt_oss_mxfp4": partial(convert_to_gguf, tools, "mxfp4_gpt_oss", "BF16"),
        "gguf_kimi_k3_mxfp4": partial(convert_to_gguf, tools, "mxfp4_kimi_k3", "BF16"),
        "gguf_gemma4_q8_0": gguf(ONE_GROUP_GEMMA, "Q8_0"),
        "gguf_granitemoehybrid_q8_0": gguf(ONE_GROUP_GRANITE, "Q8_0"),
        "gguf_nemotron_h_q8_0": gguf(ONE_GROUP_NEMOTRON | {"moe_latent_size": 64}, "Q8_0"),
        "gguf_kimi_linear_q8_0": gguf(ONE_GROUP_KIMI, "Q8_0"),
        "gguf_deepseek_v32_q8_0": gguf(V32 | ONE_GROUP_MLA, "Q8_0", "--no-mtp"),
        "gguf_glm_moe_dsa_q8_0": gguf(GLM_MOE_DSA | ONE_GROUP_MLA, "Q8_0", "--no-mtp"),
        "gguf_glm5_next_q8_0": gguf(glm5_next(**ONE_GROUP_MLA), "Q8_0"),
        "gguf_qwen4_exp_q8_0": partial(make_qwen4_gguf, tools),
        "gguf_inkling2_loop_q8_0": partial(make_inkling2_gguf, tools),
        "gguf_deepseek_v4": partial(make_deepseek_v4_gguf, tools),
        "gguf_deepseek_v41": partial(convert_deepseek_v41, tools),
        "gguf_llama_bf16": gguf(LLAMA, "BF16"),
        "gguf_qwen3_f32": gguf(QWEN3 | ONE_LAYER | {"hidden_size": 24}, "F32"),
        "gguf_qwen3_5_moe_q4_0": gguf(qwen3_5_moe(**WIDE_QWEN3_5), "Q4_0", sides=True),
        "gguf_qwen3_5_q8_0": gguf(
            qwen3_5(hidden_size=32, intermediate_size=64, linear_num_value_heads=6),
            "Q8_0",
            "--no-mtp",
        ),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patterns", nargs="*", default=["*"], help="which ones, such as 'mlx_*'")
    parser.add_argument("-o", type=Path, default=Path(__file__).parent.parent / "tests/fixtures")
    parser.add_argument(
        "--llama-cpp",
        nargs=2,
        type=Path,
        metavar=("CONVERTER", "QUANTIZER"),
        help="convert_hf_to_gguf.py and llama-quantize; without them GGUF fixtures are left alone",
    )
    args = parser.parse_args()
    torch.set_num_threads(1)
    recipes: dict[str, Recipe] = {**PLAIN, **FLOAT8, **MLX, **QWEN4, **DEEPSEEK_V4, **INKLING2}
    if args.llama_cpp:
        recipes |= gguf_recipes(LlamaCpp(*args.llama_cpp))
    names = [name for pattern in args.patterns for name in fnmatch.filter(recipes, pattern)]
    if not names:
        parser.error(f"no fixture matches; there are {', '.join(recipes)}")
    for name in names:
        folder = args.o / name
        shutil.rmtree(folder, ignore_errors=True)
        torch.manual_seed(zlib.crc32(name.encode()))
        recipes[name](folder)
        print(f"{name}: {sum(file.stat().st_size for file in folder.iterdir()) // 1000} kB")


if __name__ == "__main__":
    main()
