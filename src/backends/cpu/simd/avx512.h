// The registers of scalar.h, in AVX-512.
#pragma once

#include <immintrin.h>

#define MOE_ISA_NAME(name) name##_avx512

typedef __m512 moe_reg;
enum { MOE_REG_LANES = 16, MOE_REGISTERS = 32 };

MOE_INLINE moe_reg moe_reg_splat(float value) {
    return _mm512_set1_ps(value);
}

MOE_INLINE moe_reg moe_reg_load(const void *from) {
    return _mm512_loadu_ps(from);
}

MOE_INLINE void moe_reg_store(void *to, moe_reg a) {
    _mm512_storeu_ps(to, a);
}

MOE_INLINE moe_reg moe_reg_load_f16(const void *from) {
    return _mm512_cvtph_ps(_mm256_loadu_si256(from));
}

MOE_INLINE moe_reg moe_reg_load_bf16(const void *from) {
    __m512i codes = _mm512_cvtepu16_epi32(_mm256_loadu_si256(from));
    return _mm512_castsi512_ps(_mm512_slli_epi32(codes, 16));
}

MOE_INLINE void moe_reg_store_f16(void *to, moe_reg a) {
    _mm256_storeu_si256(to, _mm512_cvtps_ph(a, _MM_FROUND_TO_NEAREST_INT));
}

MOE_INLINE moe_reg moe_reg_fma(moe_reg a, moe_reg b, moe_reg c) {
    return _mm512_fmadd_ps(a, b, c);
}

MOE_INLINE moe_reg moe_reg_max(moe_reg a, moe_reg b) {
    return _mm512_max_ps(a, b);
}

MOE_INLINE moe_reg moe_reg_min(moe_reg a, moe_reg b) {
    return _mm512_min_ps(a, b);
}

MOE_INLINE moe_reg moe_reg_if_less(moe_reg a, moe_reg b, moe_reg then, moe_reg otherwise) {
    return _mm512_mask_blend_ps(_mm512_cmp_ps_mask(a, b, _CMP_LT_OQ), otherwise, then);
}

MOE_INLINE moe_reg moe_reg_bits_to_exponent(moe_reg a) {
    return _mm512_castsi512_ps(_mm512_slli_epi32(_mm512_castps_si512(a), 23));
}

MOE_INLINE float moe_reg_sum(moe_reg a) {
    __m256 eight = _mm512_castps512_ps256(a) + _mm512_extractf32x8_ps(a, 1);
    __m128 four = _mm256_castps256_ps128(eight) + _mm256_extractf128_ps(eight, 1);
    __m128 two = four + _mm_movehl_ps(four, four);
    return two[0] + two[1];
}

MOE_INLINE float moe_reg_largest(moe_reg a) {
    return _mm512_reduce_max_ps(a);
}

// Interleaving the upper half of the registers with the lower, four times over, transposes them.
MOE_INLINE void moe_reg_transpose(moe_reg square[MOE_REG_LANES]) {
    const __m512i low = _mm512_setr_epi32(0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
    const __m512i high = _mm512_add_epi32(low, _mm512_set1_epi32(8));
    for (size_t round = 0; round < 4; round++) {
        moe_reg mixed[16];
        for (size_t i = 0; i < 8; i++) {
            mixed[2 * i] = _mm512_permutex2var_ps(square[i], low, square[i + 8]);
            mixed[2 * i + 1] = _mm512_permutex2var_ps(square[i], high, square[i + 8]);
        }
        for (size_t i = 0; i < 16; i++)
            square[i] = mixed[i];
    }
}
