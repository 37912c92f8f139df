// The KV cache of sliding-window attention, as every back end addresses it.
//
// The ring is [heads, slots, width]. Position p lies in slot p % slots, and slots that no position
// has reached are zero, so the ring's bytes do not depend on how the steps were cut. A step reads
// earlier positions from its span's old ring, and its own from `fresh`.
#pragma once

#include "ops/attention.h"

// In whole key blocks, so that none wraps round.
MOE_ANYWHERE uint32_t moe_window_slots(size_t window) {
    return ((uint32_t)window + MOE_PAGE_POSITIONS - 1) / MOE_PAGE_POSITIONS * MOE_PAGE_POSITIONS;
}

// The first position that a row at `position` sees.
MOE_ANYWHERE uint32_t moe_window_start(size_t window, uint32_t position) {
    return window && position >= window ? position + 1 - (uint32_t)window : 0;
}

// Bytes into a recurrent block.
MOE_ANYWHERE size_t moe_window_offset(const moe_kv *cache, size_t value_bytes, uint32_t head,
                                      uint32_t position) {
    uint32_t slots = moe_window_slots(cache->window);
    return cache->offset + (size_t)(head * slots + position % slots) * cache->width * value_bytes;
}

// A span's part of `fresh` is [heads, rows, width].
MOE_ANYWHERE char *moe_window_row(const moe_span *span, const moe_kv *cache, size_t value_bytes,
                                  uint32_t head, uint32_t position) {
    if (position < span->position)
        return (char *)span->recurrent + moe_window_offset(cache, value_bytes, head, position);
    size_t row = span->first_row * cache->heads + head * span->rows + position - span->position;
    return (char *)cache->fresh + row * cache->width * value_bytes;
}

// How many slots of the next ring a step must write. Copying them all would cost twice what
// attending to them does.
MOE_ANYWHERE size_t moe_window_stale_slots(const moe_span *span, size_t window) {
    size_t distance = span->position ? span->block_distance : 0, slots = moe_window_slots(window);
    size_t count = distance + (distance > span->rows ? distance : span->rows);
    return distance && count < slots ? count : slots;
}

// What stale slot number `index` receives: the row of `position`, or zeros.
typedef struct {
    uint32_t position;
    bool reached;
} moe_window_slot;

MOE_ANYWHERE moe_window_slot moe_window_stale_slot(const moe_span *span, size_t window,
                                                   size_t index) {
    uint32_t slots = moe_window_slots(window), last = (uint32_t)(span->position + span->rows - 1);
    size_t first =
        span->position > span->block_distance ? span->position - span->block_distance : 0;
    uint32_t slot = (uint32_t)(first + index) % slots;
    moe_window_slot stale = {slot <= last ? last - (last - slot) % slots : slot, slot <= last};
    return stale;
}
