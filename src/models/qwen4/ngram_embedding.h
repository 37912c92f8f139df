// Per-layer n-gram embedding (PLE): adds to each residual stream what a table holds for the latest
// few tokens, as far as the stream agrees with it, and a dilated convolution of the same.
#pragma once

#include "models/qwen4/ngram_table.h"

typedef struct {
    const moe_ngram_config *config;
    moe_matrix key, value;
    const float *key_norm, *query_norm, *convolution_norm, *convolution;
    size_t history_offset;
} moe_ngram_embedding;

// NULL on failure.
const moe_ngram_embedding *moe_ngram_embedding_bind(moe_binder *binder, moe_ngram_hash *hash);
void moe_ngram_embedding_run(moe_step *step, const moe_ngram_embedding *weights, moe_view streams);
