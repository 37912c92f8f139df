// Sixteen floats on every instruction set, so that sums across lanes have one order everywhere.
#pragma once

#include "backends/cpu/simd/reg.h"

enum { MOE_LANES = 16, MOE_VEC_REGS = MOE_LANES / MOE_REG_LANES };

typedef struct {
    moe_reg reg[MOE_VEC_REGS];
} moe_vec;

// The body of a function whose result has `value` in register i.
#define MOE_VEC_RETURN(value)                                                     \
    moe_vec result;                                                               \
    MOE_UNROLL for (size_t i = 0; i < MOE_VEC_REGS; i++) result.reg[i] = (value); \
    return result

MOE_INLINE moe_vec moe_vec_splat(float value) {
    MOE_VEC_RETURN(moe_reg_splat(value));
}

MOE_INLINE moe_vec moe_vec_zero(void) {
    MOE_VEC_RETURN(moe_reg_zero());
}

MOE_INLINE moe_vec moe_vec_load(const void *from) {
    MOE_VEC_RETURN(moe_reg_load((const char *)from + i * sizeof(moe_reg)));
}

MOE_INLINE moe_vec moe_vec_add(moe_vec a, moe_vec b) {
    MOE_VEC_RETURN(a.reg[i] + b.reg[i]);
}

MOE_INLINE moe_vec moe_vec_mul(moe_vec a, moe_vec b) {
    MOE_VEC_RETURN(a.reg[i] * b.reg[i]);
}

MOE_INLINE moe_vec moe_vec_fma(moe_vec a, moe_vec b, moe_vec c) {
    MOE_VEC_RETURN(moe_reg_fma(a.reg[i], b.reg[i], c.reg[i]));
}

MOE_INLINE void moe_vec_store(void *to, moe_vec a) {
    MOE_UNROLL
    for (size_t i = 0; i < MOE_VEC_REGS; i++)
        moe_reg_store((char *)to + i * sizeof(moe_reg), a.reg[i]);
}

// Both touch at most `count` floats. The lanes beyond load as zero.
MOE_INLINE moe_vec moe_vec_load_part(const void *from, size_t count) {
    if (__builtin_expect(count >= MOE_LANES, 1))
        return moe_vec_load(from);
    float lanes[MOE_LANES] = {0};
    memcpy(lanes, from, count * sizeof(float));
    return moe_vec_load(lanes);
}

MOE_INLINE void moe_vec_store_part(void *to, moe_vec a, size_t count) {
    if (__builtin_expect(count >= MOE_LANES, 1)) {
        moe_vec_store(to, a);
        return;
    }
    float lanes[MOE_LANES];
    moe_vec_store(lanes, a);
    memcpy(to, lanes, count * sizeof(float));
}

// The steps of moe_vec_sum that add whole registers.
MOE_INLINE moe_reg moe_vec_fold(moe_vec a) {
    MOE_UNROLL
    for (size_t half = MOE_VEC_REGS / 2; half > 0; half /= 2) {
        MOE_UNROLL
        for (size_t i = 0; i < half; i++)
            a.reg[i] += a.reg[i + half];
    }
    return a.reg[0];
}

// The one reduction: lane i takes lane i + 8, then i + 4, i + 2 and i + 1.
MOE_INLINE float moe_vec_sum(moe_vec a) {
    return moe_reg_sum(moe_vec_fold(a));
}

// Lane i gathers the products i, i + 16, ... in turn, and the lanes are then summed.
MOE_INLINE float moe_vec_dot(const float *a, const float *b, size_t count) {
    moe_vec sum = moe_vec_zero();
    for (size_t i = 0; i < count; i += MOE_LANES)
        sum = moe_vec_fma(moe_vec_load_part(a + i, count - i), moe_vec_load_part(b + i, count - i),
                          sum);
    return moe_vec_sum(sum);
}
