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
KIMI_K2["rope_scaling"] = deepseek_yarn(1.0, 1.0)["rope_scaling"] | {
    "beta_fast": 1.0,
    "beta_slow": 1.0,
}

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


MIXTRAL = _family(
    "mixtral",
    "MixtralForCausalLM",
    hidden_size=24,
    intermediate_size=20,
    num_experts_per_tok=2,
    num_local_experts=5,
    sliding_window=None,
)

MISTRAL = _family("mistral", "MistralForCausalLM", head_dim=8, hidden_size=24, sliding_window=11)

GPT_OSS = _family(
    "gpt_oss",
    "GptOssForCausalLM",
    attention_bias=True,
    head_dim=16,
    hidden_size=24,
    intermediate_size=24,  # as published: only the result shows a matrix the wrong way round
    layer_types=["sliding_attention", "full_attention"],
    num_experts_per_tok=2,
    num_local_experts=5,
    rope_scaling={
        "beta_fast": 32.0,
        "beta_slow": 1.0,
        "factor": 32.0,
        "original_max_position_embeddings": 128,
        "rope_type": "yarn",
        "truncate": False,
    },
    sliding_window=13,
    swiglu_limit=7.0,
)

GRANITE_DENSE = {key: value for key, value in GRANITE.items() if "experts" not in key}
GRANITE_DENSE |= {"architectures": ["GraniteForCausalLM"], "model_type": "granite"}

GRANITE_HYBRID = GRANITE | {
    "architectures": ["GraniteMoeHybridForCausalLM"],
    "model_type": "granitemoehybrid",
    "hidden_size": 24,
    "layer_types": ["mamba", "attention"],
    "mamba_chunk_size": 16,
    "mamba_conv_bias": True,
    "mamba_d_conv": 4,
    "mamba_d_head": 8,
    "mamba_d_state": 16,
    "mamba_expand": 2,
    "mamba_n_groups": 1,
    "mamba_n_heads": 6,
    "mamba_proj_bias": False,
    "position_embedding_type": "nope",
    "shared_intermediate_size": 28,
    "vocab_size": 280,  # llama.cpp's converter rounds it up to a multiple of 8
}

NEMOTRON_H = _family(
    "nemotron_h",
    "NemotronHForCausalLM",
    chunk_size=16,
    conv_kernel=4,
    expand=2,
    head_dim=16,
    hidden_size=24,
    hybrid_override_pattern="ME*E",
    layer_norm_epsilon=1e-3,
    mamba_head_dim=16,
    mamba_num_heads=4,
    mamba_proj_bias=False,
    mlp_bias=False,
    mlp_hidden_act="relu2",
    moe_intermediate_size=20,
    moe_shared_expert_intermediate_size=28,
    n_group=1,
    n_groups=2,
    n_routed_experts=6,
    n_shared_experts=1,
    norm_topk_prob=True,
    num_experts_per_tok=2,
    num_hidden_layers=4,
    routed_scaling_factor=2.5,
    ssm_state_size=16,
    topk_group=1,
    use_bias=False,
    use_conv_bias=True,
    vocab_size=280,
)
del NEMOTRON_H["rms_norm_eps"], NEMOTRON_H["hidden_act"]

KIMI_LINEAR = _family(
    "kimi_linear",
    "KimiLinearForCausalLM",
    first_k_dense_replace=1,
    head_dim=12,
    hidden_size=24,
    kv_lora_rank=32,
    linear_attn_config={
        "full_attn_layers": [2],
        "head_dim": 16,
        "kda_layers": [1, 3],
        "num_heads": 2,
        "short_conv_kernel_size": 4,
    },
    mla_use_nope=True,
    model_max_length=4096,
    moe_intermediate_size=12,
    moe_renormalize=True,
    moe_router_activation_func="sigmoid",
    num_attention_heads=2,
    num_expert_group=1,
    num_experts=6,
    num_experts_per_token=2,
    num_hidden_layers=3,
    num_shared_experts=1,
    pad_token_id=END_OF_TEXT,
    q_lora_rank=None,
    qk_nope_head_dim=24,
    qk_rope_head_dim=8,
    routed_scaling_factor=2.446,
    topk_group=1,
    v_head_dim=16,
)


_MXFP4_WEIGHTS = {"group_size": 32, "num_bits": 4, "strategy": "group", "type": "float"}

KIMI_K3: Config = {
    "architectures": ["KimiK3ForConditionalGeneration"],
    "model_type": "kimi_k3",
    "text_config": KIMI_LINEAR
    | {
        "activation_situ_beta": 2.0,
        "activation_situ_linear_beta": 3.0,
        "attn_res_block_size": 2,
        "dtype": "bfloat16",
        "hidden_act": "situ",
        "latent_moe_use_norm": True,
        "linear_attn_config": KIMI_LINEAR["linear_attn_config"]
        | {"gate_lower_bound": -2.0, "use_full_rank_gate": True},
        "mla_use_output_gate": True,
        "moe_intermediate_size": 32,
        "num_experts": 4,
        "q_lora_rank": 28,
        "quantization_config": {
            "config_groups": {"group_0": {"targets": ["Linear"], "weights": _MXFP4_WEIGHTS}},
            "format": "mxfp4-pack-quantized",
            "quant_method": "compressed-tensors",
        },
        "routed_expert_hidden_size": 64,
    },
}

_INDEXER: Config = {"index_head_dim": 16, "index_n_heads": 8, "index_topk": 12}

V32 = V3 | _INDEXER | {"architectures": ["DeepseekV32ForCausalLM"], "model_type": "deepseek_v32"}
V32 |= {"hidden_size": 24, "n_routed_experts": 8, "num_hidden_layers": 2, "qk_rope_head_dim": 8}

GLM_MOE_DSA = GLM4_MOE_LITE | _INDEXER
GLM_MOE_DSA |= {
    "architectures": ["GlmMoeDsaForCausalLM"],
    "model_type": "glm_moe_dsa",
    "hidden_size": 24,
    "indexer_types": ["full", "shared", "full", "shared"],
    "n_routed_experts": 4,
    "num_hidden_layers": 4,
}


def glm5_next(**fields: Any) -> Config:
    legacy = ("architectures", "partial_rotary_factor", "rope_scaling", "rope_theta", "torch_dtype")
    text = {key: value for key, value in GLM4_MOE_LITE.items() if key not in legacy} | _INDEXER
    text |= {
        "dtype": "bfloat16",
        "hc_eps": 1e-6,
        "hc_mult": 3,
        "hc_sinkhorn_iters": 20,
        "hidden_size": 24,
        "index_kpool": 4,
        "layer_types": ["linear_attention", "deepseek_sparse_attention"],
        "linear_attn_config": {
            "gate_lower_bound": -2.0,
            "head_dim": 16,
            "num_heads": 2,
            "short_conv_kernel_size": 4,
        },
        "mla_use_nope": True,
        "mlp_layer_types": ["dense", "sparse"],
        "model_type": "glm5_next_text",
        "num_nextn_predict_layers": 0,
        "pad_token_id": END_OF_TEXT,
        "qk_rope_head_dim": 0,
        "rms_norm_eps": 1e-3,
        "swiglu_limit": 1.5,
        **fields,
    }
    vision = {"depth": 1, "hidden_size": 8, "intermediate_size": 8, "num_heads": 2}
    return {
        "architectures": ["Glm5NextForConditionalGeneration"],
        "model_type": "glm5_next",
        "tie_word_embeddings": False,
        "text_config": text,
        "vision_config": vision | {"out_hidden_size": 8, "projection_intermediate_size": 8},
    }


def gemma4(**fields: Any) -> Config:
    legacy = ("hidden_act", "rope_scaling", "rope_theta", "torch_dtype")
    text: Config = {key: value for key, value in _COMMON.items() if key not in legacy}
    text |= {
        "attention_k_eq_v": True,
        "dtype": "bfloat16",
        "enable_moe_block": True,
        "final_logit_softcapping": 6.0,
        "global_head_dim": 32,
        "head_dim": 16,
        "hidden_activation": "gelu_pytorch_tanh",
        "hidden_size": 24,
        "hidden_size_per_layer_input": 0,
        "layer_types": ["sliding_attention", "full_attention"],
        "model_type": "gemma4_text",
        "moe_intermediate_size": 20,
        "num_experts": 5,
        "num_global_key_value_heads": 1,
        "num_kv_shared_layers": 0,
        "rope_parameters": {
            "full_attention": {
                "partial_rotary_factor": 0.25,
                "rope_theta": 1e6,
                "rope_type": "proportional",
            },
            "sliding_attention": {"rope_theta": 1e4, "rope_type": "default"},
        },
        "sliding_window": 13,
        "tie_word_embeddings": True,
        "top_k_experts": 2,
        "use_double_wide_mlp": False,
        **fields,
    }
    return {
        "architectures": ["Gemma4ForConditionalGeneration"],
        "model_type": "gemma4",
        "tie_word_embeddings": True,
        "text_config": text,
        "vocab_size": text["vocab_size"],  # where mlx-lm looks for it
    }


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
