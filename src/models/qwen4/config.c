#include "models/qwen4/config.h"

#include <math.h>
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
    moe_config_require(config, count <= 1 || !config->checkpoint->gguf_tensors,
                       "a GGUF file holds one n-gram table, so ple.layers must list one layer");
    moe_judge_norms(config, shape);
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
        delta.gate = MOE_ACT_SIGMOID;
    else
        moe_config_expect_text(config, "output_gate_type", "silu");
    return delta;
}

static size_t end_of_text(const moe_config *config) {
    // A GGUF file lists every token that ends a reply, and so names this one apart.
    const char *key = config->checkpoint->gguf_tensors ? "ple_eos_token_id" : "eos_token_id";
    const json_object *id = moe_json_get(config->values, key);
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

void moe_qwen4_translate_gguf(moe_gguf_translator *t) {
    static const moe_gguf_key KEYS[] = {
        {"hyper_connection.count", "hc_count"},
        {"hyper_connection.low_rank", "hc_lowrank"},
        {"attention.indexer.head_count", "indexer_n_heads"},
        {"attention.indexer.key_length", "indexer_head_dim"},
        {"attention.indexer.top_k", "indexer_budget"},
        {"ple.ngram_size", "ngram_size"},
        {"ple.heads_per_ngram", "heads_per_ngram"},
        {"ple.conv_kernel", "ple_conv_kernel_size"},
        {"ple.eos_token_id", "ple_eos_token_id"},
        {0},
    };
    static const moe_gguf_key LISTS[] = {{"ple.layer_multipliers", "ple_layer_multipliers"},
                                         {"ple.head_vocab_sizes", "ple_head_vocab_sizes"},
                                         {"ple.head_offsets", "ple_head_offsets"},
                                         {0}};
    moe_qwen_hybrid_translate_gguf(t);
    moe_gguf_set_all(t, KEYS);
    moe_gguf_set_lists(t, LISTS);
    moe_gguf_set_text(t, "output_gate_type", "sigmoid"); // the file does not say
    if (moe_gguf_get(t, "expert_count", 0) == 0)
        moe_gguf_set_text(t, "model_type", "qwen4");
    // Some conversions lose the ratio, and write zeros. The indexer must still run, so it then has
    // the default, which is every published model's.
    double ratio = moe_gguf_get(t, "attention.compress_ratios.max", 0);
    moe_gguf_set(t, "indexer_compress_ratio", ratio > 0 ? ratio : NAN);

    double heads =
        (moe_gguf_get(t, "ple.ngram_size", NAN) - 1) * moe_gguf_get(t, "ple.heads_per_ngram", NAN);
    moe_gguf_set(t, "ple_embed_dim",
                 heads * moe_gguf_get(t, "embedding_length_per_layer_input", NAN));
    json_object *ids = moe_gguf_put(t, t->config, "ple_layer_ids", json_object_new_array());
    for (size_t i = 0; i < moe_json_length(moe_gguf_get_value(t, "ple.layers")); i++)
        moe_gguf_put_number(t, ids, NULL, moe_gguf_get_at(t, "ple.layers", i, NAN) + 1);
}
