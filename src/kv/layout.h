// The layout of a layer's KV caches and recurrent state.
#pragma once

#include "base/arena.h"
#include "base/numbers.h"
#include "ops/ops.h"
#include "ops/sliding_window.h"

enum { MOE_PRECISIONS = 2 };

// Growing rows, one for every `ratio` positions. A row is written once, with the last position of
// its group and into that position's page, which holds [heads, moe_page_rows(ratio), width].
// With a sliding window they are instead a ring in the recurrent block, and do not grow.
typedef struct {
    // Bytes into a page that held all layers from the first on, or into the layer's rings.
    size_t offset[MOE_PRECISIONS];
    size_t heads, width, ratio;
    bool quantized; // `width` counts raw bytes, in both precisions
    bool borrowed;  // a copy of the rows of a layer on another machine
    size_t window;
    const struct moe_layer_state *layer;
} moe_layer_kv;

typedef struct {
    size_t offset, bytes; // within the layer's share of the recurrent block
} moe_recurrent;

// Sizes and offsets are multiples of 256.
typedef struct moe_layer_state {
    moe_layer_kv *caches;
    size_t cache_count;
    size_t page_start[MOE_PRECISIONS], page_bytes[MOE_PRECISIONS];

    // State of a fixed size, which cannot be cut back: these blocks, and then the rings.
    moe_recurrent *blocks;
    size_t block_count;
    size_t block_bytes, ring_bytes[MOE_PRECISIONS];
} moe_layer_state;

// Each gives the new state its place. False when out of memory.
bool moe_layer_state_add_kv(moe_layer_state *layer, moe_layer_kv *cache, moe_arena *arena);
bool moe_layer_state_add_block(moe_layer_state *layer, moe_recurrent *block, moe_arena *arena);

// Where a layer's state begins within a page and within the recurrent block; after the last
// layer, their sizes.
typedef struct {
    size_t page, recurrent;
} moe_state_offset;

static inline size_t moe_page_rows(size_t ratio) {
    return moe_ceil_div(MOE_PAGE_POSITIONS, ratio);
}

static inline size_t moe_kv_row_bytes(const moe_layer_kv *cache, moe_precision precision) {
    return cache->width * (cache->quantized ? 1 : moe_kv_value_bytes(precision));
}

// Of a sliding window, within the layer's share of the recurrent block.
static inline moe_recurrent moe_kv_ring(const moe_layer_kv *cache, moe_precision precision) {
    return (moe_recurrent){cache->layer->block_bytes + cache->offset[precision],
                           cache->heads * moe_window_slots(cache->window) *
                               moe_kv_row_bytes(cache, precision)};
}

static inline size_t moe_recurrent_bytes(const moe_layer_state *layer, moe_precision precision) {
    return layer->block_bytes + layer->ring_bytes[precision];
}

static inline void moe_state_advance(moe_state_offset *offset, const moe_layer_state *layer,
                                     moe_precision precision) {
    offset->page += layer->page_bytes[precision];
    offset->recurrent += moe_recurrent_bytes(layer, precision);
}
