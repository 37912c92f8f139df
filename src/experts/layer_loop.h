// Looped layers, as in a looped transformer: a range that every token passes through several times,
// with the same weights. Layers are always numbered as they are stored.
#pragma once

#include <stdbool.h>
#include <stddef.h>

// All zero in a model without one.
typedef struct {
    size_t first, end, iterations;
} moe_layer_loop;

// How many times a token passes through the layer.
static inline size_t moe_loop_runs(moe_layer_loop loop, size_t layer) {
    return layer >= loop.first && layer < loop.end ? loop.iterations : 1;
}

// How many layers a token has passed through before this one, counting each time. `iteration`
// matters only within the loop.
static inline size_t moe_loop_depth(moe_layer_loop loop, size_t layer, size_t iteration) {
    size_t repeats = layer < loop.first ? 0 : layer < loop.end ? iteration : loop.iterations - 1;
    return layer + repeats * (loop.end - loop.first);
}

// The layer that runs next.
static inline size_t moe_loop_next(moe_layer_loop loop, size_t layer, size_t iteration) {
    return layer + 1 == loop.end && iteration + 1 < loop.iterations ? loop.first : layer + 1;
}

// Moves on to it. The iteration is 0 outside the loop.
static inline void moe_loop_advance(moe_layer_loop loop, size_t *layer, size_t *iteration) {
    size_t next = moe_loop_next(loop, *layer, *iteration);
    *iteration = next == loop.end ? 0 : *iteration + (next <= *layer);
    *layer = next;
}

// Whether a cut before this layer would divide the loop.
static inline bool moe_loop_spans(moe_layer_loop loop, size_t layer) {
    return layer > loop.first && layer < loop.end;
}
