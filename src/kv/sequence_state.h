// One sequence's KV cache and recurrent state, in one back end's memory.
#pragma once

#include "kv/heap.h"
#include "kv/layout.h"

// Zeroed, it is empty.
typedef struct {
    void **pages;
    size_t page_count, page_capacity;
    void *recurrent, *next_recurrent;
    size_t block_distance; // as in moe_span. Whatever else writes to a block must set it to 0
    void *rollback_log;    // for taking drafts back
    size_t rollback_log_bytes;
} moe_sequence_state;

// `size` is that of a page and of the recurrent block, for the layers of this back end.
size_t moe_sequence_state_unit(moe_state_offset size);
size_t moe_sequence_state_bytes(moe_state_offset size, size_t positions);

// Makes room for so many positions in all. On failure what was held is still held, but for
// the rollback log, which is given up before that.
bool moe_sequence_state_grow(moe_sequence_state *sequence_state, moe_state_heap *heap,
                             moe_state_offset size, size_t positions, moe_error *error);
bool moe_sequence_state_add_rollback_log(moe_sequence_state *sequence_state, moe_state_heap *heap,
                                         size_t bytes);
void moe_sequence_state_release(moe_sequence_state *sequence_state, moe_state_heap *heap,
                                moe_state_offset size);

// For ops that leave the trunk's recurrent state alone.
moe_span moe_sequence_state_span(const moe_sequence_state *sequence_state, size_t first_row,
                                 size_t rows, size_t position);

// Begins a step, whose result counts only once it is committed.
moe_span moe_sequence_state_begin(moe_sequence_state *sequence_state, size_t first_row, size_t rows,
                                  size_t position);
void moe_sequence_state_commit(moe_sequence_state *sequence_state, size_t rows, size_t position);

// For running the first `rows` of the step that was committed last again, in place of that step.
moe_span moe_sequence_state_redo(const moe_sequence_state *sequence_state, size_t rows,
                                 size_t position);
