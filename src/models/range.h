// Ranges of layers as people write them: counted from 0, with both ends included.
#pragma once

#include "nn/architecture.h"

// Reads "4-7" or "4" from the start of `*text`, and moves that on. False if it is no such thing.
bool moe_range_read(const char **text, moe_layer_range *range);

typedef struct {
    char text[48];
} moe_range_text;

moe_range_text moe_range_format(moe_layer_range range);

static inline bool moe_range_has(moe_layer_range range, size_t layer) {
    return layer >= range.first && layer < range.end;
}

static inline bool moe_same_range(moe_layer_range a, moe_layer_range b) {
    return a.first == b.first && a.end == b.end;
}
