// Recurrent state cannot be cut back, so a step with drafts keeps the inputs of every op that
// advances it. If drafts are rejected, those ops alone run again from the state before the step, on
// the rows that stay. A row's bits do not depend on the rows after it, so the result is exact.
#pragma once

#include "nn/step.h"

// Rows of the step, and where their inputs are kept.
typedef struct {
    size_t first_row, rows;
    float *memory;
} moe_rollback_log_part;

typedef struct moe_rollback_log {
    size_t rows; // the most that a part may have
    // A rehearsal lists the ops, and adds up the memory that a part needs.
    struct moe_rollback_log_entry *entries;
    size_t count, capacity, floats;
    bool out_of_memory;

    const moe_rollback_log_part *parts;
    size_t part_count, next_entry;
} moe_rollback_log;

void moe_rollback_log_free(moe_rollback_log *rollback_log);

// Rewrites the recurrent state of the step's one span, from its first step->rows rows.
void moe_rollback_log_replay(const moe_rollback_log *rollback_log, moe_step *step, float *memory);

// Blocks run the recurrent ops through these.
void moe_step_convolve(moe_step *step, moe_view out, moe_view in, const float *weights,
                       size_t kernel_size, size_t dilation, size_t state_offset);
void moe_step_delta_rule(moe_step *step, moe_view out, const moe_delta *delta);
void moe_step_pool_rows(moe_step *step, moe_view out, moe_view in, moe_view gates, size_t ratio,
                        size_t state_offset);
// `keys` are the window's fresh rows before packing. The queries are replaced by the result.
void moe_step_window_attention(moe_step *step, moe_view queries, moe_view keys,
                               const moe_window *window);
