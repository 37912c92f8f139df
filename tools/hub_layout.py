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
}
_BIASED_ROUTING = ("deepseek_v3", "glm4_moe", "glm4_moe_lite", "hy_v3", "kimi_k2", "minimax_m2")


def text_config(config: Config) -> Config:
    return config | config.get("text_config", {})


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
    if c["model_type"] == "granitemoe":
        router: Shapes = {"router.layer.weight": (experts, hidden)}
        return _under(
            "block_sparse_moe", router | _weights(input_linear=gate_up, output_linear=down)
        )
    shapes = _weights(gate=(experts, hidden))
    if c["model_type"] in _BIASED_ROUTING:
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
    vector = (c["hidden_size"],)
    if _is_linear(c, layer):
        mixer = _under("linear_attn", _delta_net(c))
    else:
        mixer = _under("self_attn", _attention(c))
    norms = _weights(input_layernorm=vector, post_attention_layernorm=vector)
    return norms | mixer | _feed_forward(c, layer, fused)


def trunk_shapes(config: Config, per_expert: bool = False) -> Shapes:
    """What a forward pass reads. Qwen3.5's experts are fused unless `per_expert`."""
    c, nested = text_config(config), "text_config" in config
    if config["model_type"] == "kimi_k25":
        return _under("language_model", trunk_shapes(config["text_config"]))
    table = (c["vocab_size"], c["hidden_size"])
    shapes = _weights(embed_tokens=table)
    for layer in range(c["num_hidden_layers"]):
        shapes |= _under(f"layers.{layer}", _layer(c, layer, nested and not per_expert))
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
