#include "support/random_matrix.h"

#include <stdlib.h>

#include "base/minifloat.h"
#include "base/numbers.h"
#include "support/testing.h"

enum { ALIGNMENT = 64 };

#define GGUF_FORM(name, ...) {.encoding = MOE_##name},

// A group or tile of 0 stands for the whole width or height.
static const struct {
    moe_quant_type encoding, scale_type;
    size_t bits, group, tile_rows, tile_phase;
    bool has_factor;
} FORMS[] = {
    {.encoding = MOE_F32},
    {.encoding = MOE_F16},
    {.encoding = MOE_BF16},
    {MOE_AFFINE, MOE_F16, 2, 32, 1, 0, false},
    {MOE_AFFINE, MOE_BF16, 2, 128, 1, 0, false},
    {MOE_AFFINE, MOE_BF16, 3, 64, 1, 0, false},
    {MOE_AFFINE, MOE_F32, 3, 32, 1, 0, false},
    {MOE_AFFINE, MOE_BF16, 4, 64, 1, 0, false},
    {MOE_AFFINE, MOE_F16, 4, 32, 1, 0, false},
    {MOE_AFFINE, MOE_F32, 4, 128, 1, 0, false},
    {MOE_AFFINE, MOE_F16, 5, 64, 1, 0, false},
    {MOE_AFFINE, MOE_F16, 6, 128, 1, 0, false},
    {MOE_AFFINE, MOE_BF16, 6, 32, 1, 0, false},
    {MOE_AFFINE, MOE_BF16, 8, 64, 1, 0, false},
    {MOE_AFFINE, MOE_F32, 8, 32, 1, 0, false},
    {MOE_FP4, MOE_E8M0, 4, 32, 1, 0, false},
    {MOE_FP4, MOE_E4M3, 4, 16, 1, 0, false},
    {MOE_FP4, MOE_E4M3, 4, 16, 1, 0, true},
    {MOE_FP8, MOE_F32, 8, 128, 128, 117, false},
    {MOE_FP8, MOE_E8M0, 8, 32, 1, 0, false},
    {MOE_FP8, MOE_BF16, 8, 24, 5, 3, false},
    {MOE_FP8, MOE_F16, 8, 0, 1, 0, false},
    {MOE_FP8, MOE_F32, 8, 0, 0, 0, false},
    MOE_GGUF_TYPES(GGUF_FORM) //
    {.encoding = MOE_BF16, .has_factor = true},
    {.encoding = MOE_Q4_K, .has_factor = true},
    {.encoding = MOE_Q6_K, .has_factor = true},
    {.encoding = MOE_E4M3, .has_factor = true},
    {.encoding = MOE_NVFP4, .has_factor = true},
    {MOE_INT, MOE_BF16, 4, 32, 1, 0, false},
    {MOE_INT, MOE_F16, 8, 0, 1, 0, false},
    {MOE_INT_ZP, MOE_F16, 4, 64, 1, 0, false},
    {MOE_I8, MOE_F32, 8, 0, 1, 0, false},
    {MOE_GPTQ, MOE_F16, 4, 128, 1, 0, false},
    {MOE_GPTQ_V2, MOE_F16, 8, 32, 1, 0, false},
    {MOE_AWQ, MOE_F16, 4, 64, 1, 0, false},
    // Widths and groups that have no vector decoder.
    {MOE_AFFINE, MOE_F16, 7, 32, 1, 0, false},
    {MOE_FP4, MOE_BF16, 4, 64, 1, 0, false},
    {MOE_FP4, MOE_F16, 4, 128, 1, 0, false}, // with a divisor
    {MOE_INT_ZP, MOE_BF16, 3, 16, 1, 0, false},
    {MOE_GPTQ, MOE_F16, 3, 32, 1, 0, false},
};

// Where a GGUF block keeps its scales, and the largest number that each multiplies.
static const struct {
    size_t offset;
    float largest[2];
} BLOCK_SCALES[MOE_QUANT_TYPES] = {
    [MOE_Q4_0] = {0, {8}},      [MOE_Q4_1] = {0, {15, 2}},   [MOE_Q5_0] = {0, {16}},
    [MOE_Q5_1] = {0, {31, 2}},  [MOE_Q8_0] = {0, {128}},     [MOE_Q2_K] = {80, {45, 15}},
    [MOE_Q3_K] = {108, {128}},  [MOE_Q4_K] = {0, {945, 63}}, [MOE_Q5_K] = {0, {1953, 63}},
    [MOE_Q6_K] = {208, {4096}}, [MOE_IQ4_NL] = {0, {127}},   [MOE_IQ4_XS] = {0, {4064}},
    [MOE_MXFP4] = {0, {6}},     [MOE_TQ1_0] = {52, {1}},     [MOE_TQ2_0] = {64, {2}},
    [MOE_IQ1_S] = {0, {17}},    [MOE_IQ1_M] = {48, {17}},    [MOE_IQ2_XXS] = {0, {167}},
    [MOE_IQ2_XS] = {0, {167}},  [MOE_IQ2_S] = {0, {167}},    [MOE_IQ3_XXS] = {0, {481}},
    [MOE_IQ3_S] = {0, {465}},   [MOE_Q1_0] = {0, {1}},       [MOE_Q2_0] = {0, {2}},
    [MOE_NVFP4] = {0, {6}},
};

static const float LARGEST_WEIGHT = 0.25F;

size_t matrix_forms(void) {
    return MOE_COUNT(FORMS);
}

moe_matrix matrix_form(size_t form, size_t rows, size_t cols) {
    moe_matrix matrix = {.encoding = FORMS[form].encoding,
                         .rows = rows,
                         .bits = FORMS[form].bits,
                         .group = FORMS[form].group,
                         .scale_type = FORMS[form].scale_type,
                         .tile_rows = FORMS[form].tile_rows,
                         .tile_phase = FORMS[form].tile_phase,
                         .has_factor = FORMS[form].has_factor};
    size_t unit = moe_block_values(matrix.encoding);
    if (matrix.encoding == MOE_FP8) {
        unit = 1;
        matrix.tile_rows = matrix.tile_rows ? matrix.tile_rows : rows;
    } else if (!unit) { // only FP4's rows may end within a block
        unit = matrix.encoding == MOE_FP4 ? matrix.group : moe_max(matrix.group, 32);
    }
    matrix.cols = moe_round_up(cols, unit);
    if (matrix.bits && !matrix.group)
        matrix.group = matrix.cols;
    matrix.has_divisor = matrix.encoding == MOE_FP4 && matrix.group == 128;
    // As a slice of a taller matrix, in some forms one that starts within a word.
    if (moe_has_zero_points(matrix.encoding)) {
        matrix.first_row = matrix.bits == 3 ? 5 : 16;
        matrix.stored_rows = moe_round_up(matrix.first_row + rows, 32);
    }
    return matrix;
}

// Stores a number near `value`. As E4M3 or E8M0, only its magnitude.
static void put_number(uint8_t *to, moe_quant_type type, float value) {
    uint32_t bits = moe_bits_of_float(value);
    if (type == MOE_F16)
        bits = moe_to_f16(value);
    else if (type == MOE_BF16)
        bits = moe_to_bf16(value);
    else if (type == MOE_E4M3)
        bits = moe_to_f16(fabsf(value) / 256) >> 7;
    else if (type == MOE_E8M0)
        bits >>= 23;
    memcpy(to, &bits, moe_block_bytes(type));
}

// Of either sign, for codes of up to `largest`.
static float random_scale(float largest, uint64_t *seed) {
    float value = random_float(seed);
    return (copysignf(0.25F, value) + 0.75F * value) * LARGEST_WEIGHT / largest;
}

static void fill_scales(uint8_t *scales, size_t bytes, moe_quant_type type, float largest,
                        uint64_t *seed) {
    for (size_t at = 0; at < bytes; at += moe_block_bytes(type))
        put_number(scales + at, type, random_scale(largest, seed));
}

void put_block_scales(uint8_t *block, moe_quant_type encoding, const float scales[2]) {
    if (!BLOCK_SCALES[encoding].largest[0])
        abort(); // the type needs an entry there
    uint8_t *to = block + BLOCK_SCALES[encoding].offset;
    if (encoding == MOE_NVFP4)
        for (size_t i = 0; i < 4; i++)
            put_number(to + i, MOE_E4M3, scales[0] * (1 - (float)i / 6));
    else if (encoding == MOE_IQ1_M)
        for (size_t i = 0; i < 4; i++)
            to[2 * i + 1] = (uint8_t)((to[2 * i + 1] & 15) | moe_to_f16(scales[0]) >> 4 * i << 4);
    else
        for (size_t i = 0; i < 2 && BLOCK_SCALES[encoding].largest[i] > 0; i++)
            put_number(to + 2 * i, encoding == MOE_MXFP4 ? MOE_E8M0 : MOE_F16, scales[i]);
}

static void mend_block(uint8_t *block, moe_quant_type encoding, uint64_t *seed) {
    if (moe_block_values(encoding) == 1)
        put_number(block, encoding, random_float(seed) * LARGEST_WEIGHT);
    if (encoding == MOE_FP8 && isnan(moe_from_e4m3(*block)))
        *block ^= 1;
    if (moe_block_values(encoding) <= 1)
        return;
    float scales[2] = {0};
    for (size_t i = 0; i < 2 && BLOCK_SCALES[encoding].largest[i] > 0; i++)
        scales[i] = random_scale(BLOCK_SCALES[encoding].largest[i], seed);
    put_block_scales(block, encoding, scales);
}

static void fill_plane(const moe_matrix *matrix, moe_plane plane, uint8_t *bytes, size_t count,
                       uint64_t *seed) {
    if (plane == MOE_CODES || (plane == MOE_OFFSETS && moe_has_zero_points(matrix->encoding))) {
        for (size_t i = 0; i < count; i += sizeof(uint64_t)) {
            uint64_t bits = random_bits(seed);
            memcpy(bytes + i, &bits, moe_min(sizeof bits, count - i));
        }
        for (size_t i = 0; i < count; i += moe_max(moe_block_bytes(matrix->encoding), 1))
            mend_block(bytes + i, matrix->encoding, seed);
    } else if (plane == MOE_DIVISOR) {
        put_number(bytes, MOE_F32, 1.3F + 0.2F * random_float(seed));
    } else if (plane == MOE_OFFSETS) {
        if (matrix->has_factor)
            put_number(bytes, MOE_F32,
                       (matrix->encoding == MOE_FP4 ? 0.011F : 0.7F) + 0.002F * random_float(seed));
        else
            fill_scales(bytes, count, matrix->scale_type, 2, seed);
    } else if (matrix->encoding != MOE_FP4 && matrix->encoding != MOE_FP8) {
        fill_scales(bytes, count, matrix->scale_type, (float)(1U << matrix->bits), seed);
    } else {
        float largest = matrix->encoding == MOE_FP4 ? 6 : 448;
        fill_scales(bytes, count, matrix->scale_type, matrix->has_factor ? largest / 100 : largest,
                    seed);
    }
}

moe_matrix random_matrix(moe_matrix shape, size_t misalignment, uint64_t *seed) {
    for (moe_plane plane = 0; plane < MOE_PLANES; plane++) {
        size_t bytes = moe_plane_bytes(&shape, plane);
        void *block = NULL;
        shape.plane[plane] = NULL;
        if (!bytes)
            continue;
        if (posix_memalign(&block, ALIGNMENT, misalignment + bytes))
            abort();
        fill_plane(&shape, plane, (uint8_t *)block + misalignment, bytes, seed);
        shape.plane[plane] = (uint8_t *)block + misalignment;
    }
    return shape;
}

void free_matrix(moe_matrix *matrix) {
    for (moe_plane plane = 0; plane < MOE_PLANES; plane++) {
        uint8_t *start = (uint8_t *)matrix->plane[plane];
        if (start)
            free(start - (uintptr_t)start % ALIGNMENT);
        matrix->plane[plane] = NULL;
    }
}
