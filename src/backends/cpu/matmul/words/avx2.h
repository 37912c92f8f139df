// The words of scalar.h, in AVX2.
#pragma once

enum { MOE_DOT_SIGNS_WIDE = true };

// A blend can use any port, which an insertion cannot.
MOE_INLINE __m256i moe_load_quads(const uint8_t *from, size_t step) {
    __m256i low = _mm256_broadcastsi128_si256(_mm_loadu_si128((const void *)from));
    __m256i high = _mm256_broadcastsi128_si256(_mm_loadu_si128((const void *)(from + step)));
    return MOE_STEP_IS(step, 0) ? low : _mm256_blend_epi32(low, high, 0xF0);
}

MOE_INLINE void moe_gather(const uint8_t *from, moe_steps steps, moe_words out[4]) {
    __m256i a = moe_load_quads(from, steps.four);
    __m256i c = moe_load_quads(from + steps.two, steps.four);
    if (MOE_STEP_IS(steps.four, 0) && MOE_STEP_IS(steps.two, 0) && MOE_STEP_IS(steps.one, 0)) {
        MOE_UNROLL
        for (size_t i = 0; i < 4; i++)
            out[i] = (moe_words)_mm256_broadcastd_epi32(_mm_loadu_si32(from + 4 * i));
        return;
    }
    if (MOE_STEP_IS(steps.one, 0)) {
        out[0] = (moe_words)_mm256_shuffle_ps((__m256)a, (__m256)c, 0x00);
        out[1] = (moe_words)_mm256_shuffle_ps((__m256)a, (__m256)c, 0x55);
        out[2] = (moe_words)_mm256_shuffle_ps((__m256)a, (__m256)c, 0xAA);
        out[3] = (moe_words)_mm256_shuffle_ps((__m256)a, (__m256)c, 0xFF);
        return;
    }
    __m256i b = moe_load_quads(from + steps.one, steps.four);
    __m256i d = moe_load_quads(from + steps.one + steps.two, steps.four);
    if (MOE_STEP_IS(steps.one, 8)) {
        out[0] = (moe_words)_mm256_shuffle_ps((__m256)a, (__m256)c, 0x88);
        out[1] = (moe_words)_mm256_shuffle_ps((__m256)a, (__m256)c, 0xDD);
        out[2] = (moe_words)_mm256_shuffle_ps((__m256)b, (__m256)d, 0x88);
        out[3] = (moe_words)_mm256_shuffle_ps((__m256)b, (__m256)d, 0xDD);
        return;
    }
    __m256i low_ab = _mm256_unpacklo_epi32(a, b), high_ab = _mm256_unpackhi_epi32(a, b);
    __m256i low_cd = _mm256_unpacklo_epi32(c, d), high_cd = _mm256_unpackhi_epi32(c, d);
    out[0] = (moe_words)_mm256_unpacklo_epi64(low_ab, low_cd);
    out[1] = (moe_words)_mm256_unpackhi_epi64(low_ab, low_cd);
    out[2] = (moe_words)_mm256_unpacklo_epi64(high_ab, high_cd);
    out[3] = (moe_words)_mm256_unpackhi_epi64(high_ab, high_cd);
}

// Each load starts so early that the number it is after lands in its place.
MOE_INLINE moe_reg moe_gather_f16(const uint8_t *from, size_t step) {
    __m256i pairs[4];
    MOE_UNROLL
    for (size_t i = 0; i < 4; i++) {
        const uint8_t *first = from + 2 * i * (step - 2);
        pairs[i] =
            step == 18 ? _mm256_loadu_si256((const void *)first) : moe_load_quads(first, step - 2);
    }
    __m256i all = _mm256_blend_epi32(_mm256_blend_epi32(pairs[0], pairs[1], 0x22),
                                     _mm256_blend_epi32(pairs[2], pairs[3], 0x88), 0xCC);
    return _mm256_cvtph_ps(
        _mm_blend_epi16(_mm256_castsi256_si128(all), _mm256_extracti128_si256(all, 1), 0xAA));
}

MOE_INLINE moe_reg moe_gather_eighths_f16(const uint8_t *from, size_t step) {
    (void)step;
    return _mm256_cvtph_ps(_mm_set1_epi16(moe_load_short(from)));
}

MOE_INLINE moe_reg moe_reg_permute(moe_reg a, moe_words index) {
    return _mm256_permutevar8x32_ps(a, (__m256i)index);
}

MOE_INLINE moe_reg moe_pick_bf16(const uint8_t *from, moe_words index) {
    moe_words bytes = index * 0x02020000 + 0x01008080;
    return (moe_reg)_mm256_shuffle_epi8(moe_load_quads(from, 0), (__m256i)bytes);
}

MOE_INLINE moe_words moe_words_at(const void *array, moe_words index) {
    return (moe_words)_mm256_i32gather_epi32(array, (__m256i)index, 4);
}

MOE_INLINE moe_words moe_words_max(moe_words a, moe_words b) {
    return (moe_words)_mm256_max_epu32((__m256i)a, (__m256i)b);
}

MOE_INLINE moe_shorts moe_shorts_load_bytes(const uint8_t *from) {
    return (moe_shorts)_mm_cvtepi8_epi16(_mm_loadu_si64(from));
}

MOE_INLINE moe_words moe_lookup(const uint8_t table[16], moe_words bytes) {
    return (moe_words)_mm256_shuffle_epi8(moe_load_quads(table, 0), (__m256i)bytes);
}

MOE_INLINE moe_words moe_repeat_byte(moe_words words, unsigned byte) {
    moe_words index = (moe_lane_index() % 4 * 4 + byte) * 0x01010101;
    return (moe_words)_mm256_shuffle_epi8((__m256i)words, (__m256i)index);
}

MOE_INLINE moe_words moe_add_pairs(__m256i shorts) {
    return (moe_words)_mm256_madd_epi16(shorts, _mm256_set1_epi16(1));
}

// Narrow codes are summed in 16 bits, which saves a multiplication for each register. Wide ones
// would saturate, so they are made signed and hand their signs to the activations.
MOE_INLINE moe_words moe_dot(moe_words sums, moe_words codes, moe_words activations, bool wide) {
    __m256i w = (__m256i)codes, a = (__m256i)activations;
    if (wide)
        sums += moe_add_pairs(_mm256_maddubs_epi16(_mm256_abs_epi8(w), _mm256_sign_epi8(a, w)));
    else
        sums = (moe_words)_mm256_add_epi16((__m256i)sums, _mm256_maddubs_epi16(w, a));
    // Left alone, GCC regroups the additions into a tree, and runs out of registers.
    __asm__("" : "+x"(sums));
    return sums;
}

MOE_INLINE moe_words moe_dot_negate(moe_words sums, bool wide) {
    return wide ? -sums : (moe_words)_mm256_sub_epi16(_mm256_setzero_si256(), (__m256i)sums);
}

MOE_INLINE moe_words moe_dot_result(moe_words sums, bool wide) {
    return wide ? sums : moe_add_pairs((__m256i)sums);
}
