// The definition of every encoding, one value at a time. The kernels are tested against it.
#include "base/minifloat.h"
#include "quant/matrix.h"

static uint16_t load16(const uint8_t *bytes) {
    return (uint16_t)(bytes[0] | bytes[1] << 8);
}

static float half(const uint8_t *bytes) {
    return moe_from_f16(load16(bytes));
}

static float number(moe_quant_type type, const uint8_t *numbers, size_t index) {
    const uint8_t *at = numbers + index * (type == MOE_F32 ? 4 : type <= MOE_BF16 ? 2 : 1);
    switch (type) {
    case MOE_F32:
        return moe_float_of_bits(load16(at) | (uint32_t)load16(at + 2) << 16);
    case MOE_F16:
        return half(at);
    case MOE_BF16:
        return moe_from_bf16(load16(at));
    case MOE_E4M3:
        return moe_from_e4m3(*at);
    default:
        return moe_from_e8m0(*at);
    }
}

// Code `index` of a little-endian stream of `bits`-wide codes.
static uint8_t stream_code(const uint8_t *codes, size_t bits, size_t index) {
    size_t byte = index * bits / 8, shift = index * bits % 8;
    unsigned window = shift + bits > 8 ? load16(codes + byte) : codes[byte];
    return (uint8_t)(window >> shift & ((1U << bits) - 1));
}

// GGUF fills the lowest `bits` of a run of `span` bytes, then the next `bits` of the same bytes,
// and moves on to the next run when they are full.
static int woven_code(const uint8_t *codes, size_t bits, size_t span, size_t index) {
    size_t layers = 8 / bits, layer = index / span;
    return codes[layer / layers * span + index % span] >> (layer % layers * bits) &
           ((1 << bits) - 1);
}

static float nonlinear4(int code) {
    static const float levels[16] = {-127, -104, -83, -65, -49, -35, -22, -10,
                                     1,    13,   25,  38,  53,  69,  89,  113};
    return levels[code];
}

// The 5-bit codes of Q5_0 and Q5_1: four bytes of top bits, then the nibbles.
static int code5(const uint8_t *codes, size_t i) {
    return stream_code(codes, 1, i) << 4 | woven_code(codes + 4, 4, 16, i);
}

// Q4_K and Q5_K: d, dmin, then eight 6-bit scales and eight 6-bit minimums in 12 bytes.
static float scale_and_shift(const uint8_t *block, size_t i, int code) {
    const uint8_t *packed = block + 4;
    size_t j = i / 32;
    int scale = j < 4 ? packed[j] & 63 : (packed[j + 4] & 15) | packed[j - 4] >> 6 << 4;
    int minimum = j < 4 ? packed[j + 4] & 63 : packed[j + 4] >> 4 | packed[j] >> 6 << 4;
    return fmaf(half(block) * (float)scale, (float)code, -(half(block + 2) * (float)minimum));
}

// scales[16], codes[64], d, dmin
static float q2_k(const uint8_t *block, size_t i) {
    int scale = block[i / 16] & 15, minimum = block[i / 16] >> 4;
    return fmaf(half(block + 80) * (float)scale, (float)woven_code(block + 16, 2, 32, i),
                -(half(block + 82) * (float)minimum));
}

// top bits[32], low bits[64], scales[12], d
static float q3_k(const uint8_t *block, size_t i) {
    int code = woven_code(block, 1, 32, i) << 2 | woven_code(block + 32, 2, 32, i);
    int scale = woven_code(block + 104, 2, 4, i / 16) << 4 | woven_code(block + 96, 4, 8, i / 16);
    return half(block + 108) * (float)(scale - 32) * (float)(code - 4);
}

// low bits[128], top bits[64], scales[16], d
static float q6_k(const uint8_t *block, size_t i) {
    int code = woven_code(block + 128, 2, 32, i) << 4 | woven_code(block, 4, 64, i);
    return half(block + 208) * (float)(int8_t)block[192 + i / 16] * (float)(code - 32);
}

// d, top bits of the scales[2], their low bits[4], codes[128]
static float iq4_xs(const uint8_t *block, size_t i) {
    int scale = stream_code(block + 2, 2, i / 32) << 4 | stream_code(block + 4, 4, i / 32);
    return half(block) * (float)(scale - 32) * nonlinear4(woven_code(block + 8, 4, 16, i));
}

static float block_value(moe_quant_type encoding, const uint8_t *block, size_t i) {
    switch (encoding) {
    case MOE_Q4_0:
        return half(block) * (float)(woven_code(block + 2, 4, 16, i) - 8);
    case MOE_Q4_1:
        return fmaf(half(block), (float)woven_code(block + 4, 4, 16, i), half(block + 2));
    case MOE_Q5_0:
        return half(block) * (float)(code5(block + 2, i) - 16);
    case MOE_Q5_1:
        return fmaf(half(block), (float)code5(block + 4, i), half(block + 2));
    case MOE_Q8_0:
        return half(block) * (float)(int8_t)block[2 + i];
    case MOE_Q2_K:
        return q2_k(block, i);
    case MOE_Q3_K:
        return q3_k(block, i);
    case MOE_Q4_K:
        return scale_and_shift(block, i, woven_code(block + 16, 4, 32, i));
    case MOE_Q5_K:
        return scale_and_shift(
            block, i, woven_code(block + 16, 1, 32, i) << 4 | woven_code(block + 48, 4, 32, i));
    case MOE_Q6_K:
        return q6_k(block, i);
    case MOE_IQ4_NL:
        return half(block) * nonlinear4(woven_code(block + 2, 4, 16, i));
    case MOE_IQ4_XS:
        return iq4_xs(block, i);
    default: // MOE_MXFP4
        return moe_from_e8m0(block[0]) * moe_from_e2m1((uint8_t)woven_code(block + 1, 4, 16, i));
    }
}

static void dequantize_planes(const moe_matrix *matrix, size_t row, const uint8_t *codes,
                              float *values) {
    size_t skip[MOE_PLANES];
    moe_matrix_slice(matrix, row, 1, skip);
    const uint8_t *scales = (const uint8_t *)matrix->plane[MOE_SCALES] + skip[MOE_SCALES];
    const uint8_t *offsets = matrix->plane[MOE_OFFSETS];
    float factor = matrix->has_factor ? number(MOE_F32, offsets, 0) : 1;
    for (size_t col = 0; col < matrix->cols; col++) {
        size_t group = col / matrix->group;
        float scale = number(matrix->scale_type, scales, group);
        uint8_t code = stream_code(codes, matrix->bits, col);
        if (matrix->encoding == MOE_AFFINE)
            values[col] =
                fmaf(scale, code, number(matrix->scale_type, offsets + skip[MOE_OFFSETS], group));
        else if (matrix->encoding == MOE_FP4)
            values[col] = scale * moe_from_e2m1(code) * factor;
        else
            values[col] = scale * moe_from_e4m3(code);
    }
}

void moe_dequantize_row(const moe_matrix *matrix, size_t row, float *values) {
    const uint8_t *codes =
        (const uint8_t *)matrix->plane[MOE_CODES] + row * moe_plane_stride(matrix, MOE_CODES);
    size_t block_values = moe_block_values(matrix->encoding);
    size_t block_bytes = moe_block_bytes(matrix->encoding);
    if (!block_values) {
        dequantize_planes(matrix, row, codes, values);
        return;
    }
    if (block_values == 1) {
        for (size_t col = 0; col < matrix->cols; col++)
            values[col] = number(matrix->encoding, codes, col);
        return;
    }
    for (size_t col = 0; col < matrix->cols; col += block_values, codes += block_bytes)
        for (size_t i = 0; i < block_values; i++)
            values[col + i] = block_value(matrix->encoding, codes, i);
}
