// Mixtral, and its dense sibling Mistral: Llama with an optional sliding window in every layer.
// Their GGUF files call themselves "llama".
#include "models/block_config.h"
#include "models/family.h"

static moe_gqa_config read_attention(const moe_config *config) {
    moe_gqa_config attention = moe_config_gqa(config, MOE_WHOLE_HEADS);
    attention.window = moe_config_count(config, "sliding_window", 0);
    if (moe_config_has(config, "layer_types"))
        moe_config_refuse(config, "layer_types");
    if (config->checkpoint->gguf_tensors) // converted as Llama is
        attention.rope.pairs = MOE_PAIRS_ADJACENT;
    return attention;
}

static const moe_layer *bind_sparse_layer(moe_binder *binder, const moe_config *config) {
    moe_gqa_config attention = read_attention(config);
    moe_decoder_config layer = {.mixer = moe_gqa(&attention),
                                .sparse = moe_config_experts(config, "intermediate_size")};
    layer.sparse.routing.normalize = true;
    return moe_decoder_layer_bind(binder, &layer);
}

static const moe_layer *bind_dense_layer(moe_binder *binder, const moe_config *config) {
    moe_gqa_config attention = read_attention(config);
    moe_decoder_config layer = {.mixer = moe_gqa(&attention), .dense = moe_config_mlp(config)};
    return moe_decoder_layer_bind(binder, &layer);
}

static const moe_rename TENSORS[] = {
    {"mlp.*.gate_proj", "block_sparse_moe.*.w1|block_sparse_moe.*.gate_proj"},
    {"mlp.*.up_proj", "block_sparse_moe.*.w3|block_sparse_moe.*.up_proj"},
    {"mlp.*.down_proj", "block_sparse_moe.*.w2|block_sparse_moe.*.down_proj"},
    {"mlp.*", "block_sparse_moe.*"},
    {0},
};

static const moe_default MIXTRAL_DEFAULTS[] = {
    {"vocab_size", 32000},       {"hidden_size", 4096},      {"num_hidden_layers", 32},
    {"num_attention_heads", 32}, {"num_key_value_heads", 8}, {"max_position_embeddings", 131072},
    {"rms_norm_eps", 1e-5},      {"rope_theta", 1000000},    {"intermediate_size", 14336},
    {"num_experts", 8},          {"num_experts_per_tok", 2}, {0},
};

static const moe_default MISTRAL_DEFAULTS[] = {
    {"vocab_size", 32000},       {"hidden_size", 4096},        {"num_hidden_layers", 32},
    {"num_attention_heads", 32}, {"num_key_value_heads", 8},   {"max_position_embeddings", 131072},
    {"sliding_window", 4096},    {"intermediate_size", 14336}, {0},
};

const moe_family moe_family_mixtral = {
    .model_type = "mixtral",
    .defaults = MIXTRAL_DEFAULTS,
    .tensors = TENSORS,
    .bind_layer = bind_sparse_layer,
};

const moe_family moe_family_mistral = {
    .model_type = "mistral",
    .defaults = MISTRAL_DEFAULTS,
    .bind_layer = bind_dense_layer,
};
