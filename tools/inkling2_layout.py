"""Inkling 2's tensors as published, and a tiny config in the published spelling."""

from typing import Any

from hub_layout import Shapes, text_config
from model_configs import END_OF_TEXT, TURN_END, Config
from tensor_files import Tensor, Tensors

NVFP4_GROUP, MXFP8_GROUP = 16, 32
_MXFP8_LAYERS = 4  # the last of Mini's; the others are NVFP4


def inkling2(**fields: Any) -> Config:
    """Small enough that windows slide, biases end, heads are clipped and attention sharpens."""
    text: Config = {
        "d_rel": 4,
        "eos_token_id": TURN_END,
        "final_logit_softcapping": 6.0,
        "head_dim": 16,
        "hidden_size": 32,
        "intermediate_size": 32,
        "local_layer_ids": [1],
        "log_scaling_alpha": 0.3,
        "log_scaling_n_floor": 20,
        "mlp_gate_softcap": 2.0,
        "mlp_up_softcap": 3.0,
        "model_max_length": 4096,
        "n_layers_per_attn_res_block": 2,
        "n_routed_experts": 3,
        "num_attention_heads": 4,
        "num_experts_per_tok": 2,
        "num_hidden_layers": 2,
        "num_key_value_heads": 2,
        "pad_token_id": END_OF_TEXT,
        "qk_l2_clip_threshold": 3.5,
        "rel_extent": 9,
        "rel_l2_clip_threshold": 1.8,
        "rms_norm_eps": 1e-3,
        "route_scale": 0.25,  # or one other pick would send a looped model's logits anywhere
        "sconv_kernel_size": 4,
        "sliding_window_size": 13,
        "swa_head_dim": 16,
        "swa_num_attention_heads": 2,
        "swa_num_key_value_heads": 1,
        "unpadded_vocab_size": 277,
        "vocab_size": 280,
        **fields,
    }
    looped = "loop_config" in text
    name = "inkling2_loop" if looped else "inkling2"
    # transformers reads only this list, and else takes five layers in six to slide.
    text["layer_types"] = [
        "hybrid_sliding" if layer in text["local_layer_ids"] else "hybrid"
        for layer in range(text["num_hidden_layers"])
    ]
    vision = {"hidden_size": 8, "num_attention_heads": 2, "num_hidden_layers": 1}
    return {
        "architectures": [f"Inkling2{'Loop' * looped}ForConditionalGeneration"],
        "dtype": "bfloat16",
        "eos_token_id": TURN_END,
        "model_type": name,
        "text_config": text | {"model_type": f"{name}_text"},
        "vision_config": vision
        | {"model_type": "inkling2_vision", "text_hidden_size": text["hidden_size"]}
        | {"projection_hidden_dim": 8, "posemb_grid_size": 2},
    }


def loop(start: int, end: int, passes: int, rank: int) -> Config:
    sizes = {"core_start": start, "core_end": end, "num_passes": passes, "gate_rank": rank}
    return sizes | {"is_varloop": False}


def _attention(c: Config, sliding: bool) -> Shapes:
    kind, hidden, taps = "swa_" * sliding, c["hidden_size"], c["sconv_kernel_size"]
    heads, size = c[f"{kind}num_attention_heads"], c[f"{kind}head_dim"]
    kv_heads = c[f"{kind}num_key_value_heads"]
    shapes: Shapes = {
        "wq_du.weight": (heads * size, hidden),
        "gate_attn.weight": (heads * size, hidden),
        "wr_du.weight": (heads * c["d_rel"], hidden),
        "attn_sink_proj.weight": (heads, hidden),
        "wo_ud.weight": (hidden, heads * size),
        "q_l2_clip.scale": (heads, size),
        "rel_l2_clip.scale": (heads, c["d_rel"]),
        "rel_logits_proj.proj": (c["d_rel"], c["sliding_window_size" if sliding else "rel_extent"]),
    }
    for name in "kv":
        shapes[f"w{name}_dv.weight"] = (kv_heads * size, hidden)
        if sliding:
            shapes[f"{name}_sconv.weight"] = (kv_heads * size, 1, taps)
        else:
            shapes[f"{name}_sconv.static_w"] = (taps, kv_heads * size)
            shapes[f"{name}_sconv.weight_proj"] = (kv_heads * taps, hidden)
    return {f"attn.{name}": shape for name, shape in shapes.items()}


def _layer(c: Config, layer: int) -> Shapes:
    hidden, width, experts = c["hidden_size"], c["intermediate_size"], c["n_routed_experts"]
    sliding = layer in c["local_layer_ids"]
    norms = ["attn_norm"] if sliding else [f"{name}_input_norm" for name in "qkv"]
    shapes: Shapes = {f"{name}.weight": (hidden,) for name in (*norms, "mlp_norm")}
    shapes |= _attention(c, sliding) | {
        "attn_sconv.weight": (hidden, 1, c["sconv_kernel_size"]),
        "mlp_sconv.weight": (hidden, 1, c["sconv_kernel_size"]),
        "mlp.gate.weight": (experts, hidden),
        "mlp.gate.bias": (experts,),
        "mlp.experts.w13_weight": (experts, 2 * width, hidden),
        "mlp.experts.w2_weight": (experts, hidden, width),
    }
    if (core := c.get("loop_config")) and core["core_start"] <= layer < core["core_end"]:
        for name in ("attn", "k", "v", "mlp"):
            shapes[f"controllers.{name}.down_weight"] = (core["gate_rank"], 2 * hidden)
            shapes[f"controllers.{name}.forget_weight"] = (hidden, core["gate_rank"])
            shapes[f"controllers.{name}.gain_weight"] = (hidden, core["gate_rank"])
    shapes = {f"layers.{layer}.{name}": shape for name, shape in shapes.items()}
    if layer:
        shapes[f"attn_res.attn_queries.{layer - 1}"] = (hidden,) if sliding else (3, hidden)
    return shapes | {f"attn_res.mlp_queries.{layer}": (hidden,)}


def inkling2_shapes(config: Config) -> Shapes:
    c = text_config(config)
    vector, table = (c["hidden_size"],), (c["vocab_size"], c["hidden_size"])
    shapes: Shapes = {"embed.weight": table, "embed_norm.weight": vector}
    for layer in range(c["num_hidden_layers"]):
        shapes |= _layer(c, layer)
    if core := c.get("loop_config"):
        queries = (2 * (core["core_end"] - core["core_start"]), *vector)
        shapes["middle_cycle_cross_pass_queries"] = queries
        shapes["middle_cycle_cross_pass_kv_queries"] = queries
    shapes |= {"attn_res.output_query": vector, "norm.weight": vector, "unembed.weight": table}
    return {f"model.llm.{name}": shape for name, shape in shapes.items()}


def is_nvfp4(config: Config, name: str) -> bool:
    layers = text_config(config)["num_hidden_layers"]
    return int(name.split(".")[3]) < layers - min(_MXFP8_LAYERS, layers // 3)


def inkling2_headers(config: Config) -> Tensors:
    """With the experts quantized as Inkling-2-Mini's are."""
    tensors: Tensors = {}
    for name, shape in inkling2_shapes(config).items():
        *outer, cols = shape
        if ".experts." not in name:
            tensors[name] = Tensor("BF16", shape)
        elif is_nvfp4(config, name):
            tensors[name] = Tensor("U8", (*outer, cols // 2))
            tensors[f"{name}_scale"] = Tensor("F8_E4M3", (*outer, cols // NVFP4_GROUP))
            tensors[f"{name}_amax"] = Tensor("F32", shape[:1])
            tensors[f"{name}_outer_scale_denominator"] = Tensor("F32", (1,))
        else:
            tensors[name] = Tensor("F8_E4M3", shape)
            tensors[f"{name}_scale"] = Tensor("U8", (*outer, cols // MXFP8_GROUP))
    return tensors


def dspark_shapes(config: Config) -> Shapes:
    """The draft head, as mtp.safetensors has it."""
    c = config["mtp_config"]
    hidden, width, rank = c["hidden_size"], c["head_dim"], c["markov_rank"]
    queries, keys = c["num_attention_heads"] * width, c["num_key_value_heads"] * width
    layer: Shapes = {
        "self_attn.q_proj": (queries, hidden),
        "self_attn.o_proj": (hidden, queries),
        "mlp.down_proj": (hidden, c["intermediate_size"]),
        **{f"mlp.{x}_proj": (c["intermediate_size"], hidden) for x in ("gate", "up")},
        **{f"self_attn.{x}_proj{of}": (keys, hidden) for x in "kv" for of in ("", "_ctx")},
        **{f"self_attn.{x}": (width,) for x in ("q_norm", "k_norm", "k_norm_ctx")},
        **dict.fromkeys(("input_layernorm", "post_attention_layernorm", "dflare_norm"), (hidden,)),
    }
    layers = range(c["num_hidden_layers"])
    return {f"layers.{i}.{name}.weight": shape for i in layers for name, shape in layer.items()} | {
        "fuse_weight": (len(layers) + 1, len(c["target_layer_ids"])),
        "mask_embed": (hidden,),
        "norm.weight": (hidden,),
        "markov_head.dflare_norm.weight": (hidden,),
        "markov_head.markov_w1.weight": (text_config(config)["vocab_size"], rank),
        "markov_head.rnn_proj.weight": (3 * rank, 2 * (rank + hidden)),
        "markov_head.rnn_proj.bias": (3 * rank,),
        "markov_head.hidden_out.weight": (hidden, rank),
        "markov_head.hidden_out.bias": (hidden,),
    }
