// Vector decoders of the GGUF types that quant/gguf_blocks.h defines.
#pragma once

#include "backends/cpu/matmul/decoder.h"

// GGUF puts a block's first half in the low nibbles, and its second in the high ones. With
// `levels`, they stand for those.
MOE_INLINE void moe_read_nibbles(const moe_decoder *d, size_t offset, const uint8_t *levels,
                                 moe_words codes[MOE_BLOCK_WORDS]) {
    moe_words packed[4];
    moe_read(d, offset, 4, packed);
    MOE_EACH(i, MOE_BLOCK_WORDS) {
        moe_words nibbles = packed[i % 4] >> i / 4 * 4;
        codes[i] = nibbles & MOE_BYTES(15);
        if (levels)
            codes[i] = moe_levels(levels, levels == MOE_IQ4_CODES, nibbles);
    }
}

// Q4_0, Q4_1, Q5_0, Q5_1 and IQ4_NL: scale, perhaps an offset, perhaps 32 fifth bits, nibbles.
MOE_INLINE void moe_decode_nibble_blocks(moe_decoder *d, bool offset, bool fifth,
                                         const uint8_t *levels) {
    static const uint8_t sixteen_if_set[16] = {0, 16, 16, 0, 16, 0, 0, 0, 16};
    size_t bytes = 18 + 2 * offset + 4 * fifth;
    MOE_EACH_BLOCK(block, d) {
        moe_weight_block out;
        moe_words head[4], codes[MOE_BLOCK_WORDS];
        moe_read(d, block * bytes, 2, head);
        moe_read_nibbles(d, (block + 1) * bytes - 16, levels, codes);
        out.scale[0] = moe_reg_of_halves(head[0]);
        if (offset)
            out.offset[0] = moe_reg_of_halves(head[0] >> 16);
        moe_words top = head[0] >> 16 | head[1] << 16;
        if (offset)
            top = head[1];
        MOE_EACH(i, MOE_BLOCK_WORDS) {
            moe_words bits = moe_repeat_byte(top >> i % 2 * 4, i / 2) & 0x08040201;
            if (fifth)
                codes[i] |= moe_lookup(sixteen_if_set, bits);
            out.codes[i] = codes[i];
        }
        moe_put_block(d, block, &out);
    }
}

MOE_INLINE void moe_decode_q8_0(moe_decoder *d) {
    MOE_EACH_BLOCK(block, d) {
        moe_weight_block out;
        moe_words codes[MOE_BLOCK_WORDS];
        out.scale[0] = moe_read_f16(d, block * 34);
        moe_read(d, block * 34 + 2, MOE_BLOCK_WORDS, codes);
        MOE_EACH(i, MOE_BLOCK_WORDS)
            out.codes[i] = moe_dot_codes(codes[i] ^ MOE_BYTES(0x80), true);
        moe_put_block(d, block, &out);
    }
}

MOE_INLINE void moe_decode_mxfp4(moe_decoder *d) {
    MOE_EACH_BLOCK(block, d) {
        moe_weight_block out;
        moe_words head[4];
        moe_read(d, block * 17, 1, head);
        out.scale[0] = moe_reg_of_e8m0(head[0] & 0xFF) * 0.5F;
        moe_read_nibbles(d, block * 17 + 1, MOE_E2M1_CODES, out.codes);
        moe_put_block(d, block, &out);
    }
}

// Bits `from` and up of every byte, moved to bit `to`.
MOE_INLINE moe_words moe_move_bits(moe_words words, unsigned bits, unsigned from, unsigned to) {
    return (from > to ? words >> (from - to) : words << (to - from)) &
           MOE_BYTES(((1U << bits) - 1) << to);
}

MOE_INLINE void moe_decode_q2_k(moe_decoder *d) {
    moe_words scales[4], tail[4], pairs[8];
    moe_read(d, 0, 4, scales);
    moe_read(d, 68, 4, tail);
    moe_reg unit = moe_reg_of_halves(tail[3]), minimum_unit = -moe_reg_of_halves(tail[3] >> 16);
    MOE_EACH(block, 8) {
        moe_weight_block out;
        if (block % 4 == 0)
            moe_read(d, 16 + block * 8, 8, pairs);
        MOE_EACH(i, 8)
            out.codes[i] = moe_move_bits(pairs[i], 2, block % 4 * 2, 0);
        MOE_EACH(half, 2) {
            out.scale[half] = unit * moe_reg_of_ints(moe_field(scales, 4, 4 * block + 2 * half));
            out.offset[half] =
                minimum_unit * moe_reg_of_ints(moe_field(scales, 4, 4 * block + 2 * half + 1));
        }
        moe_put_block(d, block, &out);
    }
}

MOE_INLINE void moe_decode_q3_k(moe_decoder *d) {
    moe_words tail[4], top[8], pairs[8], scales[4];
    moe_read(d, 96, 4, tail);
    moe_read(d, 0, 8, top);
    moe_reg unit = moe_reg_of_halves(tail[3]);
    MOE_EACH(i, 4) {
        scales[i] =
            moe_move_bits(tail[i % 2], 4, i / 2 * 4, 0) | moe_move_bits(tail[2], 2, 2 * i, 4);
    }
    MOE_EACH(block, 8) {
        moe_weight_block out;
        if (block % 4 == 0)
            moe_read(d, 32 + block * 8, 8, pairs);
        MOE_EACH(i, 8) {
            out.codes[i] =
                moe_move_bits(pairs[i], 2, block % 4 * 2, 0) | moe_move_bits(top[i], 1, block, 2);
        }
        MOE_EACH(half, 2) {
            out.scale[half] = unit * moe_reg_of_ints(moe_field(scales, 8, 2 * block + half) - 32);
        }
        moe_put_block(d, block, &out);
    }
}

// Q4_K and Q5_K. The first four blocks have their 6-bit scale and minimum in a byte each. The
// others have a nibble each, and the top two bits of those same bytes.
MOE_INLINE void moe_decode_q4_k(moe_decoder *d, bool fifth) {
    moe_words head[4], top[8], nibbles[8], scales[2], minimums[2];
    moe_read(d, 0, 4, head);
    if (fifth)
        moe_read(d, 16, 8, top);
    moe_reg unit = moe_reg_of_halves(head[0]), minimum_unit = -moe_reg_of_halves(head[0] >> 16);
    scales[0] = head[1] & MOE_BYTES(63);
    minimums[0] = head[2] & MOE_BYTES(63);
    scales[1] = moe_move_bits(head[3], 4, 0, 0) | moe_move_bits(head[1], 2, 6, 4);
    minimums[1] = moe_move_bits(head[3], 4, 4, 0) | moe_move_bits(head[2], 2, 6, 4);
    MOE_EACH(block, 8) {
        moe_weight_block out;
        if (block % 2 == 0)
            moe_read(d, (fifth ? 48 : 16) + block * 16, 8, nibbles);
        MOE_EACH(i, 8) {
            moe_words low = moe_move_bits(nibbles[i], 4, block % 2 * 4, 0);
            if (fifth)
                low |= moe_move_bits(top[i], 1, block, 4);
            out.codes[i] = low;
        }
        out.scale[0] = unit * moe_reg_of_ints(moe_field(scales, 8, block));
        out.offset[0] = minimum_unit * moe_reg_of_ints(moe_field(minimums, 8, block));
        moe_put_block(d, block, &out);
    }
}

MOE_INLINE void moe_decode_q6_k(moe_decoder *d) {
    moe_words tail[8];
    moe_read(d, 192, 5, tail);
    moe_reg unit = moe_reg_of_halves(tail[4]);
    MOE_KEEP_ROLLED
    for (size_t first = 0; first < 8; first += 4) {
        moe_words low[2][8], top[8], scales[2] = {tail[first / 2], tail[first / 2 + 1]};
        moe_read(d, 128 + first * 8, 8, top);
        MOE_EACH(b, 4) {
            moe_weight_block out;
            if (b < 2)
                moe_read(d, first * 16 + (size_t)32 * b, 8, low[b]);
            MOE_EACH(i, 8) {
                out.codes[i] = moe_move_bits(low[b % 2][i], 4, b / 2 * 4, 0) |
                               moe_move_bits(top[i], 2, 2 * b, 4);
            }
            MOE_EACH(half, 2) {
                moe_ints scale = (moe_ints)(scales[b / 2] << (24 - 8 * (b % 2 * 2 + half))) >> 24;
                out.scale[half] = unit * moe_reg_of_ints((moe_words)scale);
            }
            moe_put_block(d, first + b, &out);
        }
    }
}

MOE_INLINE void moe_decode_iq4_xs(moe_decoder *d) {
    moe_words head[4];
    moe_read(d, 0, 2, head);
    moe_reg unit = moe_reg_of_halves(head[0]);
    moe_words low = head[1], top = head[0] >> 12;
    MOE_EACH_BLOCK(block, d) {
        moe_weight_block out;
        out.scale[0] = unit * moe_reg_of_ints(((low & 15) | (top & 48)) - 32);
        moe_read_nibbles(d, 8 + 16 * block, MOE_IQ4_CODES, out.codes);
        low >>= 4;
        top >>= 2;
        moe_put_block(d, block, &out);
    }
}

// Q1_0 and Q2_0 have d, and then 16 bytes for as many blocks as those hold.
MOE_INLINE void moe_decode_few_bits(moe_decoder *d, unsigned bits) {
    unsigned count = 4 / bits;
    MOE_KEEP_ROLLED
    for (size_t first = 0, at = 0; first < d->blocks; first += count, at += 18) {
        moe_words packed[4];
        moe_reg scale = moe_read_f16(d, at);
        moe_read(d, at + 2, 4, packed);
        MOE_EACH(block, count) {
            moe_weight_block out;
            out.scale[0] = scale;
            MOE_EACH(i, MOE_BLOCK_WORDS) {
                unsigned half = 2 * block + i / 4;
                out.codes[i] = bits == 2
                                   ? moe_move_bits(packed[half], 2, i % 4 * 2, 0)
                                   : moe_move_bits(moe_spread_field(packed, 4, half), 1, i % 4, 1);
            }
            moe_put_block(d, first + block, &out);
        }
    }
}

MOE_INLINE void moe_decode_nvfp4(moe_decoder *d) {
    MOE_KEEP_ROLLED
    for (size_t first = 0, at = 0; first < d->blocks; first += 2, at += 36) {
        moe_words head[4], packed[4];
        moe_read(d, at, 1, head);
        MOE_EACH(block, 2) {
            moe_weight_block out;
            MOE_EACH(half, 2) {
                moe_words scale = moe_field(head, 8, 2 * block + half);
                scale &= (moe_words)(scale != 0x7F) & 0x7F;
                out.scale[half] = moe_reg_of_halves(scale << 7) * 128.0F;
            }
            moe_read(d, at + 4 + (size_t)16 * block, 4, packed);
            MOE_EACH(i, MOE_BLOCK_WORDS) {
                out.codes[i] =
                    moe_levels(MOE_E2M1_CODES, false, packed[i / 4 * 2 + i % 2] >> i % 4 / 2 * 4);
            }
            moe_put_block(d, first + block, &out);
        }
    }
}
