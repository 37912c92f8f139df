// One sequence's state in one back end's memory.
#pragma once

#include "kv/heap.h"
#include "kv/layout.h"

// A zeroed holding is empty.
typedef struct {
    void **pages;
    size_t page_count, page_capacity;
    void *recurrent, *next_recurrent;
    void *journal; // for taking drafts back
    size_t journal_bytes;
} moe_holding;

// `size` is that of a page and of the recurrent block, for the layers of this back end.
size_t moe_holding_unit(moe_state_offset size);
size_t moe_holding_bytes(moe_state_offset size, size_t positions);

// Makes room for so many positions in all. On failure what was held is still held, but for
// the journal, which is given up before that.
bool moe_holding_grow(moe_holding *holding, moe_state_heap *heap, moe_state_offset size,
                      size_t positions, moe_fault *fault);
bool moe_holding_add_journal(moe_holding *holding, moe_state_heap *heap, size_t bytes);
void moe_holding_release(moe_holding *holding, moe_state_heap *heap, moe_state_offset size);

moe_span moe_holding_span(const moe_holding *holding, size_t first_row, size_t rows,
                          size_t position);
// Accepts what a step wrote.
void moe_holding_commit(moe_holding *holding);
