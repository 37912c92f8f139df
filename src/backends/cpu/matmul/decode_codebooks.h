// Vector decoders of the IQ types that quant/codebook_blocks.h defines. An entry's even weights go
// to one word and its odd ones to the next, which is a stride of 2. Each decoder works out all of a
// superblock's indices before it looks any up.
#pragma once

#include "backends/cpu/matmul/decoder.h"
#include "quant/codebooks.h"

MOE_INLINE void moe_put_entry(unsigned eighth, const uint8_t levels[16], bool wide,
                              moe_words nibbles, moe_weight_block *out) {
    out->codes[2 * (size_t)eighth] = moe_levels(levels, wide, nibbles);
    out->codes[2 * (size_t)eighth + 1] = moe_levels(levels, wide, nibbles >> 4);
}

// The eight bits of one byte of `signs`, each as the top bit of a nibble.
MOE_INLINE moe_words moe_spread_signs(moe_words signs, unsigned byte) {
    static const uint8_t by_pair[16] = {0, 0x08, 0x80, 0x88, 0x08, [8] = 0x80, [12] = 0x88};
    moe_words pairs = moe_repeat_byte(signs, byte) & 0xC0300C03;
    return moe_lookup(by_pair, (pairs | pairs >> 4) & MOE_BYTES(15));
}

// Sets the top bit of each byte so that an even number of its bits are set.
MOE_INLINE moe_words moe_with_parity(moe_words sevens) {
    static const uint8_t odd[16] = {0, 128, 128, 0, 128, 0, 0, 128, 128, 0, 0, 128, 0, 128, 128, 0};
    return sevens | moe_lookup(odd, (sevens ^ sevens >> 4) & MOE_BYTES(15));
}

MOE_INLINE moe_reg moe_odd_scales(moe_reg unit, moe_words fields) {
    return unit * moe_reg_of_ints(fields * 2 + 1);
}

// IQ2_XS and IQ2_S have a nibble for each half of a block.
MOE_INLINE void moe_put_iq2_scales(moe_reg unit, const moe_words *scales, size_t block,
                                   moe_weight_block *out) {
    moe_words both = moe_field(scales, 8, (unsigned)block);
    MOE_EACH(half, 2)
        out->scale[half] = moe_odd_scales(unit, moe_field(&both, 4, half));
}

MOE_INLINE void moe_decode_iq2_xxs(moe_decoder *d) {
    moe_reg unit = moe_read_f16(d, 0) * 0.125F;
    moe_words words[16];
    moe_read(d, 2, 16, words);
    moe_words indices[MOE_SUPERBLOCK_BLOCKS][4];
    MOE_EACH_BLOCK(block, d)
        MOE_EACH(i, 4)
            indices[block][i] = moe_field(&words[2 * block], 8, i);
    MOE_EACH_BLOCK(block, d) {
        moe_weight_block out;
        moe_words rest = words[2 * block + 1];
        moe_words signs = moe_with_parity(moe_spread_field(&rest, 7, 0));
        out.scale[0] = moe_odd_scales(unit, rest >> 28);
        MOE_EACH(i, 4) {
            moe_words entry = moe_words_at_stored(MOE_IQ2_XXS_GRID, &indices[block][i]);
            moe_put_entry(i, MOE_IQ2_CODES, true, entry | moe_spread_signs(signs, i), &out);
        }
        moe_put_block(d, block, &out);
    }
}

MOE_INLINE void moe_decode_iq2_xs(moe_decoder *d) {
    moe_reg unit = moe_read_f16(d, 0) * 0.125F;
    moe_words words[20];
    moe_read(d, 2, 18, words);
    moe_words indices[MOE_SUPERBLOCK_BLOCKS][4];
    MOE_EACH_BLOCK(block, d)
        MOE_EACH(i, 4)
            indices[block][i] = moe_field(&words[2 * block], 16, i) & 511;
    MOE_EACH_BLOCK(block, d) {
        moe_weight_block out;
        moe_put_iq2_scales(unit, words + 16, block, &out);
        moe_words own[2] = {words[2 * block], words[2 * block + 1]};
        // Those of entries 0, 2, 1 and 3.
        moe_words signs = moe_with_parity((own[0] >> 9 & 0x007F007F) | (own[1] >> 1 & 0x7F007F00));
        MOE_EACH(i, 4) {
            moe_words entry = moe_words_at_stored(MOE_IQ2_XS_GRID, &indices[block][i]);
            moe_put_entry(i, MOE_IQ2_CODES, true,
                          entry | moe_spread_signs(signs, i % 2 * 2 + i / 2), &out);
        }
        moe_put_block(d, block, &out);
    }
}

MOE_INLINE void moe_decode_iq2_s(moe_decoder *d) {
    moe_reg unit = moe_read_f16(d, 0) * 0.125F;
    moe_words words[20];
    moe_read(d, 2, 20, words);
    moe_words indices[MOE_SUPERBLOCK_BLOCKS][4];
    MOE_EACH_BLOCK(block, d) {
        moe_words top = moe_field(words + 16, 8, (unsigned)block);
        MOE_EACH(i, 4)
            indices[block][i] = moe_field(&words[block], 8, i) | (top << (8 - 2 * i) & 0x300);
    }
    MOE_EACH_BLOCK(block, d) {
        moe_weight_block out;
        moe_put_iq2_scales(unit, words + 18, block, &out);
        MOE_EACH(i, 4) {
            moe_words entry = moe_words_at_stored(MOE_IQ2_S_GRID, &indices[block][i]);
            moe_put_entry(i, MOE_IQ2_CODES, true, entry | moe_spread_signs(words[8 + block], i),
                          &out);
        }
        moe_put_block(d, block, &out);
    }
}

MOE_INLINE void moe_put_iq3(const uint32_t *grid, const uint8_t levels[16], bool wide,
                            const moe_words indices[8], moe_words signs, moe_weight_block *out) {
    MOE_EACH(i, 4) {
        const moe_words *pair = indices + 2 * (size_t)i;
        moe_words entries = moe_words_at_stored(grid, pair) | moe_words_at_stored(grid, pair + 1)
                                                                  << 16;
        moe_put_entry(i, levels, wide, entries | moe_spread_signs(signs, i), out);
    }
}

MOE_INLINE void moe_decode_iq3_xxs(moe_decoder *d) {
    moe_reg unit = moe_read_f16(d, 0) * 0.25F;
    moe_words words[24];
    moe_read(d, 2, 24, words);
    moe_words indices[MOE_SUPERBLOCK_BLOCKS][8];
    MOE_EACH_BLOCK(block, d)
        MOE_EACH(i, 8)
            indices[block][i] = moe_field(&words[2 * block], 8, i);
    MOE_EACH_BLOCK(block, d) {
        moe_weight_block out;
        moe_words rest = words[16 + block];
        out.scale[0] = moe_odd_scales(unit, rest >> 28);
        moe_put_iq3(MOE_IQ3_XXS_GRID, MOE_IQ3_XXS_CODES, true, indices[block],
                    moe_with_parity(moe_spread_field(&rest, 7, 0)), &out);
        moe_put_block(d, block, &out);
    }
}

MOE_INLINE void moe_decode_iq3_s(moe_decoder *d) {
    moe_reg unit = moe_read_f16(d, 0);
    moe_words words[28];
    moe_read(d, 2, 27, words);
    moe_words indices[MOE_SUPERBLOCK_BLOCKS][8];
    MOE_EACH_BLOCK(block, d) {
        moe_words ninth = moe_field(words + 16, 8, (unsigned)block);
        MOE_EACH(i, 8)
            indices[block][i] = moe_field(&words[2 * block], 8, i) | (ninth << (8 - i) & 256);
    }
    MOE_EACH_BLOCK(block, d) {
        moe_weight_block out;
        out.scale[0] = moe_odd_scales(unit, moe_field(words + 26, 4, (unsigned)block));
        moe_put_iq3(MOE_IQ3_S_GRID, MOE_IQ3_S_CODES, false, indices[block], words[18 + block],
                    &out);
        moe_put_block(d, block, &out);
    }
}

// All ones in the lanes where that bit is set.
MOE_INLINE moe_words moe_where_set(moe_words words, unsigned bit) {
    return (moe_words)((moe_ints)(words << (31 - bit)) >> 31);
}

// An entry's field of `top` is `width` bits wide. With 3, the block's one "down" is bit 15.
MOE_INLINE void moe_find_iq1_indices(const moe_decoder *d, const moe_words *words, unsigned width,
                                     moe_words indices[][4]) {
    MOE_EACH_BLOCK(block, d) {
        moe_words top = moe_field(words + 8, 16, (unsigned)block);
        MOE_EACH(i, 4)
            indices[block][i] = moe_field(&words[block], 8, i) | (top >> width * i & 7) << 8;
    }
}

MOE_INLINE void moe_put_iq1(const moe_words indices[4], moe_words top, unsigned width,
                            moe_weight_block *out) {
    MOE_EACH(i, 4) {
        moe_words entry = moe_words_at_stored(MOE_IQ1_S_GRID, &indices[i]);
        moe_words down = moe_where_set(top, width == 3 ? 15 : 4 * i + 3) & 0x88888888;
        moe_put_entry(i, MOE_IQ1_CODES, false, entry | down, out);
    }
}

MOE_INLINE void moe_decode_iq1_s(moe_decoder *d) {
    moe_reg unit = moe_read_f16(d, 0) * 0.125F;
    moe_words words[12], indices[MOE_SUPERBLOCK_BLOCKS][4];
    moe_read(d, 2, 12, words);
    moe_find_iq1_indices(d, words, 3, indices);
    MOE_EACH_BLOCK(block, d) {
        moe_weight_block out;
        moe_words top = moe_field(words + 8, 16, (unsigned)block);
        out.scale[0] = moe_odd_scales(unit, top >> 12 & 7);
        moe_put_iq1(indices[block], top, 3, &out);
        moe_put_block(d, block, &out);
    }
}

MOE_INLINE void moe_decode_iq1_m(moe_decoder *d) {
    moe_words words[16], indices[MOE_SUPERBLOCK_BLOCKS][4];
    moe_read(d, 0, 14, words);
    moe_find_iq1_indices(d, words, 4, indices);
    moe_words nibbles = (words[12] >> 12 & 0x000F000F) | (words[13] >> 4 & 0x0F000F00);
    moe_reg unit = moe_reg_of_halves(nibbles | nibbles >> 12) * 0.125F;
    MOE_EACH_BLOCK(block, d) {
        moe_weight_block out;
        moe_words scales =
            moe_field(words + 12, 16, (unsigned)block / 2) >> (unsigned)block % 2 * 6;
        MOE_EACH(half, 2)
            out.scale[half] = moe_odd_scales(unit, scales >> 3 * half & 7);
        moe_put_iq1(indices[block], moe_field(words + 8, 16, (unsigned)block), 4, &out);
        moe_put_block(d, block, &out);
    }
}
