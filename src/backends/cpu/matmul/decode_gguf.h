// Vector decoders of the GGUF types that quant/gguf_blocks.h defines.
#pragma once

#include "backends/cpu/matmul/run.h"

// GGUF puts a block's first half in the low nibbles, and its second in the high ones.
MOE_INLINE void moe_split_nibbles(const moe_words packed[4], moe_weight_blocks *out) {
    MOE_EACH_WORD(i) out->codes[i] = packed[i % 4] >> i / 4 * 4 & MOE_BYTES(15);
}

MOE_INLINE void moe_read_nibbles(moe_run run, size_t offset, moe_weight_blocks *out) {
    moe_words packed[4];
    moe_read_own(run, offset, packed);
    moe_split_nibbles(packed, out);
}

// Q4_0, Q4_1, Q5_0, Q5_1 and IQ4_NL: scale, perhaps an offset, perhaps 32 fifth bits, nibbles.
MOE_INLINE void moe_decode_nibble_block(moe_run run, bool offset, bool fifth,
                                        moe_weight_blocks *out) {
    static const uint8_t sixteen_if_set[16] = {0, 16, 16, 0, 16, 0, 0, 0, 16};
    out->scale[0] = moe_own_f16(run, 0);
    if (offset)
        out->offset[0] = moe_own_f16(run, 2);
    moe_read_nibbles(run, run.eight_blocks / 8 - 16, out);
    if (!fifth)
        return;
    moe_words top[4];
    moe_read_own(run, offset ? 4 : 2, top);
    MOE_EACH_WORD(i) {
        moe_words bits = moe_repeat_byte(top[0] >> i % 2 * 4, i / 2) & 0x08040201;
        out->codes[i] |= moe_lookup(sixteen_if_set, bits);
    }
}

MOE_INLINE void moe_decode_q8_0(moe_run run, moe_weight_blocks *out) {
    out->scale[0] = moe_own_f16(run, 0);
    moe_read_own(run, 2, out->codes);
    moe_read_own(run, 18, out->codes + 4);
    MOE_EACH_WORD(i) out->codes[i] ^= MOE_BYTES(0x80);
}

MOE_INLINE void moe_decode_mxfp4(moe_run run, moe_weight_blocks *out) {
    moe_words head[4];
    moe_read_own(run, 0, head);
    moe_reg scale = moe_reg_of_bits((head[0] & 0xFF) << 23);
    out->scale[0] = moe_reg_max(scale, moe_reg_splat(0x1p-127F)) * moe_reg_splat(0.5F);
    moe_read_nibbles(run, 1, out);
    moe_translate(MOE_E2M1_CODES, out);
}

// Adds, as bit `bit` of each code, one of 32 bytes that hold a bit for each of the 8 blocks.
MOE_INLINE void moe_add_top_bits(moe_run run, size_t offset, unsigned bit, moe_weight_blocks *out) {
    moe_words bits[8];
    moe_read_8(run, offset, 0, 0, 0, bits);
    MOE_EACH_WORD(i) out->codes[i] |= (bits[i] >> moe_places(run) & MOE_BYTES(1)) << bit;
}

// Two bits of each code, where 32 bytes serve 4 blocks.
MOE_INLINE void moe_read_pairs(moe_run run, size_t offset, moe_words out[8]) {
    moe_read_8(run, offset, 0, 0, 32, out);
    MOE_EACH_WORD(i) out[i] = out[i] >> moe_places(run) % 4 * 2 & MOE_BYTES(3);
}

MOE_INLINE void moe_decode_q2_k(moe_run run, moe_weight_blocks *out) {
    moe_words scales = moe_read_byte_pair(run, 0);
    MOE_UNROLL
    for (unsigned part = 0; part < 2; part++, scales >>= 8) {
        out->scale[part] = moe_shared_f16(run, 80) * moe_reg_of_ints(scales & 15);
        out->offset[part] = -(moe_shared_f16(run, 82) * moe_reg_of_ints(scales >> 4 & 15));
    }
    moe_read_pairs(run, 16, out->codes);
}

MOE_INLINE void moe_decode_q3_k(moe_run run, moe_weight_blocks *out) {
    moe_words place = moe_places(run), low[4], high[4];
    moe_read(run, 96, 0, 4, 0, low);
    moe_read(run, 104, 0, 0, 0, high);
    moe_words scales = (low[0] >> (place % 2 * 16 + place / 4 * 4) & 0x0F0F) |
                       (high[0] >> (place % 2 * 16 + place / 2 * 2) & 0x0303) << 4;
    out->scale[0] = moe_shared_f16(run, 108) * moe_reg_of_ints((scales & 63) - 32);
    out->scale[1] = moe_shared_f16(run, 108) * moe_reg_of_ints((scales >> 8) - 32);
    moe_read_pairs(run, 32, out->codes);
    moe_add_top_bits(run, 0, 2, out);
}

// Q4_K and Q5_K. The first four blocks have their 6-bit scale and minimum in a byte each. The
// others have a nibble each, and the top two bits of those same bytes.
MOE_INLINE void moe_decode_q4_k(moe_run run, bool fifth, moe_weight_blocks *out) {
    moe_words place = moe_places(run), head[4], early = moe_words_below(place, 4);
    moe_read(run, 0, 0, 0, 0, head);
    moe_words shift = place % 4 * 8, nibbles = head[3] >> shift;
    moe_words top_shift = shift + place / 4 * 2, own = 48 | (early & 15), rest = ~early & 15;
    moe_words scale = (head[1] >> top_shift & own) | (nibbles & rest);
    moe_words minimum = (head[2] >> top_shift & own) | (nibbles >> 4 & rest);
    out->scale[0] = moe_shared_f16(run, 0) * moe_reg_of_ints(scale);
    out->offset[0] = -(moe_shared_f16(run, 2) * moe_reg_of_ints(minimum));
    moe_read_8(run, fifth ? 48 : 16, 0, 32, 64, out->codes);
    MOE_EACH_WORD(i) out->codes[i] = out->codes[i] >> place % 2 * 4 & MOE_BYTES(15);
    if (fifth)
        moe_add_top_bits(run, 16, 4, out);
}

MOE_INLINE void moe_decode_q6_k(moe_run run, moe_weight_blocks *out) {
    moe_words scales = moe_read_byte_pair(run, 192), high[8];
    MOE_UNROLL
    for (unsigned part = 0; part < 2; part++) {
        moe_words scale = (moe_words)((moe_ints)(scales << (24 - 8 * part)) >> 24);
        out->scale[part] = moe_shared_f16(run, 208) * moe_reg_of_ints(scale);
    }
    moe_read_8(run, 0, 32, 0, 64, out->codes);
    moe_read_pairs(run, 128, high);
    moe_words shift = (moe_places(run) & 2) * 2;
    MOE_EACH_WORD(i) out->codes[i] = (out->codes[i] >> shift & MOE_BYTES(15)) | high[i] << 4;
}

MOE_INLINE void moe_decode_iq4_xs(moe_run run, moe_weight_blocks *out) {
    moe_words place = moe_places(run), head[4], packed[4];
    moe_read(run, 0, 0, 0, 0, head);
    moe_words scale = (head[1] >> place * 4 & 15) | (head[0] >> (12 + place * 2) & 48);
    out->scale[0] = moe_shared_f16(run, 0) * moe_reg_of_ints(scale - 32);
    moe_read(run, 8, 16, 32, 64, packed);
    moe_split_nibbles(packed, out);
    moe_translate(MOE_IQ4_CODES, out);
}

// Q1_0 and Q2_0 have 18 bytes for `blocks` blocks, and begin with d.
MOE_INLINE moe_reg moe_read_shared_d(moe_run run, size_t blocks) {
    moe_words head[4];
    moe_read(run, 0, 0, 2 / blocks * 18, 4 / blocks * 18, head);
    return moe_reg_of_halves(head[0]);
}

MOE_INLINE void moe_decode_q1_0(moe_run run, moe_weight_blocks *out) {
    moe_words signs[4];
    moe_read(run, 2, 4, 8, 18, signs);
    out->scale[0] = moe_read_shared_d(run, 4);
    MOE_EACH_WORD(i) out->codes[i] = (i ? signs[0] >> (i - 1) : signs[0] << 1) & MOE_BYTES(2);
}

MOE_INLINE void moe_decode_q2_0(moe_run run, moe_weight_blocks *out) {
    moe_words packed[4];
    moe_read(run, 2, 8, 18, 36, packed);
    out->scale[0] = moe_read_shared_d(run, 2);
    MOE_EACH_WORD(i) out->codes[i] = packed[i / 4] >> i % 4 * 2 & MOE_BYTES(3);
}

MOE_INLINE void moe_decode_nvfp4(moe_run run, moe_weight_blocks *out) {
    moe_words head[4], packed[4];
    moe_read(run, 0, 0, 36, 72, head);
    MOE_UNROLL
    for (unsigned part = 0; part < 2; part++) {
        moe_words scale = head[0] >> (moe_places(run) % 2 * 16 + part * 8) & 0xFF;
        scale &= (moe_words)(scale != 0x7F) & 0x7F;
        out->scale[part] = moe_reg_of_halves(scale << 7) * moe_reg_splat(128);
    }
    moe_read(run, 4, 16, 36, 72, packed);
    MOE_EACH_WORD(i) out->codes[i] = packed[i / 4 * 2 + i % 2] >> i % 4 / 2 * 4 & MOE_BYTES(15);
    moe_translate(MOE_E2M1_CODES, out);
}
