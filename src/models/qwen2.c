// Qwen2 and Qwen2.5, dense: Llama's layer with biases on queries, keys and values.
#include "models/block_config.h"
#include "models/family.h"

static const moe_layer *bind_layer(moe_binder *binder, const moe_config *config) {
    moe_gqa_config attention = moe_config_gqa(config, MOE_WHOLE_HEADS);
    attention.qkv_bias = true;
    attention.output_bias = false;
    moe_decoder_config layer = {.mixer = moe_gqa(&attention), .dense = moe_config_mlp(config)};
    return moe_decoder_layer_bind(binder, &layer);
}

static const moe_default DEFAULTS[] = {
    {"vocab_size", 151936},       {"hidden_size", 4096},
    {"num_hidden_layers", 32},    {"num_attention_heads", 32},
    {"num_key_value_heads", 32},  {"max_position_embeddings", 32768},
    {"intermediate_size", 22016}, {0},
};

const moe_family moe_family_qwen2 = {
    .model_type = "qwen2",
    .sampling = {.temperature = 0.7F, .top_k = 20, .top_p = 0.8F},
    .defaults = DEFAULTS,
    .gguf_architecture = "qwen2",
    .translate_gguf = moe_gguf_translate_gqa,
    .bind_layer = bind_layer,
};
