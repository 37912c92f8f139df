// Tensor views: slices and reshapes of activations, which copy nothing.
#pragma once

#include "ops/ops.h"

static inline moe_view moe_view_of(float *data, size_t rows, size_t width) {
    moe_view view = {data, rows, 1, width, width, width};
    return view;
}

// The same [heads, width] numbers in each of `rows` rows, as an input.
static inline moe_view moe_view_repeated(const float *numbers, size_t rows, size_t heads,
                                         size_t width) {
    moe_view view = {(float *)numbers, rows, heads, width, 0, width};
    return view;
}

// data + count. The dry run's views have no memory behind them, and there C would leave the sum of
// a pointer and a number undefined.
static inline float *moe_floats_after(const void *data, size_t count) {
    return (float *)((uintptr_t)data + count * sizeof(float)); // NOLINT(performance-no-int-to-ptr)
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
    view.data = moe_floats_after(view.data, first);
    view.width = width;
    return view;
}

static inline moe_view moe_view_rows(moe_view view, size_t first, size_t rows) {
    view.data = moe_floats_after(view.data, first * view.row_stride);
    view.rows = rows;
    return view;
}
