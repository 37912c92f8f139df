// The registers of scalar.h, in AVX2 with FMA and F16C.
#pragma once

#include <immintrin.h>

#ifdef MOE_ISA_AVXVNNI
#define MOE_ISA_NAME(name) name##_avxvnni
#else
#define MOE_ISA_NAME(name) name##_avx2
#endif

typedef __m256 moe_reg;
enum { MOE_REG_LANES = 8, MOE_REGISTERS = 16 };

MOE_INLINE moe_reg moe_reg_splat(float value) {
    return _mm256_set1_ps(value);
}

MOE_INLINE moe_reg moe_reg_load(const void *from) {
    return _mm256_loadu_ps(from);
}

MOE_INLINE void moe_reg_store(void *to, moe_reg a) {
    _mm256_storeu_ps(to, a);
}

MOE_INLINE moe_reg moe_reg_load_f16(const void *from) {
    return _mm256_cvtph_ps(_mm_loadu_si128(from));
}

MOE_INLINE moe_reg moe_reg_load_bf16(const void *from) {
    return _mm256_castsi256_ps(_mm256_slli_epi32(_mm256_cvtepu16_epi32(_mm_loadu_si128(from)), 16));
}

MOE_INLINE void moe_reg_store_f16(void *to, moe_reg a) {
    _mm_storeu_si128(to, _mm256_cvtps_ph(a, _MM_FROUND_TO_NEAREST_INT));
}

MOE_INLINE moe_reg moe_reg_fma(moe_reg a, moe_reg b, moe_reg c) {
    return _mm256_fmadd_ps(a, b, c);
}

MOE_INLINE moe_reg moe_reg_max(moe_reg a, moe_reg b) {
    return _mm256_max_ps(a, b);
}

MOE_INLINE moe_reg moe_reg_min(moe_reg a, moe_reg b) {
    return _mm256_min_ps(a, b);
}

MOE_INLINE moe_reg moe_reg_if_less(moe_reg a, moe_reg b, moe_reg then, moe_reg otherwise) {
    return _mm256_blendv_ps(otherwise, then, _mm256_cmp_ps(a, b, _CMP_LT_OQ));
}

MOE_INLINE moe_reg moe_reg_bits_to_exponent(moe_reg a) {
    return _mm256_castsi256_ps(_mm256_slli_epi32(_mm256_castps_si256(a), 23));
}

MOE_INLINE float moe_reg_sum(moe_reg a) {
    __m128 four = _mm256_castps256_ps128(a) + _mm256_extractf128_ps(a, 1);
    __m128 two = four + _mm_movehl_ps(four, four);
    return two[0] + two[1];
}

MOE_INLINE float moe_reg_largest(moe_reg a) {
    __m128 four = _mm_max_ps(_mm256_castps256_ps128(a), _mm256_extractf128_ps(a, 1));
    __m128 two = _mm_max_ps(four, _mm_movehl_ps(four, four));
    return _mm_max_ss(two, _mm_movehdup_ps(two))[0];
}

MOE_INLINE void moe_reg_transpose(moe_reg square[MOE_REG_LANES]) {
    moe_reg pairs[8], fours[8];
    for (size_t i = 0; i < 8; i += 2) {
        pairs[i] = _mm256_unpacklo_ps(square[i], square[i + 1]);
        pairs[i + 1] = _mm256_unpackhi_ps(square[i], square[i + 1]);
    }
    for (size_t i = 0; i < 4; i++) {
        size_t from = i / 2 * 4 + i % 2;
        fours[2 * i] = _mm256_shuffle_ps(pairs[from], pairs[from + 2], 0x44);
        fours[2 * i + 1] = _mm256_shuffle_ps(pairs[from], pairs[from + 2], 0xEE);
    }
    for (size_t i = 0; i < 4; i++) {
        square[i] = _mm256_permute2f128_ps(fours[i], fours[i + 4], 0x20);
        square[i + 4] = _mm256_permute2f128_ps(fours[i], fours[i + 4], 0x31);
    }
}
