// The two passes of a softmax, over a whole number of vectors.
#pragma once

#include "backends/cpu/simd/vec.h"

// The largest of `floor` and the values that are not NaN.
MOE_INLINE float moe_vec_largest(const float *values, size_t count, float floor) {
    moe_reg largest = moe_reg_splat(floor);
    for (size_t i = 0; i < count; i += MOE_REG_LANES)
        largest = moe_reg_max(moe_reg_load(values + i), largest);
    return moe_reg_largest(largest);
}

// Replaces each value with exp(value - shift), and returns their sum.
MOE_INLINE float moe_vec_exp_sum(float *values, size_t count, float shift) {
    moe_vec sum = moe_vec_zero();
    for (size_t at = 0; at < count; at += MOE_LANES) {
        moe_vec powers = moe_vec_load(values + at);
        MOE_UNROLL
        for (size_t i = 0; i < MOE_VEC_REGS; i++)
            powers.reg[i] = moe_reg_exp(powers.reg[i] - shift);
        moe_vec_store(values + at, powers);
        sum = moe_vec_add(sum, powers);
    }
    return moe_vec_sum(sum);
}
