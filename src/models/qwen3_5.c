// Qwen3.5 and 3.6, dense and MoE: Gated DeltaNet, with gated attention in every fourth layer.
#include "models/qwen_hybrid/hybrid.h"
#include "models/qwen_hybrid/qwen_mtp.h"
#include "models/vision/tower.h"

static const moe_layer *bind_layer(moe_binder *binder, const moe_config *config,
                                   moe_decoder_config layer) {
    moe_gqa_config attention = moe_qwen_hybrid_attention(config, 0.25);
    moe_gated_delta_config delta = moe_qwen_hybrid_delta(config);
    layer.mixer =
        moe_qwen_hybrid_attends(config, binder) ? moe_gqa(&attention) : moe_gated_delta(&delta);
    return moe_decoder_layer_bind(binder, &layer);
}

static const moe_layer *bind_dense_layer(moe_binder *binder, const moe_config *config) {
    return bind_layer(binder, config, (moe_decoder_config){.dense = moe_config_mlp(config)});
}

static const moe_layer *bind_moe_layer(moe_binder *binder, const moe_config *config) {
    moe_decoder_config layer = {.sparse = moe_qwen_hybrid_experts(config)};
    layer.sparse.routing.normalize = true; // norm_topk_prob is not a key of this family
    return bind_layer(binder, config, layer);
}

static const moe_rename TENSORS[] = {MOE_QWEN_HYBRID_TENSORS, {0}};

static const moe_default DENSE_DEFAULTS[] = {
    MOE_QWEN_HYBRID_DEFAULTS,
    {"vocab_size", 248320},
    {"hidden_size", 4096},
    {"num_hidden_layers", 32},
    {"num_key_value_heads", 4},
    {"intermediate_size", 12288},
    {0},
};

static const moe_default MOE_DEFAULTS[] = {
    MOE_QWEN_HYBRID_DEFAULTS,
    {"vocab_size", 248320},
    {"hidden_size", 2048},
    {"num_hidden_layers", 40},
    {"num_key_value_heads", 2},
    {"moe_intermediate_size", 512},
    {"shared_expert_intermediate_size", 512},
    {"num_experts", 256},
    {"num_experts_per_tok", 8},
    {0},
};

const moe_family moe_family_qwen3_5 = {
    .model_type = "qwen3_5",
    .sampling = {.temperature = 1, .top_k = 20, .top_p = 0.95F},
    .defaults = DENSE_DEFAULTS,
    .gguf_architecture = "qwen35",
    .translate_gguf = moe_qwen_hybrid_translate_gguf,
    .tensors = TENSORS,
    .read_shape = moe_qwen_hybrid_read_shape,
    .bind_layer = bind_dense_layer,
    .draft_head = &moe_qwen_mtp,
    .tower = &moe_qwen_vit,
};

const moe_family moe_family_qwen3_5_moe = {
    .model_type = "qwen3_5_moe",
    .sampling = {.temperature = 1, .top_k = 20, .top_p = 0.95F},
    .defaults = MOE_DEFAULTS,
    .gguf_architecture = "qwen35moe",
    .translate_gguf = moe_qwen_hybrid_translate_gguf,
    .tensors = TENSORS,
    .read_shape = moe_qwen_hybrid_read_shape,
    .bind_layer = bind_moe_layer,
    .draft_head = &moe_qwen_mtp,
    .tower = &moe_qwen_vit,
};
