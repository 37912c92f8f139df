// One sequence's state in one back end's memory.
#pragma once

#include "kv/heap.h"
#include "kv/layout.h"

// A zeroed holding is empty.
typedef struct {
    void **pages;
    size_t page_count, page_capacity;
    void *recurrent, *next_recurrent;
    void *rollback_log; // for taking drafts back
    size_t rollback_log_bytes;
} moe_sequence_state;

// `size` is that of a page and of the recurrent block, for the layers of this back end.
size_t moe_sequence_state_unit(moe_state_offset size);
size_t moe_sequence_state_bytes(moe_state_offset size, size_t positions);

// Makes room for so many positions in all. On failure what was held is still held, but for
// the journal, which is given up before that.
bool moe_sequence_state_grow(moe_sequence_state *sequence_state, moe_state_heap *heap,
                             moe_state_offset size, size_t positions, moe_fault *fault);
bool moe_sequence_state_add_rollback_log(moe_sequence_state *sequence_state, moe_state_heap *heap,
                                         size_t bytes);
void moe_sequence_state_release(moe_sequence_state *sequence_state, moe_state_heap *heap,
                                moe_state_offset size);

moe_span moe_sequence_state_span(const moe_sequence_state *sequence_state, size_t first_row,
                                 size_t rows, size_t position);
// Accepts what a step wrote.
void moe_sequence_state_commit(moe_sequence_state *sequence_state);
