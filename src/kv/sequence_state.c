#include "kv/sequence_state.h"

#include <stdlib.h>

#include "base/buffer.h"

size_t moe_sequence_state_unit(moe_state_offset size) {
    return size.page ? size.page : moe_max(size.recurrent, 256);
}

static size_t recurrent_bytes(moe_state_offset size) {
    return 2 * moe_round_up(size.recurrent, moe_sequence_state_unit(size));
}

size_t moe_sequence_state_bytes(moe_state_offset size, size_t positions) {
    return recurrent_bytes(size) + moe_ceil_div(positions, MOE_PAGE_POSITIONS) * size.page;
}

static void drop_rollback_log(moe_sequence_state *sequence_state, moe_state_heap *heap) {
    moe_state_heap_give(heap, sequence_state->rollback_log, sequence_state->rollback_log_bytes);
    sequence_state->rollback_log = NULL;
}

static bool take(moe_sequence_state *sequence_state, void **block, moe_state_heap *heap,
                 size_t bytes, moe_error *error) {
    if (*block || !bytes || (*block = moe_state_heap_take(heap, bytes)))
        return true;
    drop_rollback_log(sequence_state, heap);
    *block = moe_state_heap_take(heap, bytes);
    return *block || moe_fail(error, MOE_ERROR_MEMORY,
                              "the open sessions have used up the memory for their state; free "
                              "one, or raise the budget");
}

bool moe_sequence_state_grow(moe_sequence_state *sequence_state, moe_state_heap *heap,
                             moe_state_offset size, size_t positions, moe_error *error) {
    size_t pages = moe_ceil_div(positions, MOE_PAGE_POSITIONS);
    if (!take(sequence_state, &sequence_state->recurrent, heap, size.recurrent, error) ||
        !take(sequence_state, &sequence_state->next_recurrent, heap, size.recurrent, error))
        return false;
    if (!moe_reserve(&sequence_state->pages, &sequence_state->page_capacity, pages, sizeof(void *)))
        return moe_fail_memory(error);
    for (; sequence_state->page_count < pages; sequence_state->page_count++) {
        sequence_state->pages[sequence_state->page_count] = NULL;
        if (!take(sequence_state, &sequence_state->pages[sequence_state->page_count], heap,
                  size.page, error))
            return false;
    }
    return true;
}

bool moe_sequence_state_add_rollback_log(moe_sequence_state *sequence_state, moe_state_heap *heap,
                                         size_t bytes) {
    sequence_state->rollback_log_bytes = bytes;
    if (bytes && !sequence_state->rollback_log)
        sequence_state->rollback_log = moe_state_heap_take(heap, bytes);
    return !bytes || sequence_state->rollback_log;
}

void moe_sequence_state_release(moe_sequence_state *sequence_state, moe_state_heap *heap,
                                moe_state_offset size) {
    drop_rollback_log(sequence_state, heap);
    for (size_t i = 0; i < sequence_state->page_count; i++)
        moe_state_heap_give(heap, sequence_state->pages[i], size.page);
    moe_state_heap_give(heap, sequence_state->recurrent, size.recurrent);
    moe_state_heap_give(heap, sequence_state->next_recurrent, size.recurrent);
    free(sequence_state->pages);
    *sequence_state = (moe_sequence_state){0};
}

moe_span moe_sequence_state_span(const moe_sequence_state *sequence_state, size_t first_row,
                                 size_t rows, size_t position) {
    return (moe_span){.first_row = first_row,
                      .rows = rows,
                      .position = position,
                      .pages = sequence_state->pages,
                      .recurrent = sequence_state->recurrent,
                      .next_recurrent = sequence_state->next_recurrent};
}

moe_span moe_sequence_state_begin(moe_sequence_state *sequence_state, size_t first_row, size_t rows,
                                  size_t position) {
    moe_span span = moe_sequence_state_span(sequence_state, first_row, rows, position);
    span.block_distance = sequence_state->block_distance;
    sequence_state->block_distance = 0; // should the step fail, it leaves anything there
    return span;
}

void moe_sequence_state_commit(moe_sequence_state *sequence_state, size_t rows, size_t position) {
    void *written = sequence_state->next_recurrent;
    sequence_state->next_recurrent = sequence_state->recurrent;
    sequence_state->recurrent = written;
    sequence_state->block_distance = position ? rows : 0; // no block holds position 0's state
}

// The commit has swapped the blocks, so the spare one holds the state from before the step.
moe_span moe_sequence_state_redo(const moe_sequence_state *sequence_state, size_t rows,
                                 size_t position) {
    return (moe_span){.rows = rows,
                      .position = position,
                      .pages = sequence_state->pages,
                      .recurrent = sequence_state->next_recurrent,
                      .next_recurrent = sequence_state->recurrent,
                      .block_distance = sequence_state->block_distance};
}
