// Registers of one word: the definition of what every other instruction set computes.
#pragma once

enum { MOE_DOT_SIGNS_WIDE = false, MOE_DOT_IN_SHORTS = false };

// Lane j of out[i] is word i of the 16 bytes at from + j * stride.
MOE_INLINE void moe_gather(const uint8_t *from, size_t stride, moe_words out[4]) {
    (void)stride;
    memcpy(out, from, 4 * sizeof *out);
}

// Lane j holds word index[j] of an array at any alignment.
MOE_INLINE moe_words moe_words_at(const void *array, moe_words index) {
    moe_words words;
    memcpy(&words, (const uint8_t *)array + (size_t)4 * index[0], sizeof words);
    return words;
}

// One unsigned 16-bit number for each lane.
MOE_INLINE moe_words moe_words_load_shorts(const void *from) {
    uint16_t number;
    memcpy(&number, from, sizeof number);
    return (moe_words){number};
}

MOE_INLINE uint32_t moe_words_largest(moe_words a) {
    return a[0];
}

MOE_INLINE moe_words moe_words_max(moe_words a, moe_words b) {
    return a[0] > b[0] ? a : b;
}

// One signed byte for each lane.
MOE_INLINE moe_shorts moe_shorts_load_bytes(const uint8_t *from) {
    return (moe_shorts){(uint16_t)(int8_t)*from};
}

// Replaces every byte, which is below 16, with its entry in the table.
MOE_INLINE moe_words moe_lookup(const uint8_t table[16], moe_words bytes) {
    uint32_t result = 0;
    for (unsigned shift = 0; shift < 32; shift += 8)
        result |= (uint32_t)table[bytes[0] >> shift & 15] << shift;
    return (moe_words){result};
}

// Fills each lane with one of its own four bytes.
MOE_INLINE moe_words moe_repeat_byte(moe_words words, unsigned byte) {
    return (words >> 8 * byte & 0xFF) * 0x01010101;
}

// Adds to each lane the four products of its unsigned codes and signed activations.
MOE_INLINE moe_words moe_dot(moe_words sums, moe_words codes, moe_words activations, bool wide) {
    (void)wide;
    for (unsigned shift = 0; shift < 32; shift += 8)
        sums[0] += (uint32_t)((uint8_t)(codes[0] >> shift) * (int8_t)(activations[0] >> shift));
    return sums;
}

// Adds to each lane the two products of its signed 16-bit numbers. Its running sums are
// moe_short_sums, and pass through moe_short_sums_result last.
MOE_INLINE moe_words moe_dot_shorts(moe_words sums, moe_words a, moe_words b) {
    for (unsigned shift = 0; shift < 32; shift += 16)
        sums[0] += (uint32_t)((int16_t)(a[0] >> shift) * (int16_t)(b[0] >> shift));
    return sums;
}
