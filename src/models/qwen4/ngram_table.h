// The table of Qwen's n-gram embedding: where it lies, and which rows a token's n-grams hash to.
#pragma once

#include "nn/binder.h"

// The n-grams from 2 to `longest` tokens each hash to `heads_each` rows of a table.
typedef struct {
    size_t longest, heads_each;
    size_t width; // of a token's rows side by side
    size_t kernel_size, end_of_text;
} moe_ngram_config;

// Fills the binder's lookup. The config must last as long as the model.
void moe_bind_ngram_table(moe_binder *binder, const moe_ngram_config *config);
