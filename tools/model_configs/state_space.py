"""Granite and Nemotron, whose newer models have Mamba-2 layers."""

from model_configs import family

GRANITE = family(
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

NEMOTRON_H = family(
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
