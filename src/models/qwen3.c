// Qwen3, dense and MoE: Llama's layer with a norm on every query and key head.
#include "models/qwen3.h"

#include <math.h>

#include "models/family.h"

bool moe_qwen3_is_sparse(const moe_config *config, const moe_binder *binder) {
    size_t period = moe_config_count(config, "decoder_sparse_step", 1);
    return moe_binder_in_draft_head(binder) ||
           (period && (binder->layer + 1) % period == 0 &&
            !moe_config_lists(config, "mlp_only_layers", binder->layer));
}

static const moe_layer *bind_layer(moe_binder *binder, const moe_config *config, bool sparse) {
    moe_gqa_config attention = moe_config_gqa(config, MOE_WHOLE_HEADS);
    attention.qk_norm = MOE_QK_NORM_HEADS;
    moe_decoder_config layer = {.mixer = moe_gqa(&attention)};
    if (sparse)
        layer.sparse = moe_config_experts(config, "moe_intermediate_size");
    else
        layer.dense = moe_config_mlp(config);
    return moe_decoder_layer_bind(binder, &layer);
}

static const moe_layer *bind_dense_layer(moe_binder *binder, const moe_config *config) {
    return bind_layer(binder, config, false);
}

static const moe_layer *bind_moe_layer(moe_binder *binder, const moe_config *config) {
    return bind_layer(binder, config, moe_qwen3_is_sparse(config, binder));
}

static void translate_moe_gguf(moe_gguf_translator *t) {
    double width =
        moe_gguf_get(t, "feed_forward_length", NAN) / moe_gguf_get(t, "expert_used_count", NAN);
    moe_gguf_translate_gqa(t);
    moe_gguf_set(t, "num_experts", moe_gguf_get(t, "expert_count", NAN));
    moe_gguf_set(t, "moe_intermediate_size", moe_gguf_get(t, "expert_feed_forward_length", width));
    // The file does not say; llama.cpp always renormalizes.
    moe_gguf_set_flag(t, "norm_topk_prob", true);
}

static const moe_default DENSE_DEFAULTS[] = {
    {"vocab_size", 151936},
    {"hidden_size", 4096},
    {"num_hidden_layers", 32},
    {"num_attention_heads", 32},
    {"max_position_embeddings", 32768},
    {"num_key_value_heads", 32},
    {"head_dim", 128},
    {"intermediate_size", 22016},
    {0},
};

static const moe_default MOE_DEFAULTS[] = {
    {"vocab_size", 151936},
    {"hidden_size", 2048},
    {"num_hidden_layers", 24},
    {"num_attention_heads", 32},
    {"max_position_embeddings", 32768},
    {"num_key_value_heads", 4},
    {"intermediate_size", 6144},
    {"moe_intermediate_size", 768},
    {"num_experts", 128},
    {"num_experts_per_tok", 8},
    {0},
};

const moe_family moe_family_qwen3 = {
    .model_type = "qwen3",
    .sampling = {.temperature = 0.6F, .top_k = 20, .top_p = 0.95F},
    .defaults = DENSE_DEFAULTS,
    .gguf_architecture = "qwen3",
    .translate_gguf = moe_gguf_translate_gqa,
    .bind_layer = bind_dense_layer,
};

const moe_family moe_family_qwen3_moe = {
    .model_type = "qwen3_moe",
    .sampling = {.temperature = 0.6F, .top_k = 20, .top_p = 0.95F},
    .defaults = MOE_DEFAULTS,
    .gguf_architecture = "qwen3moe",
    .translate_gguf = translate_moe_gguf,
    .bind_layer = bind_moe_layer,
};
