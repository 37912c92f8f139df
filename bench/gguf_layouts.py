"""The metadata and tensors that llama.cpp's converter writes for some real models.

A key holds an int, a float, a bool or a string, and that decides its type in the file.
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import gguf
import workloads
from hub_layout import Shapes, expert_count
from model_configs import Config

Keys = dict[str, Any]


class Layout(NamedTuple):
    architecture: str
    keys: Keys  # without the architecture's prefix
    shapes: Shapes
    tokens: int


def _sizes(layers: int, context: int, hidden: int, dense: int, heads: int, epsilon: float) -> Keys:
    return {
        "block_count": layers,
        "context_length": context,
        "embedding_length": hidden,
        "feed_forward_length": dense,
        "attention.head_count": heads,
        "attention.layer_norm_rms_epsilon": epsilon,
    }


def _experts(count: int, used: int, width: int) -> Keys:
    return {"expert_count": count, "expert_used_count": used, "expert_feed_forward_length": width}


def _kv_heads(count: int | list[int], keys: int, values: int) -> Keys:
    lengths = {"attention.key_length": keys, "attention.value_length": values}
    return {"attention.head_count_kv": count} | lengths


def _yarn(factor: float, length: int) -> Keys:
    scaling = {"type": "yarn", "factor": float(factor), "original_context_length": length}
    return {f"rope.scaling.{key}": value for key, value in scaling.items()}


def _weights(**modules: tuple[int, ...]) -> Shapes:
    return {f"{name}.weight": shape for name, shape in modules.items()}


def _norms(hidden: int, *names: str) -> Shapes:
    return _weights(**dict.fromkeys(names, (hidden,)))


def _attention(hidden: int, queries: int, keys: int) -> Shapes:
    inputs = _weights(attn_q=(queries, hidden), attn_k=(keys, hidden), attn_v=(keys, hidden))
    return inputs | _weights(attn_output=(hidden, queries))


def _fused_experts(hidden: int, count: int, width: int) -> Shapes:
    return _weights(
        ffn_gate_inp=(count, hidden),
        ffn_gate_up_exps=(count, 2 * width, hidden),
        ffn_down_exps=(count, hidden, width),
    )


def _five_in_six(layers: int) -> list[bool]:
    """Which layers slide. The last never does, since llama.cpp needs a full one."""
    return [(i + 1) % 6 != 0 and i + 1 < layers for i in range(layers)]


def _blocks(layers: int, block: Callable[[int], Shapes]) -> Shapes:
    return {f"blk.{i}.{name}": shape for i in range(layers) for name, shape in block(i).items()}


def _hub_tensors(c: Config) -> Iterator[tuple[str, tuple[int, ...]]]:
    for name, shape in workloads.stacked_shapes(c, "experts").items():
        if "kv_b_proj" in name:
            heads, latent = c["num_attention_heads"], shape[-1]
            yield name.replace("kv_b", "k_b"), (heads, latent, c["qk_nope_head_dim"])
            yield name.replace("kv_b", "v_b"), (heads, c["v_head_dim"], latent)
        else:
            yield name, shape


def _from_hub(architecture: gguf.MODEL_ARCH, c: Config, own_keys: Keys) -> Layout:
    layers = c["num_hidden_layers"]
    keys = _sizes(
        layers,
        c["max_position_embeddings"],
        c["hidden_size"],
        c["intermediate_size"],
        c["num_attention_heads"],
        c["rms_norm_eps"],
    )
    keys |= _experts(expert_count(c), c["num_experts_per_tok"], c["moe_intermediate_size"])
    keys |= {"rope.freq_base": float(c["rope_theta"]), "vocab_size": c["vocab_size"]}
    renamed = gguf.get_tensor_name_map(architecture, layers)
    shapes = {
        renamed[name.removesuffix(".weight")] + ".weight": shape for name, shape in _hub_tensors(c)
    }
    return Layout(gguf.MODEL_ARCH_NAMES[architecture], keys | own_keys, shapes, c["vocab_size"])


def v2lite(layers: int = 27) -> Layout:
    c = workloads.real_config("v2lite", layers)
    latent, rotated, yarn = c["kv_lora_rank"], c["qk_rope_head_dim"], c["rope_scaling"]
    keys = _kv_heads(1, latent + rotated, latent) | {
        "leading_dense_block_count": c["first_k_dense_replace"],
        "expert_shared_count": c["n_shared_experts"],
        "expert_weights_scale": c["routed_scaling_factor"],
        "attention.q_lora_rank": 0,  # llama.cpp assumes it only at the real number of layers
        "attention.kv_lora_rank": latent,
        "attention.key_length_mla": c["qk_nope_head_dim"] + rotated,
        "attention.value_length_mla": c["v_head_dim"],
        "rope.dimension_count": rotated,
        "rope.scaling.yarn_log_multiplier": 0.1 * yarn["mscale_all_dim"],
    }
    keys |= _yarn(yarn["factor"], yarn["original_max_position_embeddings"])
    return _from_hub(gguf.MODEL_ARCH.DEEPSEEK2, c, keys)


def qwen3(layers: int = 48) -> Layout:
    c = workloads.real_config("qwen3", layers)
    keys = _kv_heads(c["num_key_value_heads"], c["head_dim"], c["head_dim"])
    return _from_hub(gguf.MODEL_ARCH.QWEN3MOE, c, keys)


def gpt_oss(layers: int = 24, experts: int = 32) -> Layout:
    hidden, heads, kv_heads, size, rows = 2880, 64, 8, 64, 201088
    keys = _sizes(layers, 131072, hidden, hidden, heads, 1e-5) | _experts(experts, 4, hidden)
    keys |= _kv_heads(kv_heads, size, size) | _yarn(32, 4096)
    keys |= {"rope.scaling.yarn_truncate": False, "rope.freq_base": 150000.0}
    keys |= {"attention.sliding_window": 128}
    biased = _attention(hidden, heads * size, kv_heads * size)
    biased |= {f"ffn_{x}_exps.weight": (experts, hidden, hidden) for x in ("gate", "up", "down")}
    biased |= _weights(ffn_gate_inp=(experts, hidden))
    block = biased | {name.replace("weight", "bias"): shape[:-1] for name, shape in biased.items()}
    block |= _norms(hidden, "attn_norm", "post_attention_norm") | _weights(attn_sinks=(heads,))
    ends = _weights(token_embd=(rows, hidden), output=(rows, hidden), output_norm=(hidden,))
    return Layout("gpt-oss", keys, ends | _blocks(layers, lambda _: block), rows)


def gemma4(layers: int = 30) -> Layout:
    hidden, dense, heads, experts, width, rows = 2816, 2112, 16, 128, 704, 262144
    sliding = _five_in_six(layers)
    keys = _sizes(layers, 262144, hidden, dense, heads, 1e-6) | _experts(experts, 8, width)
    keys |= _kv_heads([8 if slides else 2 for slides in sliding], 512, 512) | {
        "attention.key_length_swa": 256,
        "attention.value_length_swa": 256,
        "attention.sliding_window": 1024,
        "attention.sliding_window_pattern": sliding,
        "embedding_length_per_layer_input": 0,
        "final_logit_softcapping": 30.0,
        "rope.dimension_count": 512,
        "rope.dimension_count_swa": 256,
        "rope.freq_base": 1e6,
        "rope.freq_base_swa": 1e4,
    }

    def block(layer: int) -> Shapes:
        kv_heads, size = (8, 256) if sliding[layer] else (2, 512)
        shapes = _attention(hidden, heads * size, kv_heads * size)
        if not sliding[layer]:
            del shapes["attn_v.weight"]
        shapes |= _norms(size, "attn_q_norm", "attn_k_norm") | _norms(1, "layer_output_scale")
        shapes |= _norms(hidden, "attn_norm", "post_attention_norm", "ffn_norm", "post_ffw_norm")
        shapes |= _norms(hidden, "post_ffw_norm_1", "post_ffw_norm_2", "pre_ffw_norm_2")
        shapes |= _weights(ffn_gate=(dense, hidden), ffn_up=(dense, hidden))
        shapes |= _weights(ffn_down=(hidden, dense)) | _fused_experts(hidden, experts, width)
        return shapes | {"ffn_gate_inp.scale": (hidden,), "ffn_down_exps.scale": (experts,)}

    ends = _weights(token_embd=(rows, hidden), output_norm=(hidden,), rope_freqs=(256,))
    return Layout("gemma4", keys, ends | _blocks(layers, block), rows)


def inkling(layers: int = 24) -> Layout:
    """With fewer layers, the blocks shrink, and the loop is still the middle half."""
    hidden, heads, kv_heads, size, experts, width = 2304, 24, 8, 128, 128, 1152
    relative, extent, taps, rank, rows, tokens = 16, 1024, 4, 64, 201024, 200058
    span = max(layers // 4, 1)
    loop = range(span, min(3 * span, layers))
    sliding = _five_in_six(layers)
    keys = _sizes(layers, 1 << 20, hidden, width, heads, 1e-6) | _experts(experts, 8, width)
    keys |= _kv_heads(kv_heads, size, size) | {
        "activation.situ_beta": 4.0,
        "activation.situ_linear_beta": 25.0,
        "attention.key_length_swa": size,
        "attention.value_length_swa": size,
        "attention.log_scale_alpha": 0.1,
        "attention.log_scale_floor": 8192,
        "attention.qk_clip": 22.627417,
        "attention.relative_clip": 8.0,
        "attention.relative_extent": extent,
        "attention.relative_length": relative,
        "attention.sliding_window": extent,
        "attention.sliding_window_pattern": sliding,
        "attn_res.block_size": span,
        "expert_weights_scale": 8.0,
        "final_logit_softcapping": 30.0,
        "loop.start": loop.start,
        "loop.end": loop.stop,
        "loop.count": 3,
        "loop.gate_rank": rank,
        "rope.dimension_count": 0,
        "shortconv.l_cache": taps,
        "vocab_size": rows,
        "vocab_size_unpadded": tokens,
    }

    def block(layer: int) -> Shapes:
        shapes = _attention(hidden, heads * size, kv_heads * size) | _weights(
            attn_gate=(heads * size, hidden),
            attn_sink_proj=(heads, hidden),
            attn_rel=(heads * relative, hidden),
            attn_rel_bias=(extent, relative),
            attn_rel_clip=(heads, relative),
            attn_q_clip=(heads, size),
            attn_k_conv=(kv_heads * size, taps),
            attn_v_conv=(kv_heads * size, taps),
            attn_post_conv=(hidden, taps),
            ffn_post_conv=(hidden, taps),
        )
        shapes |= _norms(hidden, "ffn_norm", "ffn_res_query") | {"exp_probs_b.bias": (experts,)}
        if sliding[layer]:
            shapes |= _norms(hidden, "attn_norm")
        else:
            shapes |= _norms(hidden, *(f"attn_{x}_inp_norm" for x in "qkv"))
            shapes |= {f"attn_{x}_conv_proj.weight": (kv_heads * taps, hidden) for x in "kv"}
        if layer:
            shapes |= _weights(attn_res_query=(hidden,) if sliding[layer] else (3, hidden))
        for x in ("q", "k", "v", "ffn") if layer in loop else ():
            shapes |= {f"loop_{x}_ctrl_{y}.weight": (hidden, rank) for y in ("gain", "forget")}
            shapes[f"loop_{x}_ctrl_down.weight"] = (rank, 2 * hidden)
            shapes["loop_msg_query.weight"] = (4, hidden)
        return shapes | _fused_experts(hidden, experts, width)

    ends = _weights(token_embd=(rows, hidden), output=(rows, hidden))
    ends |= _norms(hidden, "token_embd_norm", "output_norm", "output_res_query")
    return Layout("inkling2_loop", keys, ends | _blocks(layers, block), tokens)


LAYOUTS: dict[str, Callable[..., Layout]] = {
    "v2lite": v2lite,
    "qwen3": qwen3,
    "gpt-oss": gpt_oss,
    "gpt-oss-120b": lambda layers=36: gpt_oss(layers, experts=128),
    "gemma4": gemma4,
    "inkling": inkling,
}
