// Llama and the many dense models of its shape.
#include "models/family.h"

static void read_config(const moe_config *config, moe_architecture *model) {
    moe_config_trunk(config, model, 1e-6);
    moe_config_attention(config, model, 0);
    moe_config_rope(config, &model->rope, model->attention.head_dim, 1);
    model->intermediate_size = moe_config_size(config, "intermediate_size");
    // llama.cpp's converter interleaves the two halves of every query and key head. MLX has a key
    // for weights in that order.
    if (config->checkpoint->gguf_tensors || moe_config_flag(config, "rope_traditional", false))
        model->rope.pairs = MOE_PAIRS_ADJACENT;
}

static const moe_default DEFAULTS[] = {
    {"vocab_size", 32000},       {"hidden_size", 4096},        {"num_hidden_layers", 32},
    {"num_attention_heads", 32}, {"intermediate_size", 11008}, {0},
};

const moe_family moe_llama = MOE_DECODER_FAMILY("llama", DEFAULTS, read_config);
