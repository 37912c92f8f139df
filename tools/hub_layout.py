"""The names and shapes of the tensors that the hub holds for a config.json."""

from model_configs import Config

Shapes = dict[str, tuple[int, ...]]

# Where a family's experts depart from the usual names: pairs of old and new text.
_RENAMED = {
    "hy_v3": (
        ("gate.e_score_correction_bias", "expert_bias"),
        ("mlp.gate.", "mlp.router.gate."),
        ("shared_experts", "shared_mlp"),
    ),
    "minimax_m2": (
        ("mlp.", "block_sparse_moe."),
        ("gate.e_score", "e_score"),
        ("gate_proj", "w1"),
        ("up_proj", "w3"),
        ("down_proj", "w2"),
    ),
    "mixtral": (
        ("mlp.", "block_sparse_moe."),
        ("gate_proj", "w1"),
        ("up_proj", "w3"),
        ("down_proj", "w2"),
    ),
}
_PRE_NORMS = ("input_layernorm", "post_attention_layernorm")
_BIASED_ROUTING = ("deepseek_v3", "glm", "hy_v3", "kimi_k2", "minimax_m2")


def text_config(config: Config) -> Config:
    return config | config.get("text_config", {})


def logit_count(config: Config) -> int:
    text = text_config(config)
    return int(text.get("unpadded_vocab_size") or text["vocab_size"])


def expert_count(config: Config) -> int:
    keys = ("n_routed_experts", "num_experts", "num_local_experts")
    return max(text_config(config).get(key, 0) for key in keys)


def _under(prefix: str, shapes: Shapes) -> Shapes:
    return {f"{prefix}.{name}": shape for name, shape in shapes.items()}


def _weights(**modules: tuple[int, ...]) -> Shapes:
    return {f"{name}.weight": shape for name, shape in modules.items()}


def _swiglu(hidden: int, width: int) -> Shapes:
    return _weights(gate_proj=(width, hidden), up_proj=(width, hidden), down_proj=(hidden, width))


def _latent_attention(c: Config) -> Shapes:
    hidden, heads, latent = c["hidden_size"], c["num_attention_heads"], c["kv_lora_rank"]
    plain, rotated, value = c["qk_nope_head_dim"], c["qk_rope_head_dim"], c["v_head_dim"]
    queries = heads * (plain + rotated)
    if rank := c["q_lora_rank"]:
        query = _weights(q_a_proj=(rank, hidden), q_a_layernorm=(rank,), q_b_proj=(queries, rank))
    else:
        query = _weights(q_proj=(queries, hidden))
    return query | _weights(
        kv_a_proj_with_mqa=(latent + rotated, hidden),
        kv_a_layernorm=(latent,),
        kv_b_proj=(heads * (plain + value), latent),
        o_proj=(hidden, heads * value),
    )


def _indexer(c: Config, layer: int) -> Shapes:
    if "index_topk" not in c or c.get("indexer_types", [])[layer : layer + 1] == ["shared"]:
        return {}
    hidden, heads, size = c["hidden_size"], c["index_n_heads"], c["index_head_dim"]
    shapes = {"k_norm.bias": (size,)} | _weights(
        wq_b=(heads * size, c["q_lora_rank"]),
        wk=(size, hidden),
        k_norm=(size,),
        weights_proj=(heads, hidden),
    )
    if pool := c.get("index_kpool"):
        shapes["index_kpool_compress_ape"] = (pool, size)
        shapes["index_kpool_compress_gate"] = (size, hidden)
    return _under("indexer", shapes)


def _attention(c: Config) -> Shapes:
    if "kv_lora_rank" in c:
        return _latent_attention(c)
    hidden, heads = c["hidden_size"], c["num_attention_heads"]
    size = c.get("head_dim", hidden // heads)
    queries, keys = heads * size, c["num_key_value_heads"] * size
    family = c["model_type"]
    shapes = _weights(
        q_proj=(queries * (2 if "linear_key_head_dim" in c else 1), hidden),
        k_proj=(keys, hidden),
        v_proj=(keys, hidden),
        o_proj=(hidden, queries),
    )
    if family == "qwen2" or c.get("attention_bias"):
        shapes |= {"q_proj.bias": (queries,), "k_proj.bias": (keys,), "v_proj.bias": (keys,)}
    if family in ("olmoe", "minimax_m2"):
        shapes |= _weights(q_norm=(queries,), k_norm=(keys,))
    elif family.startswith(("qwen3", "qwen4", "hy_v3")) or c.get("use_qk_norm"):
        shapes |= _weights(q_norm=(size,), k_norm=(size,))
    return shapes


def _delta_net(c: Config) -> Shapes:
    hidden, heads = c["hidden_size"], c["linear_num_value_heads"]
    values = heads * c["linear_value_head_dim"]
    channels = 2 * c["linear_num_key_heads"] * c["linear_key_head_dim"] + values
    if c["model_type"] == "qwen3_next":
        inputs = {"in_proj_qkvz": (channels + values, hidden), "in_proj_ba": (2 * heads, hidden)}
    else:
        rows = {"qkv": channels, "z": values, "a": heads, "b": heads}
        inputs = {f"in_proj_{name}": (count, hidden) for name, count in rows.items()}
    return {"A_log": (heads,), "dt_bias": (heads,)} | _weights(
        conv1d=(channels, 1, c["linear_conv_kernel_dim"]),
        **inputs,
        norm=(c["linear_value_head_dim"],),
        out_proj=(hidden, values),
    )


def _feed_forward(c: Config, layer: int, fused: bool) -> Shapes:
    hidden, experts = c["hidden_size"], expert_count(c)
    if (
        not experts
        or layer < c.get("first_k_dense_replace", 0)
        or layer in c.get("mlp_only_layers", [])
        or (layer + 1) % c.get("decoder_sparse_step", 1)
    ):
        return _under("mlp", _swiglu(hidden, c["intermediate_size"]))
    width = c.get("moe_intermediate_size") or c["intermediate_size"]
    gate_up, down = (experts, 2 * width, hidden), (experts, hidden, width)
    if c["model_type"].startswith("granitemoe"):
        router: Shapes = {"router.layer.weight": (experts, hidden)}
        return _under(
            "block_sparse_moe", router | _weights(input_linear=gate_up, output_linear=down)
        )
    shapes = _weights(gate=(experts, hidden))
    if c["model_type"].startswith(_BIASED_ROUTING):
        shapes["gate.e_score_correction_bias"] = (experts,)
    if fused:
        shapes |= {"experts.gate_up_proj": gate_up, "experts.down_proj": down}
    else:
        for expert in range(experts):
            shapes |= _under(f"experts.{expert}", _swiglu(hidden, width))
    if shared := c.get("n_shared_experts") or c.get("num_shared_experts"):
        shapes |= _under("shared_experts", _swiglu(hidden, shared * width))
    if shared := c.get("shared_expert_intermediate_size"):
        shapes |= _under("shared_expert", _swiglu(hidden, shared))
        shapes |= _weights(shared_expert_gate=(1, hidden))
    shapes = _under("mlp", shapes)
    for old, new in _RENAMED.get(c["model_type"], ()):
        shapes = {name.replace(old, new): shape for name, shape in shapes.items()}
    return shapes


def _is_linear(c: Config, layer: int) -> bool:
    if "layer_types" in c:
        return bool(c["layer_types"][layer : layer + 1] == ["linear_attention"])
    return bool(
        layer < c["num_hidden_layers"] and (layer + 1) % c.get("full_attention_interval", 1)
    )


def _layer(c: Config, layer: int, fused: bool) -> Shapes:
    if _is_linear(c, layer):
        mixer = _under("linear_attn", _delta_net(c))
    else:
        mixer = _under("self_attn", _attention(c) | _indexer(c, layer))
    return _norms(c, *_PRE_NORMS) | mixer | _feed_forward(c, layer, fused)


def _mamba(hidden: int, heads: int, size: int, states: int, kernel: int) -> Shapes:
    width = heads * size
    channels = width + 2 * states
    vectors: Shapes = dict.fromkeys(("A_log", "D", "dt_bias"), (heads,))
    return (
        vectors
        | {"conv1d.bias": (channels,)}
        | _weights(
            conv1d=(channels, 1, kernel),
            in_proj=(width + channels + heads, hidden),
            norm=(width,),
            out_proj=(hidden, width),
        )
    )


def _kda(c: Config) -> Shapes:
    linear, hidden = c["linear_attn_config"], c["hidden_size"]
    heads, rank = linear["num_heads"], linear["head_dim"]
    width = heads * rank
    shapes: Shapes = {"A_log": (1, 1, heads, 1), "dt_bias": (width,)}
    for name in "qkv":
        shapes[f"{name}_proj.weight"] = (width, hidden)
        shapes[f"{name}_conv1d.weight"] = (width, 1, linear["short_conv_kernel_size"])
    for name in "fg":
        shapes[f"{name}_a_proj.weight"] = (rank, hidden)
        shapes[f"{name}_b_proj.weight"] = (width, rank)
    return shapes | _weights(b_proj=(heads, hidden), o_norm=(rank,), o_proj=(hidden, width))


def _norms(c: Config, *names: str) -> Shapes:
    return {f"{name}.weight": (c["hidden_size"],) for name in names}


def _gpt_oss_layer(c: Config, layer: int) -> Shapes:
    hidden, width, experts = c["hidden_size"], c["intermediate_size"], expert_count(c)
    attention = _attention(c) | {"o_proj.bias": (hidden,), "sinks": (c["num_attention_heads"],)}
    mlp: Shapes = {
        "router.weight": (experts, hidden),
        "router.bias": (experts,),
        "experts.gate_up_proj": (experts, hidden, 2 * width),
        "experts.gate_up_proj_bias": (experts, 2 * width),
        "experts.down_proj": (experts, width, hidden),
        "experts.down_proj_bias": (experts, hidden),
    }
    return _norms(c, *_PRE_NORMS) | _under("self_attn", attention) | _under("mlp", mlp)


def _gemma4_layer(c: Config, layer: int) -> Shapes:
    hidden, full = c["hidden_size"], c["layer_types"][layer] == "full_attention"
    shared = full and c["attention_k_eq_v"]
    own = {"head_dim": c["global_head_dim"]} if full else {}
    own |= {"num_key_value_heads": c["num_global_key_value_heads"]} if shared else {}
    attention = _attention(c | own | {"use_qk_norm": True})
    if shared:
        del attention["v_proj.weight"]
    before, after = "pre_feedforward_layernorm", "post_feedforward_layernorm"
    shapes = _norms(c, *_PRE_NORMS, before, after) | {"layer_scalar": (1,)}
    shapes |= _under("self_attn", attention)
    shapes |= _under("mlp", _swiglu(hidden, c["intermediate_size"]))
    if not c["enable_moe_block"]:
        return shapes
    experts, width = c["num_experts"], c["moe_intermediate_size"]
    shapes |= _norms(c, f"{before}_2", f"{after}_1", f"{after}_2")
    return shapes | {
        "router.proj.weight": (experts, hidden),
        "router.scale": (hidden,),
        "router.per_expert_scale": (experts,),
        "experts.gate_up_proj": (experts, 2 * width, hidden),
        "experts.down_proj": (experts, hidden, width),
    }


def _granite_hybrid_layer(c: Config, layer: int) -> Shapes:
    hidden, width = c["hidden_size"], c["shared_intermediate_size"]
    if c["layer_types"][layer] == "mamba":
        states = c["mamba_n_groups"] * c["mamba_d_state"]
        sizes = c["mamba_n_heads"], c["mamba_d_head"], states, c["mamba_d_conv"]
        mixer = _under("mamba", _mamba(hidden, *sizes))
    else:
        mixer = _under("self_attn", _attention(c))
    shared = _weights(input_linear=(2 * width, hidden), output_linear=(hidden, width))
    experts = _feed_forward(c, layer, fused=True) if expert_count(c) else {}
    return _norms(c, *_PRE_NORMS) | mixer | experts | _under("shared_mlp", shared)


def _kimi_linear_layer(c: Config, layer: int) -> Shapes:
    hidden, width = c["hidden_size"], c["moe_intermediate_size"]
    linear = layer + 1 in c["linear_attn_config"]["kda_layers"]
    shapes = _norms(c, *_PRE_NORMS) | _under("self_attn", _kda(c) if linear else _attention(c))
    if layer < c["first_k_dense_replace"]:
        return shapes | _under("mlp", _swiglu(hidden, c["intermediate_size"]))
    shared = _under("shared_experts", _swiglu(hidden, c["num_shared_experts"] * width))
    shared["gate.e_score_correction_bias"] = (c["num_experts"],)
    routed = _feed_forward(c | {"model_type": "mixtral", "num_shared_experts": 0}, layer, False)
    return shapes | routed | _under("block_sparse_moe", shared)


def _depth_attention(c: Config, name: str) -> Shapes:
    return {f"{name}_proj.weight": (1, c["hidden_size"])} | _norms(c, f"{name}_norm")


def _kimi_k3_layer(c: Config, layer: int) -> Shapes:
    hidden, latent = c["hidden_size"], c["routed_expert_hidden_size"]
    shapes = _kimi_linear_layer(c, layer)
    if shapes.pop("self_attn.g_a_proj.weight", None):
        del shapes["self_attn.g_b_proj.weight"]
        shapes["self_attn.A_log"] = (c["linear_attn_config"]["head_dim"],)  # more than the heads
    shapes["self_attn.g_proj.weight"] = shapes["self_attn.o_proj.weight"][::-1]
    shapes |= _depth_attention(c, "self_attention_res") | _depth_attention(c, "mlp_res")
    if layer < c["first_k_dense_replace"]:
        return shapes
    narrow = _kimi_linear_layer(c | {"hidden_size": latent}, layer)
    around = _weights(
        routed_expert_down_proj=(latent, hidden),
        routed_expert_norm=(latent,),
        routed_expert_up_proj=(hidden, latent),
    )
    shapes |= {name: shape for name, shape in narrow.items() if ".experts." in name}
    return shapes | _under("block_sparse_moe", around)


def _glm5_next_layer(c: Config, layer: int) -> Shapes:
    if c["layer_types"][layer] == "linear_attention":
        mixer = _kda(c) | {"A_log": (c["linear_attn_config"]["num_heads"],)}
    else:
        mixer = _attention(c) | _indexer(c, layer)
    shapes = _norms(c, *_PRE_NORMS) | _under("self_attn", mixer) | _feed_forward(c, layer, False)
    streams = c["hc_mult"]
    shares = streams * (streams + 2)
    for name in ("hc_attn", "hc_ffn"):
        shapes[f"{name}_fn"] = (shares, streams * c["hidden_size"])
        shapes |= {f"{name}_base": (shares,), f"{name}_scale": (3,)}
    return shapes


def _ungated(hidden: int, width: int) -> Shapes:
    return _weights(up_proj=(width, hidden), down_proj=(hidden, width))


def _nemotron_mixer(c: Config, kind: str) -> Shapes:
    hidden = c["hidden_size"]
    if kind in ("M", "mamba"):
        states = c["n_groups"] * c["ssm_state_size"]
        return _mamba(hidden, c["mamba_num_heads"], c["mamba_head_dim"], states, c["conv_kernel"])
    if kind in ("*", "attention"):
        return _attention(c)
    if kind in ("-", "mlp"):
        return _ungated(hidden, c["intermediate_size"])
    experts, latent = c["n_routed_experts"], c.get("moe_latent_size")
    shapes: Shapes = {"gate.weight": (experts, hidden), "gate.e_score_correction_bias": (experts,)}
    shapes |= _under("shared_experts", _ungated(hidden, c["moe_shared_expert_intermediate_size"]))
    if latent:
        shapes |= _weights(fc1_latent_proj=(latent, hidden), fc2_latent_proj=(hidden, latent))
    for expert in range(experts):
        shapes |= _under(
            f"experts.{expert}", _ungated(latent or hidden, c["moe_intermediate_size"])
        )
    return shapes


def _nemotron(c: Config) -> Shapes:
    table = (c["vocab_size"], c["hidden_size"])
    shapes = _weights(embeddings=table) | _norms(c, "norm_f")
    for layer, kind in enumerate(c.get("layers_block_type") or c["hybrid_override_pattern"]):
        mixer = _under("mixer", _nemotron_mixer(c, kind))
        shapes |= _under(f"layers.{layer}", _norms(c, "norm") | mixer)
    return _under("backbone", shapes) | _weights(lm_head=table)


_OWN_LAYERS = {
    "gemma4": _gemma4_layer,
    "glm5_next": _glm5_next_layer,
    "gpt_oss": _gpt_oss_layer,
    "granitemoehybrid": _granite_hybrid_layer,
    "kimi_k3": _kimi_k3_layer,
    "kimi_linear": _kimi_linear_layer,
}


def trunk_shapes(config: Config, per_expert: bool = False) -> Shapes:
    """What a forward pass reads. Qwen3.5's experts are fused unless `per_expert`."""
    c, nested = text_config(config), "text_config" in config
    if config["model_type"] == "kimi_k25":
        return _under("language_model", trunk_shapes(config["text_config"]))
    if config["model_type"] == "kimi_k3" and nested:
        text = config["text_config"] | {"model_type": "kimi_k3"}
        end = _under("model", _depth_attention(c, "output_attn_res"))
        return _under("language_model", trunk_shapes(text) | end)
    if config["model_type"] == "nemotron_h":
        return _nemotron(c)
    table = (c["vocab_size"], c["hidden_size"])
    shapes, own = _weights(embed_tokens=table), _OWN_LAYERS.get(config["model_type"])
    for layer in range(c["num_hidden_layers"]):
        tensors = own(c, layer) if own else _layer(c, layer, nested and not per_expert)
        shapes |= _under(f"layers.{layer}", tensors)
    shapes |= _weights(norm=table[1:])
    head = {} if c["tie_word_embeddings"] else _weights(lm_head=table)
    return _under("model.language_model" if nested else "model", shapes) | head


def side_shapes(config: Config) -> Shapes:
    """What is published beside the trunk: a draft head, and a sample of the vision tower."""
    c = text_config(config)
    hidden, after = c["hidden_size"], c["num_hidden_layers"]
    vector, join, table = (hidden,), (hidden, 2 * hidden), (c["vocab_size"], hidden)
    layer = _layer(c, after, fused=False)
    if "num_nextn_predict_layers" in c:
        layer |= _weights(enorm=vector, hnorm=vector, eh_proj=join)
        if c["model_type"] == "hy_v3":
            layer |= _weights(final_layernorm=vector)
        else:
            layer |= _weights(embed_tokens=table)
            layer |= _under("shared_head", _weights(norm=vector, head=table))
        return _under(f"model.layers.{after}", layer)
    head = _weights(pre_fc_norm_embedding=vector, pre_fc_norm_hidden=vector, fc=join, norm=vector)
    vision: Shapes = {
        "patch_embed.proj.weight": (8, 3, 2, 2, 2),
        "blocks.0.attn.qkv.weight": (24, 8),
        "blocks.0.attn.qkv.bias": (24,),
    }
    tower = _under("model.visual", vision) if "vision_config" in c else {}
    return _under("mtp", head | _under("layers.0", layer)) | tower
