// KV cache quantization to FP8 and FP4. The rounding is part of the model, so every back end
// compiles this one definition of it.
//
// A row is its codes, and then one byte of scale for each group. Byte i of FP4 codes holds number
// i in its low half and number i + width / 2 in its high half, which unpacks without shuffles.
#pragma once

#include <math.h>
#include <string.h>

#include "ops/attention.h"

MOE_ANYWHERE size_t moe_kv_quant_group(moe_kv_quant kv_quant) {
    return kv_quant == MOE_KV_F32 ? 1 : kv_quant == MOE_KV_FP4_FINE ? 16 : 32;
}

MOE_ANYWHERE size_t moe_kv_quant_code_bytes(moe_kv_quant kv_quant, size_t width) {
    return kv_quant == MOE_KV_F32 ? 4 * width : kv_quant == MOE_KV_FP8 ? width : width / 2;
}

MOE_ANYWHERE size_t moe_kv_quant_bytes(moe_kv_quant kv_quant, size_t width) {
    return moe_kv_quant_code_bytes(kv_quant, width) +
           (kv_quant == MOE_KV_F32 ? 0 : width / moe_kv_quant_group(kv_quant));
}

// The nearest code of a small float, with ties to the even one, and at most `largest`.
MOE_ANYWHERE uint32_t moe_nearest_code(float magnitude, unsigned fraction_bits, unsigned bias,
                                       uint32_t largest) {
    uint32_t word = moe_bits_of_float(magnitude), dropped = 23 - fraction_bits;
    if (word < (128 - bias) << 23) {
        // Subnormal: adding a number whose last place is one step rounds to whole steps.
        uint32_t rounder = (128 - bias + dropped) << 23;
        return moe_bits_of_float(magnitude + moe_float_of_bits(rounder)) - rounder;
    }
    word += (1U << (dropped - 1)) - 1 + (word >> dropped & 1);
    uint32_t code = (word >> dropped) - ((127 - bias) << fraction_bits);
    return code < largest ? code : largest;
}

// A code without its sign. Its bits, moved into a float, are its value but for the bias.
MOE_ANYWHERE float moe_code_magnitude(uint32_t code, unsigned fraction_bits, unsigned bias) {
    return moe_float_of_bits(code << (23 - fraction_bits)) * moe_float_of_bits((254 - bias) << 23);
}

enum { MOE_SCALE_NOT_FINITE = 0xFF };

// `top` is the largest magnitude of a group, as a word: that way a NaN wins.
MOE_ANYWHERE uint8_t moe_scale_code(moe_kv_quant kv_quant, uint32_t top) {
    if (top >= 0x7F800000)
        return MOE_SCALE_NOT_FINITE;
    float largest = moe_float_of_bits(top);
    if (kv_quant == MOE_KV_FP4_FINE)
        return (uint8_t)moe_nearest_code(fmaxf(largest, 6 * 0x1p-9F) / 6, 3, 7, 0x7E);
    float least_scale =
        kv_quant == MOE_KV_FP8 ? fmaxf(largest, 1e-4F) / 448 : fmaxf(largest, 6 * 0x1p-126F) / 6;
    return (uint8_t)((moe_bits_of_float(least_scale) + 0x7FFFFF) >> 23);
}

MOE_ANYWHERE float moe_scale_value(moe_kv_quant kv_quant, uint8_t code) {
    if (code == MOE_SCALE_NOT_FINITE)
        return NAN;
    return kv_quant == MOE_KV_FP4_FINE ? moe_code_magnitude(code, 3, 7)
                                       : moe_float_of_bits((uint32_t)code << 23);
}

MOE_ANYWHERE uint8_t moe_kv_quant_code(moe_kv_quant kv_quant, float value, uint8_t scale_code) {
    if (scale_code == MOE_SCALE_NOT_FINITE)
        return 0;
    float magnitude = fabsf(value) / moe_scale_value(kv_quant, scale_code);
    uint32_t sign = moe_bits_of_float(value) >> 31;
    return (uint8_t)(kv_quant == MOE_KV_FP8 ? sign << 7 | moe_nearest_code(magnitude, 3, 7, 0x7E)
                                            : sign << 3 | moe_nearest_code(magnitude, 1, 1, 7));
}

// A row is quantized in two passes: the scale of every group, then every byte of codes.
MOE_ANYWHERE void moe_kv_quantize_scale(uint8_t *row, const float *values, moe_kv_quant kv_quant,
                                        size_t width, size_t group) {
    size_t size = moe_kv_quant_group(kv_quant);
    uint32_t top = 0;
    for (size_t i = group * size; i < (group + 1) * size; i++) {
        uint32_t magnitude = moe_bits_of_float(values[i]) & 0x7FFFFFFF;
        top = magnitude > top ? magnitude : top;
    }
    row[moe_kv_quant_code_bytes(kv_quant, width) + group] = moe_scale_code(kv_quant, top);
}

MOE_ANYWHERE void moe_kv_quantize_byte(uint8_t *row, const float *values, moe_kv_quant kv_quant,
                                       size_t width, size_t byte) {
    size_t bytes = moe_kv_quant_code_bytes(kv_quant, width), size = moe_kv_quant_group(kv_quant);
    unsigned codes = 0;
    for (size_t i = byte, shift = 0; i < width; i += bytes, shift += 4)
        codes |= (unsigned)moe_kv_quant_code(kv_quant, values[i], row[bytes + i / size]) << shift;
    row[byte] = (uint8_t)codes;
}

MOE_ANYWHERE size_t moe_compressed_kv_page_bytes(moe_compressed_kv compressed) {
    return (MOE_PAGE_POSITIONS + compressed.ratio - 1) / compressed.ratio *
           moe_kv_quant_bytes(compressed.kv_quant, compressed.width);
}

MOE_ANYWHERE uint8_t *moe_compressed_kv_row(const moe_span *span, moe_compressed_kv compressed,
                                            size_t index) {
    size_t last = (index + 1) * compressed.ratio - 1;
    return (uint8_t *)span->pages[last / MOE_PAGE_POSITIONS] + compressed.offset +
           last % MOE_PAGE_POSITIONS / compressed.ratio *
               moe_kv_quant_bytes(compressed.kv_quant, compressed.width);
}
