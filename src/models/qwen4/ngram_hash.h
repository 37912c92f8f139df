// The n-gram hash of Qwen's per-layer embedding: which rows of the table a token reads.
#pragma once

#include "models/config.h"
#include "nn/binder.h"

// The n-grams from 2 to `longest` tokens each hash to `heads_each` rows of a table.
typedef struct {
    size_t longest, heads_each;
    size_t width; // of a token's rows side by side
    size_t kernel_size, end_of_text;
} moe_ngram_config;

typedef struct {
    moe_ngram_config config;
    size_t heads;
    int64_t *multipliers;     // [longest]
    int64_t *sizes, *offsets; // of each head's share of the rows
    const moe_architecture *shape;
} moe_ngram_hash;

// Takes the constants from tensors or from GGUF metadata, or else derives them from the config, as
// transformers does. NULL on failure.
moe_ngram_hash *moe_ngram_hash_bind(moe_binder *binder, const moe_config *config,
                                    const moe_ngram_config *ngrams);

// A `choose` for `moe_lookup`.
void moe_ngram_rows(const void *hash, const int32_t *tokens, size_t position, uint64_t *rows);
