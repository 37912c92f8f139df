// OLMoE.
#include "models/family.h"

static void read_config(const moe_config *config, moe_architecture *model) {
    moe_config_trunk(config, model, 1e-5);
    moe_config_attention(config, model, 0);
    moe_config_rope(config, &model->rope, model->attention.head_dim, 1);
    moe_config_experts(config, model, "intermediate_size");
    model->attention.qk_norm = MOE_QK_NORM_WHOLE;
    model->attention.clip = (float)moe_config_number(config, "clip_qkv", 0);
    if (moe_config_flag(config, "rope_traditional", false)) // a key of MLX's
        model->rope.pairs = MOE_PAIRS_ADJACENT;
}

static const moe_default DEFAULTS[] = {
    {"vocab_size", 50304},
    {"hidden_size", 2048},
    {"num_hidden_layers", 16},
    {"num_attention_heads", 16},
    {"max_position_embeddings", 4096},
    {"intermediate_size", 2048},
    {"num_experts", 64},
    {"num_experts_per_tok", 8},
    {0},
};

const moe_family moe_olmoe = MOE_DECODER_FAMILY("olmoe", DEFAULTS, read_config);
