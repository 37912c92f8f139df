// OLMoE: attention with a norm over all queries and all keys, and softmax routing.
#include "models/block_config.h"
#include "models/family.h"

static const moe_layer *bind_layer(moe_binder *binder, const moe_config *config) {
    moe_gqa_config attention = moe_config_gqa(config, MOE_WHOLE_HEADS);
    attention.qk_norm = MOE_QK_NORM_WHOLE;
    attention.clip = (float)moe_config_number(config, "clip_qkv", 0);
    if (moe_config_flag(config, "rope_traditional", false)) // a key of MLX's
        attention.rope.pairs = MOE_PAIRS_ADJACENT;
    moe_decoder_config layer = {.mixer = moe_gqa(&attention),
                                .sparse = moe_config_experts(config, "intermediate_size")};
    return moe_decoder_layer_bind(binder, &layer);
}

static void translate_gguf(moe_gguf_translator *t) {
    moe_gguf_translate_gqa(t);
    moe_gguf_set_flag(t, "norm_topk_prob", false);
}

static const moe_gguf_key GGUF_KEYS[] = {
    {"expert_count", "num_experts"}, {"attention.clamp_kqv", "clip_qkv"}, {0}};

static const moe_default DEFAULTS[] = {
    {"vocab_size", 50304},
    {"hidden_size", 2048},
    {"num_hidden_layers", 16},
    {"num_attention_heads", 16},
    {"max_position_embeddings", 4096},
    {"rms_norm_eps", 1e-5},
    {"intermediate_size", 2048},
    {"num_experts", 64},
    {"num_experts_per_tok", 8},
    {0},
};

const moe_family moe_family_olmoe = {
    .model_type = "olmoe",
    .defaults = DEFAULTS,
    .gguf_architecture = "olmoe",
    .gguf_keys = GGUF_KEYS,
    .translate_gguf = translate_gguf,
    .bind_layer = bind_layer,
};
