// Dequantization on the host, by the scalar decoders. The kernels are tested against it.
#include <string.h>

#include "base/numbers.h"
#include "quant/codebook_blocks.h"
#include "quant/gguf_blocks.h"
#include "quant/planar_blocks.h"

#define CHECK_GGUF_ROW(name, id, gguf_id, values, bytes, zero, halved, offset, is_signed) \
    _Static_assert((values) % MOE_BLOCK == 0, #name " must hold whole blocks");           \
    _Static_assert((zero) <= 32 || ((zero) == MOE_WIDE_ZERO && (is_signed)),              \
                   #name " has a zero that moe_code_form does not allow");
MOE_GGUF_TYPES(CHECK_GGUF_ROW)

moe_weight_view moe_weight_view_of(const moe_matrix *matrix) {
    moe_weight_view view = {.codes = matrix->plane[MOE_CODES],
                            .scales = matrix->plane[MOE_SCALES],
                            .offsets = matrix->plane[MOE_OFFSETS],
                            .cols = (uint32_t)matrix->cols,
                            .row_bytes = (uint32_t)moe_plane_stride(matrix, MOE_CODES),
                            .encoding = (uint8_t)matrix->encoding};
    if (moe_block_values(matrix->encoding))
        return view;
    view.group = (uint32_t)moe_min(matrix->group, UINT32_MAX);
    view.groups = (uint32_t)moe_ceil_div(matrix->cols, matrix->group);
    view.stored_rows = (uint32_t)matrix->stored_rows;
    view.first_row = (uint32_t)matrix->first_row;
    view.bits = (uint8_t)matrix->bits;
    view.scale_type = (uint8_t)matrix->scale_type;
    view.scale_bytes = (uint8_t)moe_block_bytes(matrix->scale_type);
    return view;
}

moe_quant_block moe_block_of(const moe_weight_view *view, unsigned row, unsigned index) {
    const uint8_t *codes = view->codes + (size_t)row * view->row_bytes;
#define PLANAR_CASE(name, ...) \
    case MOE_##name:           \
        return moe_block_of_##name(view, row, index);
#define GGUF_CASE(name, id, gguf_id, values, bytes, ...)                                     \
    case MOE_##name:                                                                         \
        return moe_block_of_##name(codes + (size_t)index / ((values) / MOE_BLOCK) * (bytes), \
                                   index % ((values) / MOE_BLOCK));
    switch (view->encoding) {
        MOE_PLANAR_TYPES(PLANAR_CASE)
        MOE_GGUF_TYPES(GGUF_CASE)
    }
    return moe_block_with(NAN, NAN);
}

float moe_matrix_factor(const moe_matrix *matrix) {
    float factor = matrix->has_factor ? moe_float_at(MOE_F32, matrix->plane[MOE_OFFSETS], 0) : 1;
    return matrix->has_divisor ? factor / moe_float_at(MOE_F32, matrix->plane[MOE_DIVISOR], 0)
                               : factor;
}

static inline __attribute__((always_inline)) void
dequantize_blocks_plain(const moe_matrix *matrix, size_t row, float *values) {
    moe_weight_view view = moe_weight_view_of(matrix);
    moe_code_form form = moe_code_form_of(matrix);
    for (size_t col = 0; col < matrix->cols; col += MOE_BLOCK) {
        moe_quant_block block = moe_block_of(&view, (unsigned)row, (unsigned)(col / MOE_BLOCK));
        uint8_t codes[MOE_BLOCK];
        float whole[MOE_BLOCK];
        memcpy(codes, block.codes, sizeof codes);
        for (size_t half = 0; half < 2; half++) {
            float scale = block.scale[half], offset = block.offset[half], *to = whole + half * 16;
            if (form.offset)
                for (size_t i = 0; i < 16; i++)
                    to[i] = fmaf(scale, codes[half * 16 + i], offset);
            else
                for (size_t i = 0; i < 16; i++)
                    to[i] = scale * (float)(codes[half * 16 + i] - form.zero);
        }
        memcpy(values + col, whole, moe_min(matrix->cols - col, MOE_BLOCK) * sizeof(float));
    }
}

// Without the instruction each fmaf is a call, and a GPU waits for a prompt's embeddings.
#ifdef __x86_64__
__attribute__((target("avx2,fma"))) static void dequantize_blocks_wide(const moe_matrix *matrix,
                                                                       size_t row, float *values) {
    dequantize_blocks_plain(matrix, row, values);
}
#endif

static void dequantize_blocks(const moe_matrix *matrix, size_t row, float *values) {
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
        dequantize_blocks_wide(matrix, row, values);
        return;
    }
#endif
    dequantize_blocks_plain(matrix, row, values);
}

static void dequantize_floats(const moe_matrix *matrix, size_t row, float *values) {
    size_t skip[MOE_PLANES];
    moe_matrix_slice(matrix, row, 1, skip);
    const uint8_t *numbers = (const uint8_t *)matrix->plane[MOE_CODES] + skip[MOE_CODES];
    if (matrix->encoding != MOE_FP8) {
        for (size_t col = 0; col < matrix->cols; col++)
            values[col] = moe_float_at(matrix->encoding, numbers, col);
        return;
    }
    const uint8_t *scales = (const uint8_t *)matrix->plane[MOE_SCALES] + skip[MOE_SCALES];
    for (size_t col = 0; col < matrix->cols; col++)
        values[col] = moe_float_at(matrix->scale_type, scales, col / matrix->group) *
                      moe_from_e4m3(numbers[col]);
}

void moe_dequantize_row(const moe_matrix *matrix, size_t row, float *values) {
    if (moe_has_integer_codes(matrix->encoding))
        dequantize_blocks(matrix, row, values);
    else
        dequantize_floats(matrix, row, values);
    float factor = moe_matrix_factor(matrix);
    for (size_t col = 0; factor != 1 && col < matrix->cols; col++)
        values[col] *= factor;
}
