// The tiles of a layer-major prefill, and the memory that they keep from layer to layer.
#pragma once

#include "runtime/step/layer_major.h"

typedef struct {
    size_t first, rows; // within the span
    bool checkpoint;    // the recurrent state at its end is kept
    float *kept[MOE_TIERS];
    // Where its layers write their recurrent state, each to its own part, and the next tile reads
    // it.
    void *recurrent[MOE_TIERS];
} moe_prefill_tile;

typedef struct moe_layer_major {
    moe_sequence *sequence;
    size_t count, outputs;
    size_t layer, iteration, tile; // what runs next
    char *block[MOE_TIERS];
    size_t block_bytes[MOE_TIERS];
    size_t tile_count;
    moe_prefill_tile tiles[];
} moe_layer_major;
