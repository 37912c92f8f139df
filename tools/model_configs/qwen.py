"""Qwen2 to Qwen3.5."""

from typing import Any

from model_configs import COMMON, END_OF_TEXT, Config, family

QWEN3 = family("qwen3", "Qwen3ForCausalLM", head_dim=16, rope_theta=1e6, sliding_window=None)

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

QWEN2 = family(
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


def _qwen3_5(model_type: str, architecture: str, fields: Config) -> Config:
    legacy = ("bos_token_id", "intermediate_size", "rope_scaling", "rope_theta", "torch_dtype")
    text: Config = {key: value for key, value in COMMON.items() if key not in legacy}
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
