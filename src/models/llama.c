// Llama and the many dense models of its shape.
#include "models/block_config.h"
#include "models/family.h"

static const moe_layer *bind_layer(moe_binder *binder, const moe_config *config) {
    moe_gqa_config attention = moe_config_gqa(config, MOE_WHOLE_HEADS);
    // llama.cpp's converter interleaves the two halves of every query and key head. MLX has a key
    // for weights in that order.
    if (config->checkpoint->gguf_tensors || moe_config_flag(config, "rope_traditional", false))
        attention.rope.pairs = MOE_PAIRS_ADJACENT;
    moe_decoder_config layer = {.mixer = moe_gqa(&attention), .dense = moe_config_mlp(config)};
    return moe_decoder_layer_bind(binder, &layer);
}

static void translate_gguf(moe_gguf_translator *t) {
    moe_gguf_translate_gqa(t);
    double experts = moe_gguf_get(t, "expert_count", 0);
    if (experts > 0) {
        moe_gguf_set_text(t, "model_type", "mixtral");
        moe_gguf_set(t, "num_local_experts", experts);
    }
}

static const moe_default DEFAULTS[] = {
    {"vocab_size", 32000},       {"hidden_size", 4096},        {"num_hidden_layers", 32},
    {"num_attention_heads", 32}, {"intermediate_size", 11008}, {0},
};

const moe_family moe_family_llama = {
    .model_type = "llama",
    .defaults = DEFAULTS,
    .gguf_architecture = "llama",
    .translate_gguf = translate_gguf,
    .bind_layer = bind_layer,
};
