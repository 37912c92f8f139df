// One machine register of floats, for work in which lanes never meet, so that their number cannot
// change a result. + - * and / work on it as on a float. Sums across lanes belong in vec.h.
#pragma once

#include <stddef.h>
#include <string.h>

#define MOE_INLINE static inline __attribute__((always_inline))

#if defined(MOE_ISA_AVX512)
#include "backends/cpu/simd/avx512.h"
#elif defined(MOE_ISA_AVX2)
#include "backends/cpu/simd/avx2.h"
#elif defined(MOE_ISA_NEON)
#include "backends/cpu/simd/neon.h"
#else
#include "backends/cpu/simd/scalar.h"
#endif

// Before a loop of constant length over an array that should live in registers.
#ifndef MOE_UNROLL
#define MOE_UNROLL _Pragma("GCC unroll 16")
#endif

MOE_INLINE moe_reg moe_reg_zero(void) {
    return moe_reg_splat(0);
}

// Both touch at most `count` floats. The lanes beyond load as zero.
MOE_INLINE moe_reg moe_reg_load_part(const void *from, size_t count) {
    if (__builtin_expect(count >= MOE_REG_LANES, 1))
        return moe_reg_load(from);
    float lanes[MOE_REG_LANES] = {0};
    memcpy(lanes, from, count * sizeof(float));
    return moe_reg_load(lanes);
}

MOE_INLINE void moe_reg_store_part(void *to, moe_reg a, size_t count) {
    if (__builtin_expect(count >= MOE_REG_LANES, 1)) {
        moe_reg_store(to, a);
        return;
    }
    float lanes[MOE_REG_LANES];
    moe_reg_store(lanes, a);
    memcpy(to, lanes, count * sizeof(float));
}

MOE_INLINE float moe_reg_first(moe_reg a) {
    float lanes[MOE_REG_LANES];
    moe_reg_store(lanes, a);
    return lanes[0];
}

// NaN stays NaN.
MOE_INLINE moe_reg moe_reg_clamp(moe_reg x, float low, float high) {
    return moe_reg_min(moe_reg_splat(high), moe_reg_max(moe_reg_splat(low), x));
}

// Within an ulp, and exactly 1 at 0. Zero below -87, so never subnormal; infinite above 88.37.
MOE_INLINE moe_reg moe_reg_exp(moe_reg x) {
    // Adding this rounds to an integer, and leaves its biased exponent in the lowest bits.
    const moe_reg rounder = moe_reg_splat(0x1.8p23F + 127);
    moe_reg bounded = moe_reg_clamp(x, -87, 89);
    moe_reg rounded = moe_reg_fma(bounded, moe_reg_splat(0x1.715476p0F), rounder);
    moe_reg twos = rounded - rounder;
    moe_reg r = moe_reg_fma(twos, moe_reg_splat(-0x1.62e430p-1F), bounded);
    r = moe_reg_fma(twos, moe_reg_splat(0x1.05c610p-29F), r);

    moe_reg series = moe_reg_fma(moe_reg_splat(1.0F / 5040), r, moe_reg_splat(1.0F / 720));
    series = moe_reg_fma(series, r, moe_reg_splat(1.0F / 120));
    series = moe_reg_fma(series, r, moe_reg_splat(1.0F / 24));
    series = moe_reg_fma(series, r, moe_reg_splat(1.0F / 6));
    series = moe_reg_fma(series, r, moe_reg_splat(0.5F));
    series = moe_reg_fma(series, r, moe_reg_splat(1));
    series = moe_reg_fma(series, r, moe_reg_splat(1));
    return moe_reg_if_less(x, moe_reg_splat(-87), moe_reg_zero(),
                           series * moe_reg_bits_to_exponent(rounded));
}

MOE_INLINE moe_reg moe_reg_sigmoid(moe_reg x) {
    return moe_reg_splat(1) / (moe_reg_splat(1) + moe_reg_exp(-x));
}

MOE_INLINE moe_reg moe_reg_silu(moe_reg x) {
    return x / (moe_reg_splat(1) + moe_reg_exp(-x));
}

// log(1 + y) is 2 atanh(y / (2 + y)), whose series is short for y up to 1.
MOE_INLINE moe_reg moe_reg_softplus(moe_reg x) {
    moe_reg y = moe_reg_exp(moe_reg_min(x, -x)), z = y / (y + 2.0F), series = moe_reg_zero();
    for (int n = 15; n > 0; n -= 2)
        series = moe_reg_fma(series, z * z, moe_reg_splat(2.0F / (float)n));
    return moe_reg_fma(series, z, moe_reg_max(x, moe_reg_zero()));
}

MOE_INLINE float moe_exp(float x) {
    return moe_reg_first(moe_reg_exp(moe_reg_splat(x)));
}
