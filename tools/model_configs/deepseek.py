"""DeepSeek V2 to V3.2."""

from model_configs import Config, family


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


V2_LITE = family(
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

INDEXER: Config = {"index_head_dim": 16, "index_n_heads": 8, "index_topk": 12}

V32 = V3 | INDEXER | {"architectures": ["DeepseekV32ForCausalLM"], "model_type": "deepseek_v32"}
V32 |= {"hidden_size": 24, "n_routed_experts": 8, "num_hidden_layers": 2, "qk_rope_head_dim": 8}
