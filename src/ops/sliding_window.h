// The KV cache of sliding-window attention, as every back end addresses it.
//
// The ring is [heads, slots], and each MOE_PAGE_POSITIONS slots of a head are laid out as its part
// of a page. Position p lies in slot p % slots, and slots that no position has reached are zero, so
// the ring's bytes do not depend on how the steps were cut. A step reads earlier positions from its
// span's old ring, and its own from `fresh`.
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

// Of one head's ring.
MOE_ANYWHERE size_t moe_window_head_bytes(moe_kv_type type, size_t width, size_t window) {
    return moe_window_slots(window) / MOE_PAGE_POSITIONS * moe_kv_head_bytes(type, width);
}

// A position's slot in the ring that `block`, a recurrent block, holds.
MOE_ANYWHERE moe_kv_row moe_window_slot_row(const void *block, const moe_kv *cache,
                                            moe_kv_type type, uint32_t head, uint32_t position) {
    uint32_t slots = moe_window_slots(cache->window), slot = head * slots + position % slots;
    size_t before = slot / MOE_PAGE_POSITIONS * moe_kv_head_bytes(type, cache->width);
    return moe_kv_head_row((char *)block + cache->offset + before, type, cache->width, slot);
}

// A span's part of `fresh` begins with [heads, rows, width], and ends with the scales, if any, as
// [heads, rows].
MOE_ANYWHERE moe_kv_row moe_window_row(const moe_span *span, const moe_kv *cache, moe_kv_type type,
                                       uint32_t head, uint32_t position) {
    if (position < span->position)
        return moe_window_slot_row(span->recurrent, cache, type, head, position);
    size_t share = moe_kv_fresh_bytes(type, cache->width), count = cache->heads * span->rows;
    size_t index = head * span->rows + position - span->position;
    char *part = (char *)cache->fresh + span->first_row * cache->heads * share;
    moe_kv_row row = {part + index * cache->width * moe_kv_value_bytes(type),
                      moe_kv_is_scaled(type) ? (float *)(part + count * share) - count + index
                                             : NULL};
    return row;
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
