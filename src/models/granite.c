// Granite 3 MoE: Llama's attention, with multipliers on every path.
#include <math.h>

#include "models/block_config.h"
#include "models/family.h"

static void read_shape(const moe_config *config, moe_architecture *shape) {
    double logit_divisor = moe_config_number(config, "logits_scaling", 1);
    moe_config_require(config, logit_divisor > 0, "logits_scaling must not be 0");
    shape->logit_scale = (float)(1 / logit_divisor);
    shape->embedding_scale = (float)moe_config_number(config, "embedding_multiplier", 1);
}

static const moe_layer *bind_layer(moe_binder *binder, const moe_config *config) {
    moe_gqa_config attention = moe_config_gqa(config, MOE_WHOLE_HEADS);
    attention.scale = (float)moe_config_number(config, "attention_multiplier", 1);
    if (config->checkpoint->gguf_tensors) // converted as Llama is
        attention.rope.pairs = MOE_PAIRS_ADJACENT;
    float residual_scale = (float)moe_config_number(config, "residual_multiplier", 1);
    moe_decoder_config layer = {.mixer = moe_gqa(&attention),
                                .sparse = moe_config_experts(config, "intermediate_size"),
                                .residual_scale = &residual_scale};
    // A softmax over the selected logits equals one over all, renormalized.
    layer.sparse.routing.normalize = true;
    return moe_decoder_layer_bind(binder, &layer);
}

static void translate_gguf(moe_gguf_translator *t) {
    moe_gguf_translate_gqa(t);
    moe_gguf_set(t, "attention_multiplier",
                 moe_gguf_get(t, "attention.scale", 1 / sqrt(moe_gguf_head_dim(t))));
    if (moe_gguf_get(t, "expert_shared_feed_forward_length", 0) > 0)
        moe_gguf_set_text(t, "model_type", "granitemoeshared");
}

static const moe_gguf_key GGUF_KEYS[] = {
    {"expert_count", "num_local_experts"},
    {"embedding_scale", "embedding_multiplier"},
    {"residual_scale", "residual_multiplier"},
    {"logit_scale", "logits_scaling"},
    {0},
};

static const moe_rename TENSORS[] = {
    {"mlp.gate", "block_sparse_moe.router.layer|block_sparse_moe.router"},
    {"mlp.experts.gate_up_proj",
     "block_sparse_moe.input_linear|block_sparse_moe.experts.gate_up_proj"},
    {"mlp.experts.down_proj", "block_sparse_moe.output_linear|block_sparse_moe.experts.down_proj"},
    {"mlp.*", "block_sparse_moe.*"},
    {0},
};

static const moe_default DEFAULTS[] = {
    {"vocab_size", 32000},        {"hidden_size", 4096},
    {"num_hidden_layers", 32},    {"num_attention_heads", 32},
    {"intermediate_size", 11008}, {"num_experts", 8},
    {"num_experts_per_tok", 2},   {0},
};

const moe_family moe_family_granitemoe = {
    .model_type = "granitemoe",
    .defaults = DEFAULTS,
    .gguf_architecture = "granitemoe",
    .gguf_keys = GGUF_KEYS,
    .translate_gguf = translate_gguf,
    .tensors = TENSORS,
    .read_shape = read_shape,
    .bind_layer = bind_layer,
};
