// Scalar decoders of GGUF's block types, as ggml defines them. Each is given a stored block, and
// returns weights 32 * part to 32 * part + 31 of it. `d` is a half-float scale.
#pragma once

#include "quant/block.h"

// Offsets within a row are small, and a GPU is quicker with 32 bits.
// NOLINTBEGIN(bugprone-implicit-widening-of-multiplication-result)

// Adds `bits` bits, from bit `shift` of each of 32 bytes, to the codes at bit `place`.
MOE_DECODER void moe_add_bit_plane(moe_quant_block *block, const uint8_t *from, unsigned bits,
                                   unsigned shift, unsigned place) {
    MOE_DECODER_FOR(i, MOE_BLOCK_WORDS)
        block->codes[i] |= (moe_u32_at(from + 4 * i) >> shift & MOE_BYTES((1 << bits) - 1))
                           << place;
}

// The low nibbles of 16 bytes, then the high ones.
MOE_DECODER moe_quant_block moe_nibble_block(const uint8_t *from, float scale, float offset) {
    moe_quant_block block = moe_block_with(scale, offset);
    MOE_DECODER_FOR(i, MOE_BLOCK_WORDS)
        block.codes[i] = moe_u32_at(from + i % 4 * 4) >> i / 4 * 4 & MOE_BYTES(15);
    return block;
}

MOE_DECODER moe_quant_block moe_with_fifth_bits(moe_quant_block block, const uint8_t *from) {
    MOE_DECODER_FOR(i, MOE_BLOCK_WORDS)
        block.codes[i] |= moe_spread_codes(moe_u32_at(from) >> 4 * i, 1) << 4;
    return block;
}

MOE_DECODER moe_quant_block moe_with_levels(moe_quant_block block, const uint8_t levels[16]) {
    MOE_DECODER_FOR(i, MOE_BLOCK_WORDS)
        block.codes[i] = moe_look_up_bytes(levels, block.codes[i]);
    return block;
}

// d, nibbles[16]
MOE_DECODER moe_quant_block moe_block_of_Q4_0(const uint8_t *stored, unsigned part) {
    (void)part;
    return moe_nibble_block(stored + 2, moe_f16_at(stored), 0);
}

// d, offset, nibbles[16]
MOE_DECODER moe_quant_block moe_block_of_Q4_1(const uint8_t *stored, unsigned part) {
    (void)part;
    return moe_nibble_block(stored + 4, moe_f16_at(stored), moe_f16_at(stored + 2));
}

// d, fifth bits[4], nibbles[16]
MOE_DECODER moe_quant_block moe_block_of_Q5_0(const uint8_t *stored, unsigned part) {
    (void)part;
    return moe_with_fifth_bits(moe_nibble_block(stored + 6, moe_f16_at(stored), 0), stored + 2);
}

// d, offset, fifth bits[4], nibbles[16]
MOE_DECODER moe_quant_block moe_block_of_Q5_1(const uint8_t *stored, unsigned part) {
    (void)part;
    return moe_with_fifth_bits(
        moe_nibble_block(stored + 8, moe_f16_at(stored), moe_f16_at(stored + 2)), stored + 4);
}

// d, signed bytes[32]
MOE_DECODER moe_quant_block moe_block_of_Q8_0(const uint8_t *stored, unsigned part) {
    (void)part;
    moe_quant_block block = moe_block_with(moe_f16_at(stored), 0);
    MOE_DECODER_FOR(i, MOE_BLOCK_WORDS)
        block.codes[i] = moe_u32_at(stored + 2 + 4 * i) ^ MOE_BYTES(0x80);
    return block;
}

// scales and minimums[16], codes[64], d, the minimums' d
MOE_DECODER moe_quant_block moe_block_of_Q2_K(const uint8_t *stored, unsigned part) {
    moe_quant_block block = moe_block_with(0, 0);
    moe_add_bit_plane(&block, stored + 16 + part / 4 * 32, 2, part % 4 * 2, 0);
    MOE_DECODER_FOR(half, 2) {
        unsigned both = stored[2 * part + half];
        block.scale[half] = moe_f16_at(stored + 80) * (float)(both & 15);
        block.offset[half] = -(moe_f16_at(stored + 82) * (float)(both >> 4));
    }
    return block;
}

// top bits[32], low bits[64], the scales' low bits[8] and top bits[4], d
MOE_DECODER moe_quant_block moe_block_of_Q3_K(const uint8_t *stored, unsigned part) {
    moe_quant_block block = moe_block_with(0, 0);
    moe_add_bit_plane(&block, stored + 32 + part / 4 * 32, 2, part % 4 * 2, 0);
    moe_add_bit_plane(&block, stored, 1, part, 2);
    MOE_DECODER_FOR(half, 2) {
        unsigned j = 2 * part + half;
        int low = stored[96 + j % 8] >> j / 8 * 4 & 15, top = stored[104 + j % 4] >> j / 4 * 2 & 3;
        block.scale[half] = moe_f16_at(stored + 108) * (float)((top << 4 | low) - 32);
    }
    return block;
}

// Q4_K and Q5_K begin with d, the minimums' d, and eight 6-bit scales and minimums in 12 bytes.
MOE_DECODER moe_quant_block moe_k_block(const uint8_t *stored, unsigned part,
                                        const uint8_t *nibbles) {
    const uint8_t *six = stored + 4 + part % 4;
    int scale = part < 4 ? six[0] & 63 : (six[8] & 15) | six[0] >> 6 << 4;
    int minimum = part < 4 ? six[4] & 63 : six[8] >> 4 | six[4] >> 6 << 4;
    moe_quant_block block = moe_block_with(moe_f16_at(stored) * (float)scale,
                                           -(moe_f16_at(stored + 2) * (float)minimum));
    moe_add_bit_plane(&block, nibbles + part / 2 * 32, 4, part % 2 * 4, 0);
    return block;
}

// scales[16], nibbles[128]
MOE_DECODER moe_quant_block moe_block_of_Q4_K(const uint8_t *stored, unsigned part) {
    return moe_k_block(stored, part, stored + 16);
}

// scales[16], fifth bits[32], nibbles[128]
MOE_DECODER moe_quant_block moe_block_of_Q5_K(const uint8_t *stored, unsigned part) {
    moe_quant_block block = moe_k_block(stored, part, stored + 48);
    moe_add_bit_plane(&block, stored + 16, 1, part, 4);
    return block;
}

// low bits[128], top bits[64], signed scales[16], d
MOE_DECODER moe_quant_block moe_block_of_Q6_K(const uint8_t *stored, unsigned part) {
    moe_quant_block block = moe_block_with(0, 0);
    moe_add_bit_plane(&block, stored + part / 4 * 64 + part % 2 * 32, 4, part % 4 / 2 * 4, 0);
    moe_add_bit_plane(&block, stored + 128 + part / 4 * 32, 2, part % 4 * 2, 4);
    MOE_DECODER_FOR(half, 2)
        block.scale[half] = moe_f16_at(stored + 208) * (float)(int8_t)stored[192 + 2 * part + half];
    return block;
}

// As Q4_0, through a table of levels.
MOE_DECODER moe_quant_block moe_block_of_IQ4_NL(const uint8_t *stored, unsigned part) {
    return moe_with_levels(moe_block_of_Q4_0(stored, part), MOE_IQ4_CODES);
}

// d, the scales' top bits[2] and low bits[4], nibbles[128]
MOE_DECODER moe_quant_block moe_block_of_IQ4_XS(const uint8_t *stored, unsigned part) {
    uint32_t top = moe_u16_at(stored + 2) >> 2 * part & 3;
    int scale = (int)(top << 4 | (moe_u32_at(stored + 4) >> 4 * part & 15)) - 32;
    return moe_with_levels(
        moe_nibble_block(stored + 8 + 16 * part, moe_f16_at(stored) * (float)scale, 0),
        MOE_IQ4_CODES);
}

// E8M0, nibbles[16] of E2M1. The size is odd, so it is read by the byte.
MOE_DECODER moe_quant_block moe_block_of_MXFP4(const uint8_t *stored, unsigned part) {
    (void)part;
    moe_quant_block block = moe_block_with(moe_from_e8m0(stored[0]) * 0.5F, 0);
    MOE_DECODER_FOR(i, MOE_BLOCK)
        block.codes[i / 4] |= (uint32_t)(stored[1 + i % 16] >> i / 16 * 4 & 15) << i % 4 * 8;
    return moe_with_levels(block, MOE_E2M1_CODES);
}

// Each byte is a fraction of 256, whose digits in base 3 are codes. `power` of 3 picks the digit.
MOE_DECODER uint32_t moe_ternary_digits(uint32_t bytes, uint32_t power) {
    uint32_t even = (bytes & 0x00FF00FF) * power, odd = (bytes >> 8 & 0x00FF00FF) * power;
    return ((even & 0x00FF00FF) * 3 >> 8 & 0x00030003) | ((odd & 0x00FF00FF) * 3 & 0x03000300);
}

// 32 bytes of five digits, 16 more of five, 4 of four, d. Each run is read digit by digit.
MOE_DECODER moe_quant_block moe_block_of_TQ1_0(const uint8_t *stored, unsigned part) {
    moe_quant_block block = moe_block_with(moe_f16_at(stored + 52), 0);
    MOE_DECODER_FOR(i, MOE_BLOCK_WORDS) {
        unsigned word = part * MOE_BLOCK_WORDS + i;
        unsigned at = word < 40 ? i : word < 60 ? 8 + i % 4 : 12;
        unsigned digit = word < 40 ? part : word < 60 ? (word - 40) / 4 : word - 60;
        uint32_t power = digit == 4 ? 81 : 0x1B090301U >> 8 * digit & 0xFF;
        block.codes[i] = moe_ternary_digits(moe_u32_at(stored + 4 * at), power);
    }
    return block;
}

// codes[64], d
MOE_DECODER moe_quant_block moe_block_of_TQ2_0(const uint8_t *stored, unsigned part) {
    moe_quant_block block = moe_block_with(moe_f16_at(stored + 64), 0);
    moe_add_bit_plane(&block, stored + part / 4 * 32, 2, part % 4 * 2, 0);
    return block;
}

// d, signs[16]: a set bit is positive
MOE_DECODER moe_quant_block moe_block_of_Q1_0(const uint8_t *stored, unsigned part) {
    moe_quant_block block = moe_block_with(moe_f16_at(stored), 0);
    MOE_DECODER_FOR(i, MOE_BLOCK_WORDS)
        block.codes[i] = moe_spread_codes(moe_u32_at(stored + 2 + 4 * part) >> 4 * i, 1) << 1;
    return block;
}

// d, codes[16], each byte's lowest first
MOE_DECODER moe_quant_block moe_block_of_Q2_0(const uint8_t *stored, unsigned part) {
    moe_quant_block block = moe_block_with(moe_f16_at(stored), 0);
    MOE_DECODER_FOR(i, MOE_BLOCK_WORDS)
        block.codes[i] =
            moe_spread_codes(moe_u32_at(stored + 2 + 8 * part + i / 4 * 4) >> i % 4 * 8, 2);
    return block;
}

// E4M3 scales[4], then for each 8 bytes of E2M1, low nibbles first. As in ggml, a scale has no
// sign, and 0x7F is 0.
MOE_DECODER moe_quant_block moe_block_of_NVFP4(const uint8_t *stored, unsigned part) {
    moe_quant_block block = moe_block_with(0, 0);
    MOE_DECODER_FOR(i, MOE_BLOCK_WORDS) {
        uint32_t word = moe_u32_at(stored + 4 + 16 * part + i / 4 * 8 + i % 2 * 4);
        block.codes[i] = word >> i % 4 / 2 * 4 & MOE_BYTES(15);
    }
    MOE_DECODER_FOR(half, 2) {
        uint32_t scale = stored[2 * part + half];
        block.scale[half] = scale == 0x7F ? 0 : moe_from_f16((uint16_t)((scale & 0x7F) << 7)) * 128;
    }
    return moe_with_levels(block, MOE_E2M1_CODES);
}

// NOLINTEND(bugprone-implicit-widening-of-multiplication-result)
