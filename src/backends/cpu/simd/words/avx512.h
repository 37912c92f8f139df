// The words of scalar.h, in AVX-512 with VNNI.
#pragma once

enum { MOE_DOT_SIGNS_WIDE = false, MOE_DOT_IN_SHORTS = false };

MOE_INLINE __m512i moe_merge_quad(__m512i all, __mmask16 mask, const uint8_t *from) {
    return _mm512_mask_broadcast_i32x4(all, mask, _mm_loadu_si128((const void *)from));
}

MOE_INLINE __m512i moe_load_quads(const uint8_t *from, size_t step) {
    __m512i all = _mm512_broadcast_i32x4(_mm_loadu_si128((const void *)from));
    all = moe_merge_quad(all, 0x00F0, from + step);
    all = moe_merge_quad(all, 0x0F00, from + 2 * step);
    return moe_merge_quad(all, 0xF000, from + 3 * step);
}

// Within each 16 bytes.
MOE_INLINE void moe_transpose_quads(const __m512i in[4], __m512i out[4]) {
    __m512i low_ab = _mm512_unpacklo_epi32(in[0], in[1]),
            high_ab = _mm512_unpackhi_epi32(in[0], in[1]);
    __m512i low_cd = _mm512_unpacklo_epi32(in[2], in[3]),
            high_cd = _mm512_unpackhi_epi32(in[2], in[3]);
    out[0] = _mm512_unpacklo_epi64(low_ab, low_cd);
    out[1] = _mm512_unpackhi_epi64(low_ab, low_cd);
    out[2] = _mm512_unpacklo_epi64(high_ab, high_cd);
    out[3] = _mm512_unpackhi_epi64(high_ab, high_cd);
}

MOE_INLINE void moe_gather(const uint8_t *from, size_t stride, moe_words out[4]) {
    __m512i rows[4], columns[4];
    MOE_EACH(i, 4)
        rows[i] = moe_load_quads(from + i * stride, 4 * stride);
    moe_transpose_quads(rows, columns);
    MOE_EACH(i, 4)
        out[i] = (moe_words)columns[i];
}

// Fewer and wider loads than two of moe_gather.
MOE_INLINE void moe_gather_8(const uint8_t *from, size_t stride, moe_words out[8]) {
    __m512i fours[2][4];
    MOE_EACH(half, 2) {
        __m512i rows[4];
        MOE_EACH(i, 4) {
            const uint8_t *row = from + (8 * half + i) * stride;
            rows[i] =
                _mm512_inserti64x4(_mm512_castsi256_si512(_mm256_loadu_si256((const void *)row)),
                                   _mm256_loadu_si256((const void *)(row + 4 * stride)), 1);
        }
        moe_transpose_quads(rows, fours[half]);
    }
    MOE_EACH(i, 4) {
        out[i] = (moe_words)_mm512_shuffle_i32x4(fours[0][i], fours[1][i], 0x88);
        out[4 + i] = (moe_words)_mm512_shuffle_i32x4(fours[0][i], fours[1][i], 0xDD);
    }
}

MOE_INLINE moe_words moe_words_at(const void *array, moe_words index) {
    return (moe_words)_mm512_i32gather_epi32((__m512i)index, array, 4);
}

MOE_INLINE moe_words moe_words_load_shorts(const void *from) {
    return (moe_words)_mm512_cvtepu16_epi32(_mm256_loadu_si256(from));
}

MOE_INLINE uint32_t moe_words_largest(moe_words a) {
    return _mm512_reduce_max_epu32((__m512i)a);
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

// Given the intrinsics, GCC copies each sum to another register and back.
MOE_INLINE moe_words moe_dot(moe_words sums, moe_words codes, moe_words activations, bool wide) {
    (void)wide;
    __asm__("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(codes), "v"(activations));
    return sums;
}

MOE_INLINE moe_words moe_dot_each(moe_words sums, moe_words codes, const uint32_t *activations,
                                  bool wide) {
    (void)wide;
    __asm__("vpdpbusd %2%{1to16%}, %1, %0" : "+v"(sums) : "v"(codes), "m"(*activations));
    return sums;
}

MOE_INLINE moe_words moe_dot_shorts(moe_words sums, moe_words a, moe_words b) {
    __asm__("vpdpwssd %2, %1, %0" : "+v"(sums) : "v"(a), "v"(b));
    return sums;
}
