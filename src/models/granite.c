// IBM's Granite 3 and 4: Llama's attention, with multipliers on every path. Granite 4 adds a shared
// expert, and in most layers has Mamba-2 in place of attention.
#include <math.h>
#include <string.h>

#include "models/block_config.h"
#include "models/family.h"

static void read_shape(const moe_config *config, moe_architecture *shape) {
    double logit_divisor = moe_config_number(config, "logits_scaling", 1);
    moe_config_require(config, logit_divisor > 0, "logits_scaling must not be 0");
    shape->logit_scale = (float)(1 / logit_divisor);
    shape->embedding_scale = (float)moe_config_number(config, "embedding_multiplier", 1);
}

static moe_gqa_config read_attention(const moe_config *config) {
    moe_gqa_config attention = moe_config_gqa(config, MOE_WHOLE_HEADS);
    attention.scale = (float)moe_config_number(config, "attention_multiplier", 1);
    if (config->checkpoint->gguf_tensors) // converted as Llama is
        attention.rope.pairs = MOE_PAIRS_ADJACENT;
    return attention;
}

// Without experts, `shared_size` is that of the dense MLP.
static const moe_layer *bind_with(moe_binder *binder, const moe_config *config,
                                  moe_mixer_spec mixer, bool sparse, size_t shared_size) {
    float residual_scale = (float)moe_config_number(config, "residual_multiplier", 1);
    moe_decoder_config layer = {.mixer = mixer, .residual_scale = &residual_scale};
    if (sparse) {
        layer.sparse = moe_config_experts(config, "intermediate_size");
        layer.sparse.shared_intermediate_size = shared_size;
        // A softmax over the selected logits equals one over all, renormalized.
        layer.sparse.routing.normalize = true;
    } else {
        layer.dense = moe_config_mlp(config);
        layer.dense.intermediate_size = shared_size;
    }
    return moe_decoder_layer_bind(binder, &layer);
}

static const moe_layer *bind_dense_layer(moe_binder *binder, const moe_config *config) {
    moe_gqa_config attention = read_attention(config);
    return bind_with(binder, config, moe_gqa(&attention), false,
                     moe_config_size(config, "intermediate_size"));
}

static const moe_layer *bind_sparse_layer(moe_binder *binder, const moe_config *config) {
    moe_gqa_config attention = read_attention(config);
    return bind_with(binder, config, moe_gqa(&attention), true,
                     moe_config_count(config, "shared_intermediate_size", 0));
}

static bool attends(const moe_config *config, size_t layer) {
    const char *kind = moe_config_layer_text(config, "layer_types", layer, "mamba");
    bool attention = strcmp(kind, "attention") == 0 || strcmp(kind, "full_attention") == 0;
    if (!attention && strcmp(kind, "mamba") != 0 && strcmp(kind, "linear_attention") != 0)
        moe_config_refuse(config, "layer_types");
    return attention;
}

static const moe_layer *bind_hybrid_layer(moe_binder *binder, const moe_config *config) {
    bool sparse = moe_config_count(config, "num_local_experts", 0);
    size_t shared_size = moe_config_size(config, "shared_intermediate_size");
    if (attends(config, binder->layer)) {
        moe_gqa_config attention = read_attention(config);
        if (strcmp(moe_config_text(config, "position_embedding_type", "nope"), "rope") != 0)
            attention.rope.width = 0;
        return bind_with(binder, config, moe_gqa(&attention), sparse, shared_size);
    }
    size_t width = moe_config_count(config, "mamba_expand", 2) * binder->architecture->hidden;
    moe_mamba2_config mamba = moe_config_mamba2(
        config, moe_config_count(config, "mamba_head_dim",
                                 width / moe_config_size(config, "mamba_n_heads")));
    return bind_with(binder, config, moe_mamba2(&mamba), sparse, shared_size);
}

static void translate_gguf(moe_gguf_translator *t) {
    moe_gguf_translate_gqa(t);
    moe_gguf_set(t, "attention_multiplier",
                 moe_gguf_get(t, "attention.scale", 1 / sqrt(moe_gguf_head_dim(t))));
}

static void translate_hybrid_gguf(moe_gguf_translator *t) {
    translate_gguf(t);
    moe_gguf_translate_mamba2(t);
    if (moe_gguf_get(t, "expert_count", 0) == 0)
        moe_gguf_set(t, "shared_intermediate_size", moe_gguf_get(t, "feed_forward_length", NAN));
    // llama.cpp uses this key as the switch for RoPE.
    moe_gguf_set_text(t, "position_embedding_type",
                      moe_gguf_get(t, "rope.scaling.finetuned", 1) != 0 ? "rope" : "nope");
}

static const moe_gguf_key GGUF_KEYS[] = {
    {"expert_count", "num_local_experts"},
    {"expert_shared_feed_forward_length", "shared_intermediate_size"},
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
    {"mlp.shared_experts.gate_up_proj", "shared_mlp.input_linear"},
    {"mlp.shared_experts.down_proj", "shared_mlp.output_linear"},
    {"mlp.gate_up_proj", "shared_mlp.input_linear"},
    {"mlp.down_proj", "shared_mlp.output_linear"},
    {"mlp.*", "block_sparse_moe.*"},
    {0},
};

static const moe_default DEFAULTS[] = {
    {"vocab_size", 32000},        {"hidden_size", 4096},
    {"num_hidden_layers", 32},    {"num_attention_heads", 32},
    {"intermediate_size", 11008}, {"num_experts", 8},
    {"num_experts_per_tok", 2},   {0},
};

static const moe_default HYBRID_DEFAULTS[] = {
    {"vocab_size", 32000},
    {"hidden_size", 4096},
    {"num_hidden_layers", 32},
    {"num_attention_heads", 32},
    {"intermediate_size", 11008},
    {"shared_intermediate_size", 1024},
    {"num_local_experts", 8},
    {"num_experts_per_tok", 2},
    {"mamba_n_heads", 128},
    {"mamba_n_groups", 1},
    {"mamba_d_state", 256},
    {"mamba_d_conv", 4},
    {0},
};

static const moe_alias HYBRID_ALIASES[] = {{"layers_block_type", "layer_types"}, {0}};

const moe_family moe_family_granite = {
    .model_type = "granite",
    .defaults = DEFAULTS,
    .gguf_architecture = "granite",
    .gguf_keys = GGUF_KEYS,
    .translate_gguf = translate_gguf,
    .read_shape = read_shape,
    .bind_layer = bind_dense_layer,
};

const moe_family moe_family_granitemoehybrid = {
    .model_type = "granitemoehybrid",
    .aliases = HYBRID_ALIASES,
    .defaults = HYBRID_DEFAULTS,
    .gguf_architecture = "granitehybrid",
    .gguf_keys = GGUF_KEYS,
    .translate_gguf = translate_hybrid_gguf,
    .tensors = TENSORS,
    .read_shape = read_shape,
    .bind_layer = bind_hybrid_layer,
};

const moe_family moe_family_granitemoe = {
    .model_type = "granitemoe",
    .defaults = DEFAULTS,
    .gguf_architecture = "granitemoe",
    .gguf_keys = GGUF_KEYS,
    .translate_gguf = translate_gguf,
    .tensors = TENSORS,
    .read_shape = read_shape,
    .bind_layer = bind_sparse_layer,
};
