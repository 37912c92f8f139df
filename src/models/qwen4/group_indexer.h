// Picks the groups of consecutive positions that each row's attention may see. A group's key is
// the mean of its positions' keys, turned to the first of them.
#pragma once

#include "nn/binder.h"
#include "nn/step.h"

typedef struct {
    moe_matrix projection; // the queries, then the one key
    const float *query_norm, *key_norm;
    moe_layer_kv keys;
    size_t history_offset;
    // The draft head runs a position more than once, which a history that slides cannot follow. So
    // it keeps each position's own key as well.
    moe_layer_kv raw_keys;
} moe_group_indexer;

void moe_group_indexer_bind(moe_binder *binder, moe_group_indexer *weights);

// The lists are left in new scratch.
moe_selected_groups moe_group_indexer_run(moe_step *step, const moe_group_indexer *weights,
                                          moe_view in);
// Only stores the rows' keys.
void moe_group_indexer_store(moe_step *step, const moe_group_indexer *weights, moe_view in);
