// The table of Qwen's n-gram embedding: where it lies, and which rows a token's n-grams hash to.
#pragma once

#include "nn/binder.h"

// Fills the binder's lookup.
void moe_bind_ngram_table(moe_binder *binder);
