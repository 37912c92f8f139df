"""config.json for each family, in the hub's spelling, at tiny and deliberately awkward sizes.

Hidden size, expert width and twice the expert width all differ, and heads x head size is not the
hidden size wherever the family allows it, so that a swapped dimension cannot go unnoticed.
"""

from typing import Any

Config = dict[str, Any]

END_OF_TEXT, TURN_END = 0, 2

_COMMON: Config = {
    "attention_bias": False,
    "bos_token_id": END_OF_TEXT,
    "eos_token_id": TURN_END,
    "hidden_act": "silu",
    "hidden_size": 40,
    "intermediate_size": 52,
    "max_position_embeddings": 4096,
    "num_attention_heads": 4,
    "num_hidden_layers": 2,
    "num_key_value_heads": 2,
    "rms_norm_eps": 1e-6,
    "rope_scaling": None,
    "rope_theta": 10000,
    "tie_word_embeddings": False,
    "torch_dtype": "bfloat16",
    "vocab_size": 277,
}


def _family(model_type: str, architecture: str, **fields: Any) -> Config:
    return {"architectures": [architecture], "model_type": model_type} | _COMMON | fields


def deepseek_yarn(mscale: float, all_dim: float, factor: int = 40, length: int = 4096) -> Config:
    return {
        "max_position_embeddings": factor * length,
        "rope_scaling": {
            "beta_fast": 32,
            "beta_slow": 1,
            "factor": factor,
            "mscale": mscale,
            "mscale_all_dim": all_dim,
            "original_max_position_embeddings": length,
            "type": "yarn",
        },
    }


V2_LITE = _family(
    "deepseek_v2",
    "DeepseekV2ForCausalLM",
    first_k_dense_replace=1,
    kv_lora_rank=32,
    moe_intermediate_size=12,
    moe_layer_freq=1,
    n_group=1,
    n_routed_experts=7,
    n_shared_experts=2,
    norm_topk_prob=False,
    num_attention_heads=2,
    num_experts_per_tok=3,
    num_hidden_layers=3,
    q_lora_rank=None,
    qk_nope_head_dim=24,
    qk_rope_head_dim=16,
    routed_scaling_factor=1.0,
    scoring_func="softmax",
    topk_group=1,
    topk_method="greedy",
    v_head_dim=16,
    **deepseek_yarn(0.707, 0.707),
)

V2 = V2_LITE | {
    "n_group": 4,
    "n_routed_experts": 12,
    "q_lora_rank": 28,
    "routed_scaling_factor": 3.0,
    "topk_group": 2,
    "topk_method": "group_limited_greedy",
}

V3 = V2 | {
    "architectures": ["DeepseekV3ForCausalLM"],
    "model_type": "deepseek_v3",
    "n_shared_experts": 1,
    "norm_topk_prob": True,
    "num_nextn_predict_layers": 1,
    "routed_scaling_factor": 2.5,
    "scoring_func": "sigmoid",
    "topk_method": "noaux_tc",
    **deepseek_yarn(1.0, 1.0),
}

QWEN3 = _family("qwen3", "Qwen3ForCausalLM", head_dim=16, rope_theta=1e6, sliding_window=None)

QWEN3_MOE = QWEN3 | {
    "architectures": ["Qwen3MoeForCausalLM"],
    "model_type": "qwen3_moe",
    "decoder_sparse_step": 1,
    "mlp_only_layers": [],
    "moe_intermediate_size": 12,
    "norm_topk_prob": True,
    "num_experts": 7,
    "num_experts_per_tok": 3,
}

QWEN2 = _family(
    "qwen2", "Qwen2ForCausalLM", hidden_size=48, rope_theta=1e6, use_sliding_window=False
)

QWEN3_NEXT = QWEN3_MOE | {
    "architectures": ["Qwen3NextForCausalLM"],
    "model_type": "qwen3_next",
    "full_attention_interval": 2,
    "head_dim": 32,
    "linear_conv_kernel_dim": 4,
    "linear_key_head_dim": 16,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 6,
    "linear_value_head_dim": 8,
    "num_attention_heads": 2,
    "num_experts": 5,
    "num_experts_per_tok": 2,
    "num_key_value_heads": 1,
    "partial_rotary_factor": 0.25,
    "shared_expert_intermediate_size": 28,
}

_GLM_EXPERTS: Config = {
    "first_k_dense_replace": 1,
    "moe_intermediate_size": 12,
    "n_group": 1,
    "n_routed_experts": 6,
    "n_shared_experts": 1,
    "norm_topk_prob": True,
    "num_experts_per_tok": 2,
    "num_nextn_predict_layers": 1,
    "rms_norm_eps": 1e-5,
    "routed_scaling_factor": 1.8,
    "topk_group": 1,
}

GLM4_MOE = _family(
    "glm4_moe",
    "Glm4MoeForCausalLM",
    attention_bias=True,
    head_dim=16,
    partial_rotary_factor=0.5,
    use_qk_norm=True,
    **_GLM_EXPERTS,
)

# As published, it does not name its sigmoid.
GLM4_MOE_LITE = _family(
    "glm4_moe_lite",
    "Glm4MoeLiteForCausalLM",
    kv_lora_rank=32,
    num_attention_heads=2,
    partial_rotary_factor=1.0,
    q_lora_rank=28,
    qk_nope_head_dim=24,
    qk_rope_head_dim=8,
    topk_method="noaux_tc",
    v_head_dim=32,
    **_GLM_EXPERTS,
)

KIMI_K2 = V3 | {"model_type": "kimi_k2", "n_group": 1, "topk_group": 1, "n_routed_experts": 7}
KIMI_K2 |= {"num_hidden_layers": 2, "num_nextn_predict_layers": 0, "rope_theta": 50000.0}
KIMI_K2["rope_scaling"] = V3["rope_scaling"] | {"beta_fast": 1.0, "beta_slow": 1.0}

MINIMAX_M2 = _family(
    "minimax_m2",
    "MiniMaxM2ForCausalLM",
    head_dim=16,
    intermediate_size=12,
    num_experts_per_tok=2,
    num_local_experts=6,
    rotary_dim=8,
    scoring_func="sigmoid",
    shared_intermediate_size=0,
    use_qk_norm=True,
    use_routing_bias=True,
)

HY_V3 = _family(
    "hy_v3",
    "HYV3ForCausalLM",
    first_k_dense_replace=1,
    head_dim=16,
    moe_intermediate_size=12,
    num_experts=6,
    num_experts_per_tok=2,
    num_nextn_predict_layers=1,
    num_shared_experts=1,
    qk_norm=True,
    route_norm=True,
    router_scaling_factor=2.826,
)

GRANITE = _family(
    "granitemoe",
    "GraniteMoeForCausalLM",
    attention_multiplier=0.4,
    embedding_multiplier=1.5,
    hidden_size=48,
    intermediate_size=20,
    logits_scaling=1.25,
    num_experts_per_tok=2,
    num_local_experts=5,
    residual_multiplier=0.7,
    tie_word_embeddings=True,
)

OLMOE = _family(
    "olmoe",
    "OlmoeForCausalLM",
    clip_qkv=None,
    hidden_size=48,
    intermediate_size=20,
    norm_topk_prob=False,
    num_attention_heads=3,
    num_experts=5,
    num_experts_per_tok=2,
    num_key_value_heads=3,
    rms_norm_eps=1e-5,
)

LLAMA = _family(
    "llama",
    "LlamaForCausalLM",
    head_dim=16,
    mlp_bias=False,
    rms_norm_eps=1e-3,
    rope_scaling={
        "factor": 8.0,
        "high_freq_factor": 4.0,
        "low_freq_factor": 1.0,
        "original_max_position_embeddings": 128,
        "rope_type": "llama3",
    },
    tie_word_embeddings=True,
)


def _qwen3_5(model_type: str, architecture: str, fields: Config) -> Config:
    legacy = ("bos_token_id", "intermediate_size", "rope_scaling", "rope_theta", "torch_dtype")
    text: Config = {key: value for key, value in _COMMON.items() if key not in legacy}
    text |= {
        "attn_output_gate": True,
        "dtype": "bfloat16",
        "eos_token_id": END_OF_TEXT,  # as published: the end of a turn is not listed here
        "full_attention_interval": 2,
        "head_dim": 32,
        "linear_conv_kernel_dim": 4,
        "linear_key_head_dim": 16,
        "linear_num_key_heads": 2,
        "linear_num_value_heads": 4,
        "linear_value_head_dim": 16,
        "model_type": f"{model_type}_text",
        "mtp_num_hidden_layers": 1,
        "num_attention_heads": 2,
        "num_key_value_heads": 1,
        "rope_parameters": {
            "mrope_interleaved": True,
            "mrope_section": [2, 1, 1],
            "rope_type": "default",
            "rope_theta": 10000,
            "partial_rotary_factor": 0.25,
        },
        **fields,
    }
    text["layer_types"] = [
        "linear_attention" if (layer + 1) % text["full_attention_interval"] else "full_attention"
        for layer in range(text["num_hidden_layers"])
    ]
    return {
        "architectures": [architecture],
        "model_type": model_type,
        "tie_word_embeddings": text["tie_word_embeddings"],
        "text_config": text,
        "vision_config": {"depth": 1, "hidden_size": 8, "num_heads": 2, "patch_size": 2},
    }


def qwen3_5(**fields: Any) -> Config:
    dense = {"intermediate_size": 52}
    return _qwen3_5("qwen3_5", "Qwen3_5ForConditionalGeneration", dense | fields)


def qwen3_5_moe(**fields: Any) -> Config:
    sparse = {
        "moe_intermediate_size": 12,
        "num_experts": 5,
        "num_experts_per_tok": 2,
        "shared_expert_intermediate_size": 28,
    }
    return _qwen3_5("qwen3_5_moe", "Qwen3_5MoeForConditionalGeneration", sparse | fields)
