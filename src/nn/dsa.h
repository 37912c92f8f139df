// The indexer of sparse attention (DSA, arXiv 2512.02556). A few small heads score every earlier
// position, and MLA then sees only the best.
#pragma once

#include "nn/head_history.h"

typedef struct {
    size_t heads, head_dim;
    size_t groups;   // that a row selects; 0 for dense attention
    size_t ratio;    // positions in a group. Above 1, its key is a learned mix of theirs.
    moe_pairs pairs; // of the RoPE on the first numbers of a head
    // The layer has no indexer, and takes the latest selection. The model's shape must then join it
    // to the layer before, and have room in `shared_indexes` and `handover`.
    bool reuses;
} moe_dsa_config;

typedef struct {
    moe_dsa_config config;
    moe_rope rope;
    bool takes_over; // the selection comes from another machine
    moe_matrix queries, key, head_weights, pool_gate;
    const float *key_norm, *key_norm_bias, *pool_bias;
    moe_layer_kv keys;
    moe_head_history head_history[2]; // of the pooled keys, and of their gates
    size_t history_offset;
} moe_dsa;

void moe_dsa_bind(moe_binder *binder, moe_dsa *dsa, const moe_dsa_config *config, moe_rope rope,
                  size_t query_rank);

// Only writes the rows' keys.
void moe_dsa_store(moe_step *step, const moe_dsa *dsa, moe_view in);
// Writes them, and selects. `narrow` is MLA's normalized low-rank query.
moe_selected_groups moe_dsa_select(moe_step *step, const moe_dsa *dsa, moe_view in,
                                   moe_view narrow);
