// The registers of scalar.h, in NEON.
#pragma once

#include <arm_neon.h>

#define MOE_ISA_NAME(name) name##_neon

typedef float32x4_t moe_reg;
enum { MOE_REG_LANES = 4, MOE_REGISTERS = 32 };

MOE_INLINE moe_reg moe_reg_splat(float value) {
    return vdupq_n_f32(value);
}

MOE_INLINE moe_reg moe_reg_load(const void *from) {
    return vreinterpretq_f32_u8(vld1q_u8(from));
}

MOE_INLINE void moe_reg_store(void *to, moe_reg a) {
    vst1q_u8(to, vreinterpretq_u8_f32(a));
}

MOE_INLINE moe_reg moe_reg_load_f16(const void *from) {
    return vcvt_f32_f16(vreinterpret_f16_u8(vld1_u8(from)));
}

MOE_INLINE moe_reg moe_reg_load_bf16(const void *from) {
    return vreinterpretq_f32_u32(vshll_n_u16(vreinterpret_u16_u8(vld1_u8(from)), 16));
}

MOE_INLINE void moe_reg_store_f16(void *to, moe_reg a) {
    vst1_u8(to, vreinterpret_u8_f16(vcvt_f16_f32(a)));
}

MOE_INLINE moe_reg moe_reg_fma(moe_reg a, moe_reg b, moe_reg c) {
    return vfmaq_f32(c, a, b);
}

MOE_INLINE moe_reg moe_reg_if_less(moe_reg a, moe_reg b, moe_reg then, moe_reg otherwise) {
    return vbslq_f32(vcltq_f32(a, b), then, otherwise);
}

// FMAX and FMIN treat NaN and the two zeros in another way.
MOE_INLINE moe_reg moe_reg_max(moe_reg a, moe_reg b) {
    return moe_reg_if_less(b, a, a, b);
}

MOE_INLINE moe_reg moe_reg_min(moe_reg a, moe_reg b) {
    return moe_reg_if_less(a, b, a, b);
}

MOE_INLINE moe_reg moe_reg_bits_to_exponent(moe_reg a) {
    return vreinterpretq_f32_u32(vshlq_n_u32(vreinterpretq_u32_f32(a), 23));
}

MOE_INLINE float moe_reg_sum(moe_reg a) {
    return vaddv_f32(vget_low_f32(a) + vget_high_f32(a));
}

MOE_INLINE float moe_reg_largest(moe_reg a) {
    return vmaxvq_f32(a);
}

MOE_INLINE void moe_reg_transpose(moe_reg square[MOE_REG_LANES]) {
    float32x4x2_t even = vzipq_f32(square[0], square[2]), odd = vzipq_f32(square[1], square[3]);
    for (size_t i = 0; i < 2; i++) {
        square[2 * i] = vzip1q_f32(even.val[i], odd.val[i]);
        square[2 * i + 1] = vzip2q_f32(even.val[i], odd.val[i]);
    }
}
