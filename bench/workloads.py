"""Real models' shapes, and how large each random weight should be.

The embedding has unit size and every block's output is scaled by `out_gain`, so the embedding
dominates the residual stream and routing is a near-uniform function of the current token. That is
a cache's worst case and look-ahead's best: raise the gain to make the next router harder to guess.
"""

import argparse
import re
from collections.abc import Iterable
from pathlib import Path

from hub_layout import Shapes, expert_count, side_shapes, trunk_shapes
from model_configs import Config
from model_configs.deepseek import V2_LITE
from model_configs.qwen import QWEN3_MOE, qwen3_5_moe
from qwen4_layout import qwen4_exp, qwen4_shapes


def _v2lite(layers: int = 27) -> Config:
    return V2_LITE | {
        "hidden_size": 2048,
        "intermediate_size": 10944,
        "kv_lora_rank": 512,
        "moe_intermediate_size": 1408,
        "n_routed_experts": 64,
        "num_attention_heads": 16,
        "num_experts_per_tok": 6,
        "num_hidden_layers": layers,
        "num_key_value_heads": 16,
        "qk_nope_head_dim": 128,
        "qk_rope_head_dim": 64,
        "v_head_dim": 128,
        "vocab_size": 102400,
    }


def _qwen3(layers: int = 48) -> Config:
    return QWEN3_MOE | {
        "head_dim": 128,
        "hidden_size": 2048,
        "intermediate_size": 6144,
        "max_position_embeddings": 40960,
        "moe_intermediate_size": 768,
        "num_attention_heads": 32,
        "num_experts": 128,
        "num_experts_per_tok": 8,
        "num_hidden_layers": layers,
        "num_key_value_heads": 4,
        "vocab_size": 151936,
    }


def _qwen35(layers: int = 40) -> Config:
    config = qwen3_5_moe(
        full_attention_interval=4,
        head_dim=256,
        hidden_size=2048,
        linear_key_head_dim=128,
        linear_num_key_heads=16,
        linear_num_value_heads=32,
        linear_value_head_dim=128,
        max_position_embeddings=262144,
        moe_intermediate_size=512,
        num_attention_heads=16,
        num_experts=256,
        num_experts_per_tok=8,
        num_hidden_layers=layers,
        num_key_value_heads=2,
        shared_expert_intermediate_size=512,
        vocab_size=248320,
    )
    config["text_config"]["rope_parameters"] |= {"mrope_section": [11, 11, 10], "rope_theta": 1e7}
    return config


def _qwen35_397b(layers: int = 60) -> Config:
    config = _qwen35(layers)
    config["text_config"] |= {
        "hidden_size": 4096,
        "linear_num_value_heads": 64,
        "moe_intermediate_size": 1024,
        "num_attention_heads": 32,
        "num_experts": 512,
        "num_experts_per_tok": 10,
        "shared_expert_intermediate_size": 1024,
    }
    return config


def _qwen4(layers: int = 48) -> Config:
    real = _qwen35(layers)["text_config"] | {
        "hc_lowrank": 320,
        "heads_per_ngram": 8,
        "hidden_size": 2560,
        "indexer_budget": 2048,
        "indexer_head_dim": 128,
        "linear_num_value_heads": 48,
        "make_ngram_vocab_size_divisible_by": 128,
        "model_type": "qwen4_exp_text",
        "moe_intermediate_size": 640,
        "ngram_vocab_size_base": 20_000_000,
        "num_attention_heads": 24,
        "num_experts": 512,
        "num_experts_per_tok": 10,
        "ple_embed_dim": 2560,
        "ple_layer_ids": [2],
        "shared_expert_intermediate_size": 640,
        "split_ngram_parts": 1,
    }
    return qwen4_exp(**real)


def _qwen4_35b(layers: int = 40) -> Config:
    config = _qwen4(layers)
    config["text_config"] |= {
        "hidden_size": 2048,
        "indexer_head_dim": 256,
        "linear_num_value_heads": 32,
        "moe_intermediate_size": 512,
        "num_attention_heads": 16,
        "num_experts": 256,
        "num_experts_per_tok": 8,
        "ple_embed_dim": 2048,
        "shared_expert_intermediate_size": 512,
    }
    return config


_MODELS = {
    "v2lite": _v2lite,
    "qwen3": _qwen3,
    "qwen35": _qwen35,
    "qwen35-397b": _qwen35_397b,
    "qwen4": _qwen4,
    "qwen4-35b": _qwen4_35b,
}


def argument_parser(description: str, models: Iterable[str] = _MODELS) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("model", choices=list(models))
    parser.add_argument("output", type=Path)
    parser.add_argument("--layers", type=int, help="default: as many as the real model has")
    parser.add_argument(
        "--out-gain",
        type=float,
        default=0.05,
        help="size of each block's output beside the embedding (default: %(default)s)",
    )
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--hollow", action="store_true", help="leave every tensor as a hole")
    return parser


def real_config(model: str, layers: int | None) -> Config:
    return _MODELS[model](layers) if layers else _MODELS[model]()


def stacked_shapes(config: Config, stack: str, head: bool = False) -> Shapes:
    """The hub's tensors, with each projection of a layer's experts as one tensor under `stack`."""
    shapes, layout = {}, qwen4_shapes if config["model_type"] == "qwen4_exp" else trunk_shapes
    for name, shape in (side_shapes(config) if head else layout(config, per_expert=True)).items():
        stacked, routed = re.subn(r"experts\.\d+", stack, name)
        shapes[stacked] = (expert_count(config), *shape) if routed else shape
    return shapes


def weight_rms(name: str, inputs: int, out_gain: float) -> float:
    if "embed_tokens" in name:
        return 1.0
    return (out_gain if re.search(r"\.(o|out|down|value)_proj", name) else 1.0) / inputs**0.5
