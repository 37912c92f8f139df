#include "pack/converter.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "base/numbers.h"
#include "base/platform.h"
#include "pack/quantize.h"

enum { BATCH_BYTES = 4 << 20 };

typedef struct {
    moe_matrix from, to;
    float *values; // a row for each thread
    char *plane[MOE_PLANES];
    atomic_bool refused;
} batch;

static void *row_of(const batch *b, moe_plane plane, size_t row) {
    return b->plane[plane] + row * moe_plane_stride(&b->to, plane);
}

static void convert_row(void *context, size_t row, size_t thread) {
    batch *b = context;
    float *values = b->values + thread * b->from.cols;
    moe_dequantize_row(&b->from, row, values);
    if (!moe_quantize_row(values, b->to.cols, b->to.bits, b->to.group, row_of(b, MOE_CODES, row),
                          row_of(b, MOE_SCALES, row), row_of(b, MOE_OFFSETS, row)))
        b->refused = true;
}

static bool convert(moe_converter *converter, const moe_tensor_place *placement, const char *scales,
                    size_t first, size_t rows, moe_error *error) {
    size_t skip[MOE_PLANES], cols = placement->stored->matrix.cols;
    batch b = {.from = moe_matrix_slice(&placement->stored->matrix, first, rows, skip),
               .to = {.rows = rows,
                      .cols = cols,
                      .encoding = MOE_AFFINE,
                      .bits = placement->bits,
                      .group = placement->group,
                      .scale_type = MOE_BF16,
                      .tile_rows = 1}};
    b.from.plane[MOE_CODES] = converter->input.data;
    moe_plane beside = moe_multiplier_plane(&b.from);
    b.from.plane[beside] = scales ? scales + skip[beside] : NULL;
    if (!converter->pool && !(converter->pool = moe_pool_create(moe_usable_cores(), error)))
        return false;
    size_t used = moe_pool_threads(converter->pool) * cols * sizeof(float);
    if (converter->input.failed || !moe_reserve(&converter->scratch, &converter->scratch_capacity,
                                                used + moe_matrix_bytes(&b.to), 1))
        return moe_fail_memory(error);
    b.values = (float *)converter->scratch;
    for (moe_plane plane = 0; plane < MOE_PLANES; plane++) {
        converter->bytes[plane] = b.plane[plane] = converter->scratch + used;
        converter->at[plane] = first * moe_plane_stride(&b.to, plane);
        used += converter->length[plane] = moe_plane_bytes(&b.to, plane);
    }
    moe_pool_run(converter->pool, rows, convert_row, &b);
    moe_buffer_truncate(&converter->input, 0);
    return !b.refused ||
           moe_fail(error, MOE_ERROR_INPUT,
                    "%s holds values that are not finite, so it cannot be quantized; use "
                    "another copy of the model",
                    placement->from->name);
}

size_t moe_converter_feed(moe_converter *converter, const moe_tensor_place *placement,
                          const void *scales, uint64_t at, const void *bytes, size_t length,
                          moe_error *error) {
    const moe_matrix *matrix = &placement->stored->matrix;
    size_t row_bytes = moe_plane_stride(matrix, MOE_CODES);
    size_t batch_rows = moe_ceil_div(BATCH_BYTES, row_bytes);
    size_t first = moe_round_down(at / row_bytes, batch_rows);
    size_t rows = moe_min(batch_rows, matrix->rows - first);
    size_t wanted = (first + rows) * row_bytes - at;
    memset(converter->length, 0, sizeof converter->length);
    moe_buffer_append(&converter->input, bytes, moe_min(length, wanted));
    if (length < wanted)
        return length;
    return convert(converter, placement, scales, first, rows, error) ? wanted : 0;
}

void moe_converter_free(moe_converter *converter) {
    moe_pool_destroy(converter->pool);
    moe_buffer_free(&converter->input);
    free(converter->scratch);
}
