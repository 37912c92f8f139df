// Granite 3 MoE: Llama's attention, with multipliers on every path.
#include "models/family.h"

static void read_config(const moe_config *config, moe_architecture *model) {
    moe_config_trunk(config, model, 1e-6);
    moe_config_attention(config, model, 0);
    moe_config_rope(config, &model->rope, model->attention.head_dim, 1);
    moe_config_experts(config, model, "intermediate_size");
    // A softmax over the picked logits equals one over all, renormalized.
    model->moe.routing.normalize = true;

    double logit_divisor = moe_config_number(config, "logits_scaling", 1);
    moe_config_require(config, logit_divisor > 0, "logits_scaling must not be 0");
    model->logit_scale = (float)(1 / logit_divisor);
    model->embedding_scale = (float)moe_config_number(config, "embedding_multiplier", 1);
    model->residual_scale = (float)moe_config_number(config, "residual_multiplier", 1);
    model->attention.scale = (float)moe_config_number(config, "attention_multiplier", 1);
    // Converted to GGUF as Llama is.
    if (config->checkpoint->gguf_tensors)
        model->rope.pairs = MOE_PAIRS_ADJACENT;
}

static const moe_default DEFAULTS[] = {
    {"vocab_size", 32000},        {"hidden_size", 4096},
    {"num_hidden_layers", 32},    {"num_attention_heads", 32},
    {"intermediate_size", 11008}, {"num_experts", 8},
    {"num_experts_per_tok", 2},   {0},
};

const moe_family moe_granitemoe = MOE_DECODER_FAMILY("granitemoe", DEFAULTS, read_config);
