// Registers of one float: the definition of what every other instruction set computes.
#pragma once

#include "base/minifloat.h"

#define MOE_ISA_NAME(name) name##_scalar
#define MOE_UNROLL

typedef float moe_reg;
enum { MOE_REG_LANES = 1, MOE_REGISTERS = 16 };

MOE_INLINE moe_reg moe_reg_splat(float value) {
    return value;
}

// Loads and stores take any alignment.
MOE_INLINE moe_reg moe_reg_load(const void *from) {
    float value;
    memcpy(&value, from, sizeof value);
    return value;
}

MOE_INLINE void moe_reg_store(void *to, moe_reg a) {
    memcpy(to, &a, sizeof a);
}

MOE_INLINE moe_reg moe_reg_load_f16(const void *from) {
    uint16_t code;
    memcpy(&code, from, sizeof code);
    return moe_from_f16(code);
}

MOE_INLINE moe_reg moe_reg_load_bf16(const void *from) {
    uint16_t code;
    memcpy(&code, from, sizeof code);
    return moe_from_bf16(code);
}

MOE_INLINE void moe_reg_store_f16(void *to, moe_reg a) {
    uint16_t code = moe_to_f16(a);
    memcpy(to, &code, sizeof code);
}

// a * b + c, rounded once.
MOE_INLINE moe_reg moe_reg_fma(moe_reg a, moe_reg b, moe_reg c) {
    return fmaf(a, b, c);
}

// Both give b when either is NaN.
MOE_INLINE moe_reg moe_reg_max(moe_reg a, moe_reg b) {
    return a > b ? a : b;
}

MOE_INLINE moe_reg moe_reg_min(moe_reg a, moe_reg b) {
    return a < b ? a : b;
}

MOE_INLINE moe_reg moe_reg_if_less(moe_reg a, moe_reg b, moe_reg then, moe_reg otherwise) {
    return a < b ? then : otherwise;
}

// The float whose sign and exponent are the nine lowest bits of a.
MOE_INLINE moe_reg moe_reg_bits_to_exponent(moe_reg a) {
    return moe_float_of_bits(moe_bits_of_float(a) << 23);
}

// Adds the upper half of the lanes to the lower, until one is left.
MOE_INLINE float moe_reg_sum(moe_reg a) {
    return a;
}

// No lane may be NaN.
MOE_INLINE float moe_reg_largest(moe_reg a) {
    return a;
}

// Lane j of register i trades places with lane i of register j.
MOE_INLINE void moe_reg_transpose(moe_reg square[MOE_REG_LANES]) {
    (void)square;
}
