#!/usr/bin/env python3
"""Writes a GGUF file of a real model's shape, with random weights, that llama.cpp also loads."""

import math
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Type

sys.path.insert(0, str(Path(__file__).parent.parent / "tools"))

import made_up_tokenizer as tokenizer
import workloads
from hub_layout import expert_count
from model_configs import END_OF_TEXT, TURN_END, Config
from random_blocks import random_blocks
from random_file import Fill, append_fills, normal

_ARCHITECTURES = {"v2lite": gguf.MODEL_ARCH.DEEPSEEK2, "qwen3": gguf.MODEL_ARCH.QWEN3MOE}
_IQ_TYPES = [kind.name for kind in Type if kind.name.startswith("IQ")]


def _tensor_type(name: str, shape: tuple[int, ...], layers: int, mix: str) -> Type:
    """The type that llama-quantize picks, given no importance matrix; an IQ type is used alone."""
    if len(shape) == 1 or "ffn_gate_inp" in name:
        return Type.F32
    if name == "output.weight":
        return Type.Q6_K
    if mix == "Q4_0":
        return Type.Q4_0
    if mix in _IQ_TYPES:
        return Type.IQ4_NL if shape[-1] % gguf.QK_K else Type[mix]
    wider = False
    if "ffn_down" in name or "attn_v." in name:
        layer, eighth = int(name.split(".")[1]), layers // 8
        wider = not eighth <= layer < 7 * layers // 8 or (layer - eighth) % 3 == 2
    if shape[-1] % gguf.QK_K:
        return Type.Q8_0 if wider else Type.Q5_0
    return Type.Q6_K if wider else Type.Q4_K


def _fill(name: str, shape: tuple[int, ...], kind: Type, rms: float) -> Fill:
    values, size = gguf.GGML_QUANT_SIZES[kind]
    if kind == Type.F32:
        draw = partial(normal, *((1.0, 0.05) if len(shape) == 1 else (0.0, rms)))
    else:
        draw = partial(random_blocks, kind, rms)
    return Fill(name, math.prod(shape) // values, size, draw)


def _shapes(config: Config) -> Iterator[tuple[str, tuple[int, ...], int]]:
    """Each tensor's name, shape and number of inputs."""
    for name, shape in workloads.stacked_shapes(config, "experts").items():
        inputs = shape[-1]
        if "kv_b_proj" in name:
            heads, plain = config["num_attention_heads"], config["qk_nope_head_dim"]
            yield name.replace("kv_b", "k_b"), (heads, inputs, plain), inputs
            yield name.replace("kv_b", "v_b"), (heads, config["v_head_dim"], inputs), inputs
        else:
            yield name, shape, inputs


def _describe_latent_attention(writer: gguf.GGUFWriter, c: Config) -> None:
    latent, rotated, yarn = c["kv_lora_rank"], c["qk_rope_head_dim"], c["rope_scaling"]
    writer.add_head_count_kv(1)
    writer.add_q_lora_rank(0)  # llama.cpp assumes it only at the real number of layers
    writer.add_kv_lora_rank(latent)
    writer.add_key_length(latent + rotated)
    writer.add_value_length(latent)
    writer.add_key_length_mla(c["qk_nope_head_dim"] + rotated)
    writer.add_value_length_mla(c["v_head_dim"])
    writer.add_rope_dimension_count(rotated)
    writer.add_rope_scaling_type(gguf.RopeScalingType.YARN)
    writer.add_rope_scaling_factor(yarn["factor"])
    writer.add_rope_scaling_orig_ctx_len(yarn["original_max_position_embeddings"])
    writer.add_rope_scaling_yarn_log_mul(0.1 * yarn["mscale_all_dim"])


def _describe_model(writer: gguf.GGUFWriter, c: Config) -> None:
    writer.add_block_count(c["num_hidden_layers"])
    writer.add_context_length(c["max_position_embeddings"])
    writer.add_embedding_length(c["hidden_size"])
    writer.add_feed_forward_length(c["intermediate_size"])
    writer.add_head_count(c["num_attention_heads"])
    writer.add_layer_norm_rms_eps(c["rms_norm_eps"])
    writer.add_rope_freq_base(c["rope_theta"])
    writer.add_vocab_size(c["vocab_size"])
    writer.add_expert_count(expert_count(c))
    writer.add_expert_used_count(c["num_experts_per_tok"])
    writer.add_expert_feed_forward_length(c["moe_intermediate_size"])
    if c["model_type"] == "deepseek_v2":
        writer.add_leading_dense_block_count(c["first_k_dense_replace"])
        writer.add_expert_shared_count(c["n_shared_experts"])
        writer.add_expert_weights_scale(c["routed_scaling_factor"])
        _describe_latent_attention(writer, c)
    else:
        writer.add_head_count_kv(c["num_key_value_heads"])
        writer.add_key_length(c["head_dim"])
        writer.add_value_length(c["head_dim"])


def _describe_tokenizer(writer: gguf.GGUFWriter, rows: int) -> None:
    tokens, merges = tokenizer.vocabulary(rows)
    special, padding = len(tokenizer.SPECIAL_TOKENS), range(len(tokens), rows)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(tokenizer.GGUF_PRE_TOKENIZER)
    writer.add_token_list(tokens + [f"[PAD{id}]" for id in padding])
    writer.add_token_merges(merges)
    writer.add_token_types(
        [gguf.TokenType.CONTROL] * special
        + [gguf.TokenType.NORMAL] * (len(tokens) - special)
        + [gguf.TokenType.UNUSED] * len(padding)
    )
    writer.add_bos_token_id(END_OF_TEXT)
    writer.add_eos_token_id(TURN_END)
    writer.add_add_bos_token(False)
    writer.add_chat_template(tokenizer.CHAT_TEMPLATE)


def main() -> None:
    parser = workloads.argument_parser(__doc__, _ARCHITECTURES)
    mixes = ["Q4_0", "Q4_K_M", *_IQ_TYPES]
    parser.add_argument("--type", choices=mixes, default="Q4_0", type=str.upper)
    args = parser.parse_args()
    config = workloads.real_config(args.model, args.layers)
    architecture, layers = _ARCHITECTURES[args.model], config["num_hidden_layers"]

    # The file has its full size from the start, so it takes its name only when it is whole.
    unfinished = args.output.with_suffix(".partial")
    writer = gguf.GGUFWriter(unfinished, gguf.MODEL_ARCH_NAMES[architecture])
    writer.add_name(f"{args.model}-random")
    writer.add_file_type(gguf.LlamaFileType[f"MOSTLY_{args.type}"])
    writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
    _describe_model(writer, config)
    _describe_tokenizer(writer, config["vocab_size"])
    names, fills = gguf.get_tensor_name_map(architecture, layers), []
    for hub_name, shape, inputs in _shapes(config):
        name = names[hub_name.removesuffix(".weight")] + ".weight"
        kind = _tensor_type(name, shape, layers, args.type)
        fill = _fill(name, shape, kind, workloads.weight_rms(hub_name, inputs, args.out_gain))
        writer.add_tensor_info(name, shape, np.dtype(np.float32), fill.size, raw_dtype=kind)
        fills.append(fill)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    writer.close()
    append_fills(unfinished, fills, args.seed, gguf.GGUF_DEFAULT_ALIGNMENT)
    unfinished.replace(args.output)
    print(f"{args.output}: {args.output.stat().st_size / 1e9:.2f} GB")


if __name__ == "__main__":
    main()
