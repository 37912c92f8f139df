// Vector decoders of the IQ types that quant/codebook_blocks.h defines. An entry's even weights go
// to one word and its odd ones to the next, which is a stride of 2.
#pragma once

#include "backends/cpu/matmul/run.h"
#include "quant/codebooks.h"

MOE_INLINE void moe_put_entry(unsigned eighth, const uint8_t levels[16], moe_words nibbles,
                              moe_weight_blocks *out) {
    out->codes[2 * (size_t)eighth] = moe_lookup(levels, nibbles & MOE_BYTES(15));
    out->codes[2 * (size_t)eighth + 1] = moe_lookup(levels, nibbles >> 4 & MOE_BYTES(15));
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

MOE_INLINE moe_reg moe_odd_scales(moe_reg d, moe_words fields, float unit) {
    return d * moe_reg_of_ints(fields * 2 + 1) * moe_reg_splat(unit);
}

MOE_INLINE void moe_decode_iq2_scales(moe_run run, size_t offset, moe_weight_blocks *out) {
    moe_words both = moe_read_byte(run, offset);
    out->scale[0] = moe_odd_scales(moe_shared_f16(run, 0), both & 15, 0.125F);
    out->scale[1] = moe_odd_scales(moe_shared_f16(run, 0), both >> 4 & 15, 0.125F);
}

// NOLINTNEXTLINE(bugprone-macro-parentheses): it declares i
#define MOE_EACH_ENTRY(i) MOE_UNROLL for (unsigned i = 0; (i) < 4; (i)++)

MOE_INLINE void moe_decode_iq2_xxs(moe_run run, moe_weight_blocks *out) {
    moe_words words[4];
    moe_read(run, 2, 8, 16, 32, words);
    out->scale[0] = moe_odd_scales(moe_shared_f16(run, 0), words[1] >> 28, 0.125F);
    moe_words signs = moe_with_parity(moe_spread_field(&words[1], 7, 0));
    MOE_EACH_ENTRY(i) {
        moe_words entry = moe_words_at(MOE_IQ2_XXS_GRID, words[0] >> 8 * i & 255);
        moe_put_entry(i, MOE_IQ2_CODES, entry | moe_spread_signs(signs, i), out);
    }
}

MOE_INLINE void moe_decode_iq2_xs(moe_run run, moe_weight_blocks *out) {
    moe_words words[4];
    moe_read(run, 2, 8, 16, 32, words);
    moe_decode_iq2_scales(run, 66, out);
    // Those of entries 0, 2, 1 and 3.
    moe_words signs = moe_with_parity((words[0] >> 9 & 0x007F007F) | (words[1] >> 1 & 0x7F007F00));
    MOE_EACH_ENTRY(i) {
        moe_words entry = moe_words_at(MOE_IQ2_XS_GRID, words[i / 2] >> i % 2 * 16 & 511);
        moe_put_entry(i, MOE_IQ2_CODES, entry | moe_spread_signs(signs, i % 2 * 2 + i / 2), out);
    }
}

MOE_INLINE void moe_decode_iq2_s(moe_run run, moe_weight_blocks *out) {
    moe_words low = moe_read_word(run, 2), top = moe_read_byte(run, 66);
    moe_words signs = moe_read_word(run, 34);
    moe_decode_iq2_scales(run, 74, out);
    MOE_EACH_ENTRY(i) {
        moe_words entry =
            moe_words_at(MOE_IQ2_S_GRID, (low >> 8 * i & 255) | (top << (8 - 2 * i) & 0x300));
        moe_put_entry(i, MOE_IQ2_CODES, entry | moe_spread_signs(signs, i), out);
    }
}

// `ninth` has the ninth bit of each of a block's eight indices.
MOE_INLINE void moe_decode_iq3(moe_run run, const uint32_t *grid, const uint8_t levels[16],
                               moe_words ninth, moe_words signs, moe_weight_blocks *out) {
    moe_words low[4];
    moe_read(run, 2, 8, 16, 32, low);
    MOE_EACH_ENTRY(i) {
        moe_words pair = low[i / 2] >> i % 2 * 16;
        moe_words first = moe_words_at(grid, (pair & 255) | (ninth << (8 - 2 * i) & 256));
        moe_words second = moe_words_at(grid, (pair >> 8 & 255) | (ninth << (7 - 2 * i) & 256));
        moe_put_entry(i, levels, first | second << 16 | moe_spread_signs(signs, i), out);
    }
}

MOE_INLINE void moe_decode_iq3_xxs(moe_run run, moe_weight_blocks *out) {
    moe_words word = moe_read_word(run, 66);
    out->scale[0] = moe_odd_scales(moe_shared_f16(run, 0), word >> 28, 0.25F);
    moe_decode_iq3(run, MOE_IQ3_XXS_GRID, MOE_IQ3_XXS_CODES, (moe_words){0},
                   moe_with_parity(moe_spread_field(&word, 7, 0)), out);
}

MOE_INLINE void moe_decode_iq3_s(moe_run run, moe_weight_blocks *out) {
    moe_words scales[4];
    moe_read(run, 106, 0, 0, 0, scales);
    out->scale[0] =
        moe_odd_scales(moe_shared_f16(run, 0), scales[0] >> moe_places(run) * 4 & 15, 1);
    moe_decode_iq3(run, MOE_IQ3_S_GRID, MOE_IQ3_S_CODES, moe_read_byte(run, 66),
                   moe_read_word(run, 74), out);
}

// All ones in the lanes where that bit is set.
MOE_INLINE moe_words moe_where_set(moe_words words, unsigned bit) {
    return (moe_words)((moe_ints)(words << (31 - bit)) >> 31);
}

// An entry's field of `top` is `width` bits wide. With 3, the block's one "down" is bit 15.
MOE_INLINE void moe_decode_iq1(moe_words low, moe_words top, unsigned width,
                               moe_weight_blocks *out) {
    MOE_EACH_ENTRY(i) {
        moe_words entry =
            moe_words_at(MOE_IQ1_S_GRID, (low >> 8 * i & 255) | (top >> width * i & 7) << 8);
        moe_words down = moe_where_set(top, width == 3 ? 15 : 4 * i + 3) & 0x88888888;
        moe_put_entry(i, MOE_IQ1_CODES, entry | down, out);
    }
}

MOE_INLINE void moe_decode_iq1_s(moe_run run, moe_weight_blocks *out) {
    moe_words top = moe_read_byte_pair(run, 34);
    out->scale[0] = moe_odd_scales(moe_shared_f16(run, 0), top >> 12 & 7, 0.125F);
    moe_decode_iq1(moe_read_word(run, 2), top, 3, out);
}

MOE_INLINE void moe_decode_iq1_m(moe_run run, moe_weight_blocks *out) {
    moe_words place = moe_places(run), all[4];
    moe_read(run, 48, 0, 0, 0, all);
    moe_words nibbles = (all[0] >> 12 & 0x000F000F) | (all[1] >> 4 & 0x0F000F00);
    moe_reg d = moe_reg_of_halves(nibbles | nibbles >> 12);
    moe_words scales = moe_words_select(moe_words_below(place, 4), all[0], all[1]) >>
                       (place / 2 % 2 * 16 + place % 2 * 6);
    out->scale[0] = moe_odd_scales(d, scales & 7, 0.125F);
    out->scale[1] = moe_odd_scales(d, scales >> 3 & 7, 0.125F);
    moe_decode_iq1(moe_read_word(run, 0), moe_read_byte_pair(run, 32), 4, out);
}
