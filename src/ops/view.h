// Ways to look at the same activations.
#pragma once

#include "ops/ops.h"

static inline moe_view moe_view_of(float *data, size_t rows, size_t width) {
    moe_view view = {data, rows, 1, width, width, width};
    return view;
}

static inline float *moe_view_at(moe_view view, size_t row, size_t head) {
    return view.data + row * view.row_stride + head * view.head_stride;
}

// Splits the one head of `view` into `heads`.
static inline moe_view moe_view_heads(moe_view view, size_t heads) {
    view.heads = heads;
    view.width /= heads;
    view.head_stride = view.width;
    return view;
}

// Numbers [first, first + width) of every head.
static inline moe_view moe_view_part(moe_view view, size_t first, size_t width) {
    view.data += first;
    view.width = width;
    return view;
}

static inline moe_view moe_view_rows(moe_view view, size_t first, size_t rows) {
    view.data += first * view.row_stride;
    view.rows = rows;
    return view;
}
