// What every op works on: views of activations, and the spans that tie their rows to sequences.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/minifloat.h"

typedef enum {
    MOE_PRECISION_FAST, // quantized weights meet int8 activations; KV caches hold 16 bits
    MOE_PRECISION_F32,  // weights are dequantized; activations and KV caches are float32
} moe_precision;

// float32 activations, [rows, heads, width], with strides counted in floats. An optional view is
// left out by leaving it zero.
typedef struct {
    float *data;
    size_t rows, heads, width;
    size_t row_stride, head_stride;
} moe_view;

// Growing state is kept in pages of this many positions, which are also attention's key blocks.
enum { MOE_PAGE_POSITIONS = 64 };

// Consecutive rows of a step that belong to one sequence, at consecutive positions.
typedef struct {
    size_t first_row, rows;
    size_t position;    // of the first row
    void *const *pages; // page p holds positions from p * MOE_PAGE_POSITIONS on
    // Recurrent state is read from one block and left whole in the other, so a failed step
    // changes nothing. At position 0 the state is zero, and `recurrent` is not read.
    const void *recurrent;
    void *next_recurrent;
    // Unless 0, `next_recurrent` already holds the sequence's state of a position at most so far
    // from `position`. A sliding window then rewrites only the rows that differ.
    size_t block_distance;
} moe_span;
