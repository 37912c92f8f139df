// The words of scalar.h, in NEON with the dot-product extension.
#pragma once

enum { MOE_DOT_SIGNS_WIDE = true, MOE_DOT_IN_SHORTS = false };

MOE_INLINE uint32x4_t moe_load_quad(const uint8_t *from) {
    return vreinterpretq_u32_u8(vld1q_u8(from));
}

MOE_INLINE void moe_gather(const uint8_t *from, size_t stride, moe_words out[4]) {
    uint32x4x2_t ac = vzipq_u32(moe_load_quad(from), moe_load_quad(from + 2 * stride));
    uint32x4x2_t bd = vzipq_u32(moe_load_quad(from + stride), moe_load_quad(from + 3 * stride));
    MOE_UNROLL
    for (size_t i = 0; i < 2; i++) {
        out[2 * i] = (moe_words)vzip1q_u32(ac.val[i], bd.val[i]);
        out[2 * i + 1] = (moe_words)vzip2q_u32(ac.val[i], bd.val[i]);
    }
}

MOE_INLINE moe_words moe_words_at(const void *array, moe_words index) {
    uint32_t words[4];
    MOE_UNROLL
    for (size_t i = 0; i < 4; i++)
        memcpy(&words[i], (const uint8_t *)array + (size_t)4 * index[i], sizeof *words);
    return (moe_words){words[0], words[1], words[2], words[3]};
}

MOE_INLINE moe_words moe_words_load_shorts(const void *from) {
    return (moe_words)vmovl_u16(vreinterpret_u16_u8(vld1_u8(from)));
}

MOE_INLINE uint32_t moe_words_largest(moe_words a) {
    return vmaxvq_u32((uint32x4_t)a);
}

MOE_INLINE moe_words moe_words_max(moe_words a, moe_words b) {
    return (moe_words)vmaxq_u32((uint32x4_t)a, (uint32x4_t)b);
}

MOE_INLINE moe_shorts moe_shorts_load_bytes(const uint8_t *from) {
    int32_t bytes;
    memcpy(&bytes, from, sizeof bytes);
    return (moe_shorts)vget_low_s16(vmovl_s8(vreinterpret_s8_s32(vdup_n_s32(bytes))));
}

MOE_INLINE moe_words moe_lookup(const uint8_t table[16], moe_words bytes) {
    return (moe_words)vqtbl1q_u8(vld1q_u8(table), (uint8x16_t)bytes);
}

MOE_INLINE moe_words moe_repeat_byte(moe_words words, unsigned byte) {
    moe_words index = (moe_lane_index() * 4 + byte) * 0x01010101;
    return (moe_words)vqtbl1q_u8((uint8x16_t)words, (uint8x16_t)index);
}

// Both operands are signed here.
MOE_INLINE moe_words moe_dot(moe_words sums, moe_words codes, moe_words activations, bool wide) {
    (void)wide;
    return (moe_words)vdotq_s32((int32x4_t)sums, (int8x16_t)codes, (int8x16_t)activations);
}

// No instruction adds neighbouring products, so they wait until the end.
typedef struct {
    int32x4_t low, high;
} moe_short_sums;

MOE_INLINE moe_short_sums moe_dot_shorts(moe_short_sums sums, moe_words a, moe_words b) {
    int16x8_t x = (int16x8_t)a, y = (int16x8_t)b;
    return (moe_short_sums){vmlal_s16(sums.low, vget_low_s16(x), vget_low_s16(y)),
                            vmlal_high_s16(sums.high, x, y)};
}

MOE_INLINE moe_words moe_short_sums_result(moe_short_sums sums) {
    return (moe_words)vpaddq_s32(sums.low, sums.high);
}
