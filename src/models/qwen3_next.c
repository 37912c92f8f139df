// Qwen3-Next: the forerunner of Qwen3.5, whose Gated DeltaNet has its projections fused by key
// head.
#include "models/qwen3.h"
#include "models/qwen_hybrid/hybrid.h"
#include "models/qwen_hybrid/qwen_mtp.h"

static const moe_layer *bind_layer(moe_binder *binder, const moe_config *config) {
    moe_gqa_config attention = moe_qwen_hybrid_attention(config, 0.25);
    moe_gated_delta_config delta = moe_qwen_hybrid_delta(config);
    delta.fused_by_head = true;
    delta.tiled_heads = false; // unlike Qwen3.5's, its GGUF files keep the order of the heads
    moe_decoder_config layer = {.mixer = moe_qwen_hybrid_attends(config, binder)
                                             ? moe_gqa(&attention)
                                             : moe_gated_delta(&delta)};
    if (moe_qwen3_is_sparse(config, binder))
        layer.sparse = moe_qwen_hybrid_experts(config);
    else
        layer.dense = moe_config_mlp(config);
    return moe_decoder_layer_bind(binder, &layer);
}

// The first GGUF files kept q, k, v and z fused, as ssm_in.
static const moe_rename TENSORS[] = {
    MOE_QWEN_HYBRID_TENSORS, {"attn_qkv_gate", "ssm_in"}, {"ssm_beta_alpha", "ssm_ba"}, {0}};

static const moe_default DEFAULTS[] = {
    MOE_QWEN_HYBRID_DEFAULTS,
    {"vocab_size", 151936},
    {"hidden_size", 2048},
    {"num_hidden_layers", 48},
    {"num_key_value_heads", 2},
    {"intermediate_size", 5632},
    {"moe_intermediate_size", 512},
    {"shared_expert_intermediate_size", 512},
    {"num_experts", 512},
    {"num_experts_per_tok", 10},
    {0},
};

const moe_family moe_family_qwen3_next = {
    .model_type = "qwen3_next",
    .sampling = {.temperature = 0.7F, .top_k = 20, .top_p = 0.8F},
    .defaults = DEFAULTS,
    .gguf_architecture = "qwen3next",
    .translate_gguf = moe_qwen_hybrid_translate_gguf,
    .tensors = TENSORS,
    .read_shape = moe_qwen_hybrid_read_shape,
    .bind_layer = bind_layer,
    .draft_head = &moe_qwen_mtp,
};
