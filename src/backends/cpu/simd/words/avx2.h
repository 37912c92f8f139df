// The words of scalar.h, in AVX2.
#pragma once

#ifdef MOE_ISA_AVXVNNI
enum { MOE_DOT_SIGNS_WIDE = false, MOE_DOT_IN_SHORTS = false };
#else
enum { MOE_DOT_SIGNS_WIDE = true, MOE_DOT_IN_SHORTS = true };
#endif

MOE_INLINE __m256i moe_load_quad(const uint8_t *from) {
    return _mm256_broadcastsi128_si256(_mm_loadu_si128((const void *)from));
}

// A blend can use any port, which an insertion cannot.
MOE_INLINE __m256i moe_load_quads(const uint8_t *low, const uint8_t *high) {
    return _mm256_blend_epi32(moe_load_quad(low), moe_load_quad(high), 0xF0);
}

MOE_INLINE void moe_gather(const uint8_t *from, size_t stride, moe_words out[4]) {
    const uint8_t *high = from + 4 * stride;
    __m256i a = moe_load_quads(from, high), b = moe_load_quads(from + stride, high + stride);
    __m256i c = moe_load_quads(from + 2 * stride, high + 2 * stride);
    __m256i d = moe_load_quads(from + 3 * stride, high + 3 * stride);
    __m256i low_ab = _mm256_unpacklo_epi32(a, b), high_ab = _mm256_unpackhi_epi32(a, b);
    __m256i low_cd = _mm256_unpacklo_epi32(c, d), high_cd = _mm256_unpackhi_epi32(c, d);
    out[0] = (moe_words)_mm256_unpacklo_epi64(low_ab, low_cd);
    out[1] = (moe_words)_mm256_unpackhi_epi64(low_ab, low_cd);
    out[2] = (moe_words)_mm256_unpacklo_epi64(high_ab, high_cd);
    out[3] = (moe_words)_mm256_unpackhi_epi64(high_ab, high_cd);
}

MOE_INLINE moe_words moe_words_at(const void *array, moe_words index) {
    return (moe_words)_mm256_i32gather_epi32(array, (__m256i)index, 4);
}

#ifndef MOE_ISA_AVXVNNI
// The processors that lack VNNI gather slowly: a Zen 3 in 11 cycles, where this takes 7.
MOE_INLINE moe_words moe_words_at_stored(const void *array, const moe_words *index) {
    const float *words = array;
    uint32_t at[MOE_REG_LANES];
    MOE_EACH(i, MOE_REG_LANES / 2) { // loads are what it runs out of, so each takes two indices
        uint64_t pair;
        memcpy(&pair, (const char *)index + i * sizeof pair, sizeof pair);
        __asm__("" : "+r"(pair));
        at[2 * (size_t)i] = (uint32_t)pair;
        at[2 * (size_t)i + 1] = (uint32_t)(pair >> 32);
    }
    __m256 found = _mm256_broadcast_ss(words + at[0]);
#define MOE_FILL_LANE(i) \
    found = _mm256_blend_ps(found, _mm256_broadcast_ss(words + at[i]), 1 << (i))
    MOE_FILL_LANE(1), MOE_FILL_LANE(2), MOE_FILL_LANE(3), MOE_FILL_LANE(4);
    MOE_FILL_LANE(5), MOE_FILL_LANE(6), MOE_FILL_LANE(7);
#undef MOE_FILL_LANE
    return (moe_words)found;
}
#endif

MOE_INLINE moe_words moe_words_load_shorts(const void *from) {
    return (moe_words)_mm256_cvtepu16_epi32(_mm_loadu_si128(from));
}

MOE_INLINE uint32_t moe_words_largest(moe_words a) {
    __m128i four =
        _mm_max_epu32(_mm256_castsi256_si128((__m256i)a), _mm256_extracti128_si256((__m256i)a, 1));
    __m128i two = _mm_max_epu32(four, _mm_shuffle_epi32(four, 0x4E));
    return (uint32_t)_mm_cvtsi128_si32(_mm_max_epu32(two, _mm_shuffle_epi32(two, 0xB1)));
}

MOE_INLINE moe_words moe_words_max(moe_words a, moe_words b) {
    return (moe_words)_mm256_max_epu32((__m256i)a, (__m256i)b);
}

MOE_INLINE moe_shorts moe_shorts_load_bytes(const uint8_t *from) {
    return (moe_shorts)_mm_cvtepi8_epi16(_mm_loadu_si64(from));
}

MOE_INLINE moe_words moe_lookup(const uint8_t table[16], moe_words bytes) {
    return (moe_words)_mm256_shuffle_epi8(moe_load_quad(table), (__m256i)bytes);
}

MOE_INLINE moe_words moe_repeat_byte(moe_words words, unsigned byte) {
    moe_words index = (moe_lane_index() % 4 * 4 + byte) * 0x01010101;
    return (moe_words)_mm256_shuffle_epi8((__m256i)words, (__m256i)index);
}

#ifdef MOE_ISA_AVXVNNI
MOE_INLINE moe_words moe_dot_shorts(moe_words sums, moe_words a, moe_words b) {
    __asm__("%{vex%} vpdpwssd %2, %1, %0" : "+x"(sums) : "x"(a), "x"(b));
    return sums;
}

MOE_INLINE moe_words moe_dot(moe_words sums, moe_words codes, moe_words activations, bool wide) {
    (void)wide;
    __asm__("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sums) : "x"(codes), "x"(activations));
    return sums;
}
#else
MOE_INLINE moe_words moe_dot_shorts(moe_words sums, moe_words a, moe_words b) {
    sums += (moe_words)_mm256_madd_epi16((__m256i)a, (__m256i)b);
    __asm__("" : "+x"(sums)); // as in moe_dot
    return sums;
}

// Narrow codes are summed in 16 bits, which saves a multiplication for each register. Wide ones
// would saturate, so they are made signed and hand their signs to the activations.
MOE_INLINE moe_words moe_dot(moe_words sums, moe_words codes, moe_words activations, bool wide) {
    __m256i w = (__m256i)codes, a = (__m256i)activations;
    if (wide)
        sums = moe_dot_shorts(
            sums, (moe_words)_mm256_maddubs_epi16(_mm256_abs_epi8(w), _mm256_sign_epi8(a, w)),
            (moe_words)_mm256_set1_epi16(1));
    else
        sums = (moe_words)_mm256_add_epi16((__m256i)sums, _mm256_maddubs_epi16(w, a));
    // Left alone, GCC regroups the additions into a tree, and runs out of registers.
    __asm__("" : "+x"(sums));
    return sums;
}
#endif
