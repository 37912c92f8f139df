// Multi-query attention (MQA) as DeepSeek V4 and V4.1 have it. All heads share one vector for each
// position, which is both key and value. They see a sliding window of those, and any rows of a
// compressed history. The queries and the output pass through low ranks.
#pragma once

#include "nn/binder.h"

typedef struct {
    size_t heads, width, query_rank, window;
    size_t groups, output_rank; // of the first half of the output projection
    bool norms_queries;         // each head, without a weight
    moe_kv_quant window_quant;
    moe_rope_config rope;
} moe_mqa_config;

typedef struct {
    moe_mqa_config config;
    moe_rope rope;
    moe_matrix query_down, query_up, key, output_down, output_up;
    const float *query_norm, *key_norm, *sinks;
    size_t window_offset;
    bool in_dspark; // the layer is a stage of that draft head
} moe_mqa;

void moe_mqa_bind(moe_binder *binder, moe_mqa *mqa, const moe_mqa_config *config);

// What a layer has before it attends. The caller adds the compressed rows to `attention`.
typedef struct {
    moe_view narrow; // the low-rank form of the queries
    moe_view key;
    moe_compressed_attention attention;
} moe_mqa_inputs;

// The two halves of a layer's attention. The caller takes the scratch back.
moe_mqa_inputs moe_mqa_start(moe_step *step, const moe_mqa *mqa, moe_view in);
void moe_mqa_finish(moe_step *step, const moe_mqa *mqa, moe_view out, const moe_mqa_inputs *inputs);

// In DSpark, a layer's own rows are not kept and all see each other. Its window is a ring of the
// rows given here, in which position p has place p % window.
void moe_mqa_observe(moe_step *step, const moe_mqa *mqa, moe_view in);

// The rows' keys, normed and rotated, in new scratch.
moe_view moe_mqa_key(moe_step *step, const moe_mqa *mqa, moe_view in);

// Rotates the end of every head.
void moe_rotate_tail(moe_step *step, moe_view x, moe_view angles);
