"""GLM-4.5 to GLM-5.3-Flash."""

from typing import Any

from model_configs import END_OF_TEXT, Config, family
from model_configs.deepseek import INDEXER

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

GLM4_MOE = family(
    "glm4_moe",
    "Glm4MoeForCausalLM",
    attention_bias=True,
    head_dim=16,
    partial_rotary_factor=0.5,
    use_qk_norm=True,
    **_GLM_EXPERTS,
)

# As published, it does not name its sigmoid.
GLM4_MOE_LITE = family(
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

GLM_MOE_DSA = GLM4_MOE_LITE | INDEXER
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
    text = {key: value for key, value in GLM4_MOE_LITE.items() if key not in legacy} | INDEXER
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
