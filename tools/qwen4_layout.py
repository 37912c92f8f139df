"""Qwen4 and its forerunner qwen4_exp: their configs, and the tensors that the hub holds."""

import math
import re
from typing import Any

from hub_layout import Shapes, text_config, trunk_shapes
from model_configs import Config
from model_configs.qwen import qwen3_5_moe

TRUNK = "model.language_model"
TABLE = "ple.ple_embedding.ngram_embedding"


def qwen4_exp(**fields: Any) -> Config:
    own = {
        "hc_count": 4,
        "hc_lowrank": 12,
        "heads_per_ngram": 3,
        "indexer_budget": 12,  # so that groups are dropped from the sixteenth position on
        "indexer_compress_ratio": 4,
        "indexer_head_dim": 24,
        "indexer_kv_heads": 1,
        "indexer_n_heads": 4,
        "make_ngram_vocab_size_divisible_by": 12,
        "model_type": "qwen4_exp_text",
        "ngram_size": 3,
        "ngram_vocab_size_base": 60,
        "output_gate_type": "sigmoid",
        "ple_conv_kernel_size": 4,
        "ple_embed_dim": 54,
        "ple_layer_ids": [1],
        "split_ngram_parts": 12,  # over ten, so that the order of names is not that of numbers
    }
    outer = {"architectures": ["Qwen4ExpForConditionalGeneration"], "model_type": "qwen4_exp"}
    return qwen3_5_moe(**own | fields) | outer


def qwen4_moe(**fields: Any) -> Config:
    """With the spellings that came with Qwen4, and without the keys that it may leave out."""
    config = qwen4_exp(**{"model_type": "qwen4_moe_text", "num_mtp_layers": 1} | fields)
    text = config["text_config"]
    text["layer_types"] = [kind.replace("full", "indexed") for kind in text["layer_types"]]
    for key in ("mtp_num_hidden_layers", "indexer_kv_heads", "indexer_compress_ratio"):
        del text[key]
    return config | {
        "architectures": ["Qwen4MoeForConditionalGeneration"],
        "model_type": "qwen4_moe",
    }


def qwen4(**fields: Any) -> Config:
    dense = {"model_type": "qwen4_text", "intermediate_size": 52, "ple_layer_ids": []}
    config = qwen4_moe(**dense | fields)
    text = {key: value for key, value in config["text_config"].items() if "expert" not in key}
    outer = {"architectures": ["Qwen4ForConditionalGeneration"], "model_type": "qwen4"}
    return config | outer | {"text_config": text}


def _head_sizes(c: Config, table: int) -> list[int]:
    heads, candidate = (c["ngram_size"] - 1) * c["heads_per_ngram"], c["ngram_vocab_size_base"]
    primes: list[int] = []
    while len(primes) < (table + 1) * heads:
        if all(candidate % divisor for divisor in range(2, math.isqrt(candidate) + 1)):
            primes.append(candidate)
        candidate += 1
    return primes[-heads:]


def hash_numbers(config: Config) -> dict[str, list[int]]:
    """The I64 tensors. The multipliers are made up, as large as the vocabulary allows."""
    c, numbers = text_config(config), {}
    for table, layer in enumerate(c["ple_layer_ids"]):
        module, sizes = f"{TRUNK}.layers.{layer - 1}.ple.ple_embedding", _head_sizes(c, table)
        bound = 2**63 // c["vocab_size"]
        numbers[f"{module}.ngram_heads_vocab_sizes"] = sizes
        numbers[f"{module}.ngram_heads_offsets"] = [sum(sizes[:i]) for i in range(len(sizes))]
        numbers[f"{module}.layer_multipliers"] = [
            pow(1000003, 7 * layer + i, bound) | 1 for i in range(c["ngram_size"])
        ]
    return numbers


def _gated_residual(c: Config, module: str, injects: bool = True) -> Shapes:
    wide, rank = c["hc_count"] * c["hidden_size"], c["hc_lowrank"]
    shapes: Shapes = {
        "hc_norm": (wide,),
        "input_mix_weight_down": (rank, wide),
        "input_mix_weight_up": (wide, rank),
    }
    if injects:
        shapes["block_inject_weight"] = (c["hc_count"], wide)
    return {f"{module}.{name}.weight": shape for name, shape in shapes.items()}


def _ngram_embedding(c: Config, layer: str, table: int) -> Shapes:
    wide, width = c["hc_count"] * c["hidden_size"], c["ple_embed_dim"]
    sizes, unit = _head_sizes(c, table), c["make_ngram_vocab_size_divisible_by"]
    rows = -(-sum(sizes) // unit) * unit
    shapes: Shapes = {
        "ple.key_proj": (wide, width),
        "ple.value_proj": (c["hidden_size"], width),
        "ple.conv1d": (wide, 1, c["ple_conv_kernel_size"]),
        **{f"ple.norm_{name}": (wide,) for name in ("key", "query", "conv")},
    }
    for shard in range(c["split_ngram_parts"]):
        shapes[f"{TABLE}.shard_{shard}"] = (rows // c["split_ngram_parts"], width // len(sizes))
    return {f"{layer}.{name}.weight": shape for name, shape in shapes.items()}


def qwen4_shapes(config: Config, per_expert: bool = False) -> Shapes:
    """The float tensors that a forward pass reads."""
    c, shapes = text_config(config), {}
    for name, shape in trunk_shapes(config, per_expert).items():
        if not re.search(r"_layernorm\.weight$|model\.norm\.weight$", name):
            shapes[name] = shape
    for number, kind in enumerate(c["layer_types"]):
        layer, width = f"{TRUNK}.layers.{number}", c["indexer_head_dim"]
        shapes |= _gated_residual(c, f"{layer}.attn_hyper_connection")
        shapes |= _gated_residual(c, f"{layer}.mlp_hyper_connection")
        if kind != "linear_attention":
            indexer, outputs = f"{layer}.self_attn.indexer", (c["indexer_n_heads"] + 1) * width
            shapes[f"{indexer}.index_qk_proj.weight"] = (outputs, c["hidden_size"])
            shapes |= {f"{indexer}.{side}_layernorm.weight": (width,) for side in "qk"}
        if number + 1 in c["ple_layer_ids"]:
            shapes |= _ngram_embedding(c, layer, c["ple_layer_ids"].index(number + 1))
    return shapes | _gated_residual(c, f"{TRUNK}.hyper_connection_mixer", injects=False)


def qwen4_side_shapes(config: Config) -> Shapes:
    """The draft head, which has a copy of the last layer's shapes, and a vision tensor."""
    c = text_config(config)
    hidden, last = c["hidden_size"], f"{TRUNK}.layers.{c['num_hidden_layers'] - 1}."
    layer = {name: shape for name, shape in qwen4_shapes(config).items() if name.startswith(last)}
    return {
        "model.visual.blocks.0.attn.qkv.weight": (24, 8),
        "mtp.fc_embedding.weight": (hidden, hidden),
        "mtp.fc_hidden.weight": (hidden, hidden),
        "mtp.pre_fc_norm_embedding.weight": (hidden,),
        "mtp.pre_fc_norm_hidden.weight": (c["hc_count"] * hidden,),
        **_gated_residual(c, "mtp.hyper_connection_mixer", injects=False),
        **{name.replace(last, "mtp.layers.0."): shape for name, shape in layer.items()},
    }
