// Memory for sequence state, taken from the top of the block whose bottom holds cached experts.
#pragma once

#include "base/error.h"
#include "base/numbers.h"

typedef struct {
    char *top;
    size_t unit; // bytes; everything is a whole number of units
    size_t units;
    bool *used;   // by unit, counting down from the top
    size_t depth; // units from the top to the lowest one in use
    size_t solid; // the first so many units are all in use
    // Optional: the start of the block, and the size of its segments as in base/segment.h.
    const char *bottom;
    size_t segment_bytes;
} moe_state_heap;

// The heap may grow down from `top` by `units` units.
bool moe_state_heap_init(moe_state_heap *heap, char *top, size_t unit, size_t units,
                         moe_error *error);
void moe_state_heap_free(moe_state_heap *heap);

// The highest free run that is long enough, or NULL.
void *moe_state_heap_take(moe_state_heap *heap, size_t bytes);
void moe_state_heap_give(moe_state_heap *heap, void *block, size_t bytes);
