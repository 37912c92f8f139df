// What a layer remembers of a sequence.
#pragma once

#include "base/numbers.h"
#include "ops/ops.h"

enum { MOE_MAX_CACHES = 4, MOE_MAX_RECURRENT = 4, MOE_PRECISIONS = 2 };

// Growing rows, one for every `ratio` positions. A row is written once, with the last position of
// its group and into that position's page, which holds [heads, moe_page_rows(ratio), width].
typedef struct {
    size_t offset[MOE_PRECISIONS]; // bytes into a page that held all layers from the first on
    size_t heads, width, ratio;
    bool quantized; // `width` counts raw bytes, in both precisions
    bool borrowed;  // a copy of the rows of a layer on another machine
} moe_layer_kv;

typedef struct {
    size_t offset, bytes; // within the layer's share of the recurrent block
} moe_recurrent;

typedef struct {
    moe_layer_kv caches[MOE_MAX_CACHES];
    size_t cache_count;
    size_t page_start[MOE_PRECISIONS], page_bytes[MOE_PRECISIONS]; // multiples of 256

    // State of a fixed size, which cannot be cut back.
    moe_recurrent blocks[MOE_MAX_RECURRENT];
    size_t block_count;
    size_t recurrent_bytes; // a multiple of 256
} moe_layer_state;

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

static inline void moe_state_advance(moe_state_offset *offset, const moe_layer_state *layer,
                                     moe_precision precision) {
    offset->page += layer->page_bytes[precision];
    offset->recurrent += layer->recurrent_bytes;
}
