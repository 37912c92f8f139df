// The table of Qwen's n-gram embedding: where it lies in each layout.
#pragma once

#include "models/qwen4/ngram_hash.h"

// Fills the binder's lookup.
void moe_bind_ngram_table(moe_binder *binder, moe_ngram_hash *hash);
