// The layout of a layer's KV caches and recurrent state.
#pragma once

#include "base/arena.h"
#include "base/numbers.h"
#include "ops/ops.h"
#include "ops/sliding_window.h"

// Growing rows, one for every `ratio` positions. A row is written once, with the last position of
// its group and into that position's page, where each head has moe_layer_kv_head_bytes.
// With a sliding window they are instead a ring in the recurrent block, and do not grow.
typedef struct {
    // Bytes into a page that held all layers from the first on, or into the layer's rings.
    size_t offset[MOE_KV_TYPES];
    size_t heads, width, ratio;
    bool quantized; // `width` counts raw bytes, whatever the moe_kv_type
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
    size_t page_start[MOE_KV_TYPES], page_bytes[MOE_KV_TYPES];

    // State of a fixed size, which cannot be cut back: these blocks, and then the rings.
    moe_recurrent *blocks;
    size_t block_count;
    size_t block_bytes, ring_bytes[MOE_KV_TYPES];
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

// One head's part of a page, or its ring.
static inline size_t moe_layer_kv_head_bytes(const moe_layer_kv *cache, moe_kv_type type) {
    if (cache->quantized)
        return moe_page_rows(cache->ratio) * cache->width;
    return cache->window ? moe_window_head_bytes(type, cache->width, cache->window)
                         : moe_kv_head_bytes(type, cache->width);
}

// Of a sliding window, within the layer's share of the recurrent block.
static inline moe_recurrent moe_kv_ring(const moe_layer_kv *cache, moe_kv_type type) {
    return (moe_recurrent){cache->layer->block_bytes + cache->offset[type],
                           cache->heads * moe_layer_kv_head_bytes(cache, type)};
}

static inline size_t moe_recurrent_bytes(const moe_layer_state *layer, moe_kv_type type) {
    return layer->block_bytes + layer->ring_bytes[type];
}

static inline void moe_state_advance(moe_state_offset *offset, const moe_layer_state *layer,
                                     moe_kv_type type) {
    offset->page += layer->page_bytes[type];
    offset->recurrent += moe_recurrent_bytes(layer, type);
}

static inline void moe_state_retreat(moe_state_offset *offset, const moe_layer_state *layer,
                                     moe_kv_type type) {
    offset->page -= layer->page_bytes[type];
    offset->recurrent -= moe_recurrent_bytes(layer, type);
}
