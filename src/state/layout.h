// What a layer remembers of a sequence.
#pragma once

#include "ops/ops.h"

enum { MOE_MAX_CACHES = 2, MOE_MAX_RECURRENT = 2 };

typedef struct {
    size_t offset, bytes; // within the layer's share of the recurrent block
} moe_recurrent;

typedef struct {
    // Growing rows. Until the precision is known, offsets count values for one position from the
    // start of this layer's share of a page.
    moe_cache caches[MOE_MAX_CACHES];
    size_t cache_count;
    size_t position_values;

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

static inline size_t moe_page_bytes(size_t position_values, moe_precision precision) {
    return position_values * MOE_PAGE_POSITIONS * moe_cache_value_bytes(precision);
}

static inline void moe_state_advance(moe_state_offset *offset, const moe_layer_state *layer,
                                     moe_precision precision) {
    offset->page += moe_page_bytes(layer->position_values, precision);
    offset->recurrent += layer->recurrent_bytes;
}
