// The narrow float formats of weights and caches, converted exactly.
#pragma once

#include <math.h>
#include <stdint.h>
#include <string.h>

// For a function that both the host and a GPU run.
#ifdef __CUDACC__
#define MOE_ANYWHERE static inline __host__ __device__
#else
#define MOE_ANYWHERE static inline
#endif

MOE_ANYWHERE float moe_float_of_bits(uint32_t bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

MOE_ANYWHERE uint32_t moe_bits_of_float(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

MOE_ANYWHERE float moe_from_bf16(uint16_t code) {
    return moe_float_of_bits((uint32_t)code << 16);
}

// Both encoders round to nearest, ties to even.
static inline uint16_t moe_to_bf16(float value) {
    uint32_t bits = moe_bits_of_float(value);
    if (isnan(value))
        return (uint16_t)(bits >> 16 | 0x40);
    return (uint16_t)((bits + 0x7FFF + (bits >> 16 & 1)) >> 16);
}

MOE_ANYWHERE float moe_from_f16(uint16_t code) {
#ifdef __CUDA_ARCH__
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(code));
    return value;
#else
    uint32_t sign = (uint32_t)(code & 0x8000) << 16, magnitude = code & 0x7FFFU;
    if (magnitude >= 0x7C00)
        return moe_float_of_bits(sign | 0x7F800000 | magnitude << 13);
    if (magnitude < 0x400)
        return moe_float_of_bits(sign | moe_bits_of_float((float)magnitude * 0x1p-24F));
    return moe_float_of_bits(sign | ((magnitude << 13) + (112U << 23)));
#endif
}

static inline uint16_t moe_to_f16(float value) {
    uint32_t bits = moe_bits_of_float(value), magnitude = bits & 0x7FFFFFFF;
    uint32_t sign = bits >> 16 & 0x8000;
    if (magnitude >= 0x477FF000) // from 65520 up, and NaN
        return (uint16_t)(sign | (magnitude > 0x7F800000 ? 0x7E00 : 0x7C00));
    if (magnitude < 0x38800000) // subnormal: adding 0.5 rounds to the right unit
        return (uint16_t)(sign | (moe_bits_of_float(fabsf(value) + 0.5F) - 0x3F000000));
    return (uint16_t)(sign | (magnitude - (112U << 23) + 0xFFF + (magnitude >> 13 & 1)) >> 13);
}

MOE_ANYWHERE float moe_from_e4m3(uint8_t code) {
    if ((code & 0x7F) == 0x7F)
        return NAN;
    // The same bits, moved into a half float, are the value over 256.
    return moe_from_f16((uint16_t)((code & 0x80) << 8 | (code & 0x7F) << 7)) * 256.0F;
}

MOE_ANYWHERE float moe_from_e8m0(uint8_t code) {
    return code ? moe_float_of_bits((uint32_t)code << 23) : 0x1p-127F;
}

// Reads the low four bits.
static inline float moe_from_e2m1(uint8_t code) {
    static const float magnitudes[8] = {0, 0.5F, 1, 1.5F, 2, 3, 4, 6};
    return code & 8 ? -magnitudes[code & 7] : magnitudes[code & 7];
}
