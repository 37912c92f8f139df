"""The other families, which all have grouped-query attention."""

from typing import Any

from model_configs import COMMON, Config, family

MINIMAX_M2 = family(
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

HY_V3 = family(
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

OLMOE = family(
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

LLAMA = family(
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


MIXTRAL = family(
    "mixtral",
    "MixtralForCausalLM",
    hidden_size=24,
    intermediate_size=20,
    num_experts_per_tok=2,
    num_local_experts=5,
    sliding_window=None,
)

MISTRAL = family("mistral", "MistralForCausalLM", head_dim=8, hidden_size=24, sliding_window=11)

GPT_OSS = family(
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


def gemma4(**fields: Any) -> Config:
    legacy = ("hidden_act", "rope_scaling", "rope_theta", "torch_dtype")
    text: Config = {key: value for key, value in COMMON.items() if key not in legacy}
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
