#include "kv/sequence_state.h"

#include <stdlib.h>

#include "base/buffer.h"

size_t moe_holding_unit(moe_state_offset size) {
    return size.page ? size.page : moe_max(size.recurrent, 256);
}

static size_t recurrent_bytes(moe_state_offset size) {
    return 2 * moe_round_up(size.recurrent, moe_holding_unit(size));
}

size_t moe_holding_bytes(moe_state_offset size, size_t positions) {
    return recurrent_bytes(size) + moe_ceil_div(positions, MOE_PAGE_POSITIONS) * size.page;
}

static void drop_journal(moe_holding *holding, moe_state_heap *heap) {
    moe_state_heap_give(heap, holding->journal, holding->journal_bytes);
    holding->journal = NULL;
}

static bool take(moe_holding *holding, void **block, moe_state_heap *heap, size_t bytes,
                 moe_fault *fault) {
    if (*block || !bytes || (*block = moe_state_heap_take(heap, bytes)))
        return true;
    drop_journal(holding, heap);
    *block = moe_state_heap_take(heap, bytes);
    return *block || moe_fail(fault, MOE_FAULT_MEMORY,
                              "the open sessions have used up the memory for their state; free "
                              "one, or raise the budget");
}

bool moe_holding_grow(moe_holding *holding, moe_state_heap *heap, moe_state_offset size,
                      size_t positions, moe_fault *fault) {
    size_t pages = moe_ceil_div(positions, MOE_PAGE_POSITIONS);
    if (!take(holding, &holding->recurrent, heap, size.recurrent, fault) ||
        !take(holding, &holding->next_recurrent, heap, size.recurrent, fault))
        return false;
    if (!moe_reserve(&holding->pages, &holding->page_capacity, pages, sizeof(void *)))
        return moe_fail_memory(fault);
    for (; holding->page_count < pages; holding->page_count++) {
        holding->pages[holding->page_count] = NULL;
        if (!take(holding, &holding->pages[holding->page_count], heap, size.page, fault))
            return false;
    }
    return true;
}

bool moe_holding_add_journal(moe_holding *holding, moe_state_heap *heap, size_t bytes) {
    holding->journal_bytes = bytes;
    if (bytes && !holding->journal)
        holding->journal = moe_state_heap_take(heap, bytes);
    return !bytes || holding->journal;
}

void moe_holding_release(moe_holding *holding, moe_state_heap *heap, moe_state_offset size) {
    drop_journal(holding, heap);
    for (size_t i = 0; i < holding->page_count; i++)
        moe_state_heap_give(heap, holding->pages[i], size.page);
    moe_state_heap_give(heap, holding->recurrent, size.recurrent);
    moe_state_heap_give(heap, holding->next_recurrent, size.recurrent);
    free(holding->pages);
    *holding = (moe_holding){0};
}

moe_span moe_holding_span(const moe_holding *holding, size_t first_row, size_t rows,
                          size_t position) {
    return (moe_span){
        first_row, rows, position, holding->pages, holding->recurrent, holding->next_recurrent};
}

void moe_holding_commit(moe_holding *holding) {
    void *written = holding->next_recurrent;
    holding->next_recurrent = holding->recurrent;
    holding->recurrent = written;
}
