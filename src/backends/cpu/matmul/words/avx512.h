// The words of scalar.h, in AVX-512 with VNNI.
#pragma once

enum { MOE_DOT_SIGNS_WIDE = false };

MOE_INLINE __m512i moe_merge_quad(__m512i all, __mmask16 mask, const uint8_t *from) {
    return _mm512_mask_broadcast_i32x4(all, mask, _mm_loadu_si128((const void *)from));
}

MOE_INLINE __m512i moe_load_quads(const uint8_t *from, moe_steps steps) {
    __m512i all = _mm512_broadcast_i32x4(_mm_loadu_si128((const void *)from));
    if (MOE_STEP_IS(steps.four, 0))
        return moe_merge_quad(all, 0xFF00, from + steps.eight);
    all = moe_merge_quad(all, 0x00F0, from + steps.four);
    all = moe_merge_quad(all, 0x0F00, from + steps.eight);
    return moe_merge_quad(all, 0xF000, from + steps.four + steps.eight);
}

// Four lanes that lie side by side, or with a half float between them.
MOE_INLINE __m512i moe_load_adjacent(const uint8_t *from, size_t step) {
    if (step == 16)
        return _mm512_loadu_si512(from);
    moe_words quad = moe_lane_index() / 4,
              index = moe_lane_index() % 4 + quad / 2 * 9 + quad % 2 * 16;
    return _mm512_permutex2var_epi32(_mm512_loadu_si512(from), (__m512i)index,
                                     _mm512_loadu_si512(from + step));
}

// Sorts such registers in two rounds.
MOE_INLINE void moe_gather_adjacent(const uint8_t *from, moe_steps steps, moe_words out[4]) {
    moe_words index = moe_lane_index() % 8 * 4 + moe_lane_index() / 8;
    __m512i pairs[2][2];
    MOE_UNROLL
    for (size_t half = 0; half < 2; half++) {
        __m512i a = moe_load_adjacent(from + half * steps.eight, steps.one);
        __m512i b = moe_load_adjacent(from + half * steps.eight + steps.four, steps.one);
        pairs[half][0] = _mm512_permutex2var_epi32(a, (__m512i)index, b);
        pairs[half][1] = _mm512_permutex2var_epi32(a, (__m512i)(index + 2), b);
    }
    MOE_UNROLL
    for (size_t i = 0; i < 2; i++) {
        out[2 * i] = (moe_words)_mm512_shuffle_i32x4(pairs[0][i], pairs[1][i], 0x44);
        out[2 * i + 1] = (moe_words)_mm512_shuffle_i32x4(pairs[0][i], pairs[1][i], 0xEE);
    }
}

MOE_INLINE void moe_gather(const uint8_t *from, moe_steps steps, moe_words out[4]) {
    if ((MOE_STEP_IS(steps.one, 16) || MOE_STEP_IS(steps.one, 18)) && steps.two == 2 * steps.one) {
        moe_gather_adjacent(from, steps, out);
        return;
    }
    if (MOE_STEP_IS(steps.one, 8) && MOE_STEP_IS(steps.eight, 64)) {
        MOE_UNROLL
        for (uint32_t i = 0; i < 4; i++)
            out[i] = (moe_words)_mm512_permutex2var_epi32(
                _mm512_loadu_si512(from + (size_t)i / 2 * 8),
                (__m512i)(moe_lane_index() * 2 + i % 2),
                _mm512_loadu_si512(from + (size_t)i / 2 * 8 + 64));
        return;
    }
    __m512i a = moe_load_quads(from, steps), c = moe_load_quads(from + steps.two, steps);
    if (MOE_STEP_IS(steps.one, 0)) {
        out[0] = (moe_words)_mm512_shuffle_ps((__m512)a, (__m512)c, 0x00);
        out[1] = (moe_words)_mm512_shuffle_ps((__m512)a, (__m512)c, 0x55);
        out[2] = (moe_words)_mm512_shuffle_ps((__m512)a, (__m512)c, 0xAA);
        out[3] = (moe_words)_mm512_shuffle_ps((__m512)a, (__m512)c, 0xFF);
        return;
    }
    __m512i b = moe_load_quads(from + steps.one, steps);
    __m512i d = moe_load_quads(from + steps.one + steps.two, steps);
    __m512i low_ab = _mm512_unpacklo_epi32(a, b), high_ab = _mm512_unpackhi_epi32(a, b);
    __m512i low_cd = _mm512_unpacklo_epi32(c, d), high_cd = _mm512_unpackhi_epi32(c, d);
    out[0] = (moe_words)_mm512_unpacklo_epi64(low_ab, low_cd);
    out[1] = (moe_words)_mm512_unpackhi_epi64(low_ab, low_cd);
    out[2] = (moe_words)_mm512_unpacklo_epi64(high_ab, high_cd);
    out[3] = (moe_words)_mm512_unpackhi_epi64(high_ab, high_cd);
}

MOE_INLINE moe_reg moe_gather_eighths_f16(const uint8_t *from, size_t step) {
    return _mm512_cvtph_ps(_mm256_blend_epi32(_mm256_set1_epi16(moe_load_short(from)),
                                              _mm256_set1_epi16(moe_load_short(from + step)),
                                              0xF0));
}

// Each load holds the numbers of a few lanes, and starts so early that they fall between those of
// the other loads.
MOE_INLINE moe_reg moe_gather_f16(const uint8_t *from, size_t step) {
    size_t each = step == 18 ? 4 : 2, loads = 16 / each, spacing = step / 2;
    uint32_t places = each == 4 ? 0x08040201 : 1U | 1U << spacing;
    __m512i all = _mm512_loadu_si512(from);
    MOE_UNROLL
    for (size_t i = 1; i < loads; i++)
        all = _mm512_mask_blend_epi16(places << i, all,
                                      _mm512_loadu_si512(from + i * (each * step - 2)));
    moe_words lane = moe_lane_index();
    moe_shorts index = __builtin_convertvector(
        lane % (uint32_t)each * (uint32_t)spacing + lane / (uint32_t)each, moe_shorts);
    return _mm512_cvtph_ps(_mm512_castsi512_si256(
        _mm512_permutexvar_epi16(_mm512_castsi256_si512((__m256i)index), all)));
}

MOE_INLINE moe_reg moe_reg_permute(moe_reg a, moe_words index) {
    return _mm512_permutexvar_ps((__m512i)index, a);
}

MOE_INLINE moe_words moe_words_at(const void *array, moe_words index) {
    return (moe_words)_mm512_i32gather_epi32((__m512i)index, array, 4);
}

MOE_INLINE moe_words moe_words_max(moe_words a, moe_words b) {
    return (moe_words)_mm512_max_epu32((__m512i)a, (__m512i)b);
}

MOE_INLINE moe_shorts moe_shorts_load_bytes(const uint8_t *from) {
    return (moe_shorts)_mm256_cvtepi8_epi16(_mm_loadu_si128((const void *)from));
}

MOE_INLINE moe_words moe_lookup(const uint8_t table[16], moe_words bytes) {
    __m512i tables = _mm512_broadcast_i32x4(_mm_loadu_si128((const void *)table));
    return (moe_words)_mm512_shuffle_epi8(tables, (__m512i)bytes);
}

MOE_INLINE moe_words moe_repeat_byte(moe_words words, unsigned byte) {
    moe_words index = (moe_lane_index() % 4 * 4 + byte) * 0x01010101;
    return (moe_words)_mm512_shuffle_epi8((__m512i)words, (__m512i)index);
}

MOE_INLINE moe_words moe_dot(moe_words sums, moe_words codes, moe_words activations, bool wide) {
    (void)wide;
    return (moe_words)_mm512_dpbusd_epi32((__m512i)sums, (__m512i)codes, (__m512i)activations);
}
