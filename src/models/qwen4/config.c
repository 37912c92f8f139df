#include "models/qwen4/config.h"

#include <string.h>

#include "models/qwen_hybrid/hybrid.h"
#include "models/qwen_hybrid/norm_shift.h"

// Far above any real model's, and low enough that no size made of them overflows.
enum { MAX_STREAMS = 64, MAX_NGRAM = 64 };

static size_t size_or(const moe_config *config, const char *key, size_t fallback, size_t most) {
    return moe_config_has(config, key) ? moe_config_size_up_to(config, key, most) : fallback;
}

void moe_qwen4_read_shape(const moe_config *config, moe_architecture *shape) {
    shape->streams = size_or(config, "hc_count", 4, MAX_STREAMS);
    size_t ids[MOE_MAX_LAYERS];
    size_t count =
        moe_config_list(config, "ple_layer_ids", ids, MOE_COUNT(ids), MOE_MAX_LAYERS + 1);
    for (size_t i = 0; i < moe_min(count, MOE_COUNT(ids)); i++)
        moe_config_require(config, ids[i] >= 1 && ids[i] <= shape->layers,
                           "ple_layer_ids must list layers, counted from 1");
    shape->norms_add_one = !moe_norms_are_shifted(config);
}

size_t moe_qwen4_residual_rank(const moe_config *config) {
    return size_or(config, "hc_lowrank", 320, SIZE_MAX);
}

moe_indexed_attention_config moe_qwen4_attention(const moe_config *config) {
    moe_indexed_attention_config index = {.attention = moe_qwen_hybrid_attention(config, 1)};
    if (!moe_config_has(config, "indexer_budget"))
        return index;
    size_t budget = moe_config_size(config, "indexer_budget");
    index.heads = moe_config_size(config, "indexer_n_heads");
    index.width = moe_config_size(config, "indexer_head_dim");
    index.ratio = size_or(config, "indexer_compress_ratio", 4, MOE_PAGE_POSITIONS);
    index.groups = budget / index.ratio;
    size_or(config, "indexer_kv_heads", 1, 1);
    moe_config_require(config, budget % index.ratio == 0,
                       "indexer_compress_ratio must divide indexer_budget");
    moe_config_require(config, index.attention.rope.width <= index.width,
                       "indexer_head_dim must hold the rotating part of a head");
    return index;
}

moe_gated_delta_config moe_qwen4_delta(const moe_config *config) {
    moe_gated_delta_config delta = moe_qwen_hybrid_delta(config);
    if (strcmp(moe_config_text(config, "output_gate_type", "silu"), "sigmoid") == 0)
        delta.gate = MOE_GATE_SIGMOID;
    else
        moe_config_expect_text(config, "output_gate_type", "silu");
    return delta;
}

static size_t end_of_text(const moe_config *config) {
    const json_object *id = moe_json_get(config->values, "eos_token_id");
    int64_t number = -1;
    moe_json_integer(moe_json_length(id) ? json_object_array_get_idx(id, 0) : id, &number);
    moe_config_require(config, number >= 0, "ple_layer_ids needs an eos_token_id beside it");
    return (size_t)number;
}

moe_ngram_config moe_qwen4_ngrams(const moe_config *config) {
    moe_ngram_config ngrams = {.longest = size_or(config, "ngram_size", 3, MAX_NGRAM)};
    ngrams.heads_each = size_or(config, "heads_per_ngram", 8, MAX_NGRAM);
    ngrams.kernel_size = size_or(config, "ple_conv_kernel_size", 4, MAX_NGRAM);
    ngrams.width =
        size_or(config, "ple_embed_dim", moe_config_size(config, "hidden_size"), SIZE_MAX);
    ngrams.end_of_text = end_of_text(config);
    size_t heads = (ngrams.longest - 1) * ngrams.heads_each;
    moe_config_require(config, heads && ngrams.width % heads == 0,
                       "(ngram_size - 1) * heads_per_ngram must divide ple_embed_dim");
    return ngrams;
}
