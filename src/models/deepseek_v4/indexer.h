// The lightning indexer of DeepSeek V4 and V4.1, which selects the top-k compressed rows.
#pragma once

#include "nn/binder.h"

typedef struct {
    size_t heads, width, top_k;
} moe_indexer_config;

typedef struct {
    moe_indexer_config config;
    moe_matrix queries, head_weights;
} moe_indexer;

void moe_indexer_bind(moe_binder *binder, moe_indexer *indexer, const moe_indexer_config *config,
                      size_t query_rank);

// The argument of `select_rows`, in new scratch. `narrow` is the low-rank form of the layer's
// queries.
moe_index_search moe_indexer_search(moe_step *step, const moe_indexer *indexer,
                                    moe_compressed_kv keys, moe_view angles, moe_view in,
                                    moe_view narrow);
