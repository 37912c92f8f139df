"""Kimi K2, Kimi Linear and Kimi K3."""

from model_configs import END_OF_TEXT, Config, family
from model_configs.deepseek import V3, deepseek_yarn

KIMI_K2 = V3 | {"model_type": "kimi_k2", "n_group": 1, "topk_group": 1, "n_routed_experts": 7}
KIMI_K2 |= {"num_hidden_layers": 2, "num_nextn_predict_layers": 0, "rope_theta": 50000.0}
KIMI_K2["rope_scaling"] = deepseek_yarn(1.0, 1.0)["rope_scaling"] | {
    "beta_fast": 1.0,
    "beta_slow": 1.0,
}

KIMI_LINEAR = family(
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
