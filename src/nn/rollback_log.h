// Rollback for speculative decoding. Recurrent state cannot be cut back, so a step with drafts
// keeps the inputs of every op that advances it. If drafts are rejected, those ops alone run again
// from the state before the step, on the rows that stay. A row's bits do not depend on the rows
// after it, so the result is exact.
#pragma once

#include "nn/step.h"

// Rows of the step, and where their inputs are kept.
typedef struct {
    size_t first_row, rows;
    float *memory;
} moe_rollback_log_part;

typedef struct moe_rollback_log {
    size_t rows; // the most that a part may have
    moe_kv_type kv_type;
    // A dry run lists the ops, and adds up the memory that a part needs.
    struct moe_rollback_log_entry *entries;
    size_t count, capacity, floats;
    bool out_of_memory;

    const moe_rollback_log_part *parts;
    size_t part_count, next_entry;
} moe_rollback_log;

void moe_rollback_log_free(moe_rollback_log *rollback_log);

// Rewrites the recurrent state of the step's one span, from its first step->rows rows.
void moe_rollback_log_replay(const moe_rollback_log *rollback_log, moe_step *step, float *memory);

// Blocks run the ops that write recurrent state through these.

// Stores the rows in one of this layer's caches, and returns it as `attention` addresses it. For a
// sliding window that includes new scratch.
moe_kv moe_step_kv_store(moe_step *step, moe_layer_kv cache, moe_view in);
void moe_step_convolve(moe_step *step, moe_view out, moe_view in,
                       const moe_convolution *convolution);
void moe_step_delta_rule(moe_step *step, moe_view out, const moe_delta *delta);
void moe_step_ssm_scan(moe_step *step, moe_view out, const moe_ssm *ssm);
void moe_step_pool_rows(moe_step *step, moe_view out, const moe_pooling *pooling);
// `keys` are the fresh rows before quantization. The queries are replaced by the result.
void moe_step_compressed_attention(moe_step *step, moe_view queries, moe_view keys,
                                   const moe_compressed_attention *attention);
