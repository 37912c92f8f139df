// Scalar decoders of GGUF's codebook types (IQ1, IQ2 and IQ3), called as those of gguf_blocks.h.
// Each 8 weights are one entry of a codebook, or two in IQ3, and a sign for each.
#pragma once

#include "quant/codebooks.h"

// Offsets within a row are small, and a GPU is quicker with 32 bits.
// NOLINTBEGIN(bugprone-implicit-widening-of-multiplication-result)

// Fills weights 8 * eighth to 8 * eighth + 7.
MOE_DECODER void moe_set_entry(moe_quant_block *block, unsigned eighth, const uint8_t levels[16],
                               uint32_t nibbles) {
    block->codes[2 * eighth] = moe_look_up_nibbles(levels, nibbles);
    block->codes[2 * eighth + 1] = moe_look_up_nibbles(levels, nibbles >> 16);
}

// Eight sign bits, each as the top bit of a nibble.
MOE_DECODER uint32_t moe_sign_nibbles(uint32_t signs) {
    signs = (signs | signs << 12) & 0x000F000F;
    signs = (signs | signs << 6) & 0x03030303;
    return (signs << 3 | signs << 6) & 0x88888888;
}

// The same from the lowest seven bits. The eighth sign makes the number of negative weights even.
MOE_DECODER uint32_t moe_even_sign_nibbles(uint32_t seven) {
    uint32_t nibbles = moe_sign_nibbles(seven & 127);
    return nibbles | (nibbles >> 3) * 0x11111111 >> 28 << 31;
}

// d times an odd multiple of `unit`.
MOE_DECODER float moe_odd_scale(float d, uint32_t field, float unit) {
    return d * (float)(2 * field + 1) * unit;
}

MOE_DECODER moe_quant_block moe_iq2_halves(const uint8_t *stored, uint32_t two_scales) {
    moe_quant_block block = moe_block_with(0, 0);
    MOE_DECODER_FOR(half, 2)
        block.scale[half] = moe_odd_scale(moe_f16_at(stored), two_scales >> 4 * half & 15, 0.125F);
    return block;
}

// d, then for each part 4 indices and a word of 4 x 7 signs and a scale
MOE_DECODER moe_quant_block moe_block_of_IQ2_XXS(const uint8_t *stored, unsigned part) {
    uint32_t indices = moe_u32_at(stored + 2 + 8 * part), signs = moe_u32_at(stored + 6 + 8 * part);
    moe_quant_block block =
        moe_block_with(moe_odd_scale(moe_f16_at(stored), signs >> 28, 0.125F), 0);
    MOE_DECODER_FOR(i, 4)
        moe_set_entry(&block, i, MOE_IQ2_CODES,
                      MOE_IQ2_XXS_GRID[indices >> 8 * i & 255] |
                          moe_even_sign_nibbles(signs >> 7 * i));
    return block;
}

// d, 32 fields of a 9-bit index and 7 signs, scales[8]
MOE_DECODER moe_quant_block moe_block_of_IQ2_XS(const uint8_t *stored, unsigned part) {
    moe_quant_block block = moe_iq2_halves(stored, stored[66 + part]);
    MOE_DECODER_FOR(i, 4) {
        uint32_t field = moe_u16_at(stored + 2 + 8 * part + 2 * i);
        moe_set_entry(&block, i, MOE_IQ2_CODES,
                      MOE_IQ2_XS_GRID[field & 511] | moe_even_sign_nibbles(field >> 9));
    }
    return block;
}

// d, indices[32], signs[32], the indices' top two bits[8], scales[8]
MOE_DECODER moe_quant_block moe_block_of_IQ2_S(const uint8_t *stored, unsigned part) {
    moe_quant_block block = moe_iq2_halves(stored, stored[74 + part]);
    uint32_t low = moe_u32_at(stored + 2 + 4 * part), top = stored[66 + part];
    uint32_t signs = moe_u32_at(stored + 34 + 4 * part);
    MOE_DECODER_FOR(i, 4)
        moe_set_entry(&block, i, MOE_IQ2_CODES,
                      MOE_IQ2_S_GRID[(low >> 8 * i & 255) | (top >> 2 * i & 3) << 8] |
                          moe_sign_nibbles(signs >> 8 * i & 255));
    return block;
}

// d, indices[64], then for each part a word of 4 x 7 signs and a scale
MOE_DECODER moe_quant_block moe_block_of_IQ3_XXS(const uint8_t *stored, unsigned part) {
    uint32_t signs = moe_u32_at(stored + 66 + 4 * part);
    moe_quant_block block =
        moe_block_with(moe_odd_scale(moe_f16_at(stored), signs >> 28, 0.25F), 0);
    MOE_DECODER_FOR(i, 4) {
        uint32_t pair = moe_u16_at(stored + 2 + 8 * part + 2 * i);
        moe_set_entry(&block, i, MOE_IQ3_XXS_CODES,
                      MOE_IQ3_XXS_GRID[pair & 255] | MOE_IQ3_XXS_GRID[pair >> 8] << 16 |
                          moe_even_sign_nibbles(signs >> 7 * i));
    }
    return block;
}

// d, indices[64], their ninth bits[8], signs[32], scales[4]
MOE_DECODER moe_quant_block moe_block_of_IQ3_S(const uint8_t *stored, unsigned part) {
    uint32_t scale = stored[106 + part / 2] >> part % 2 * 4 & 15, top = stored[66 + part];
    uint32_t signs = moe_u32_at(stored + 74 + 4 * part);
    moe_quant_block block = moe_block_with(moe_odd_scale(moe_f16_at(stored), scale, 1), 0);
    MOE_DECODER_FOR(i, 4) {
        uint32_t pair = moe_u16_at(stored + 2 + 8 * part + 2 * i), ninth = top >> 2 * i;
        moe_set_entry(&block, i, MOE_IQ3_S_CODES,
                      MOE_IQ3_S_GRID[(pair & 255) | (ninth & 1) << 8] |
                          MOE_IQ3_S_GRID[pair >> 8 | (ninth & 2) << 7] << 16 |
                          moe_sign_nibbles(signs >> 8 * i & 255));
    }
    return block;
}

// d, indices[32], then for each part 16 bits: the indices' top three, a 3-bit scale, and "down"
MOE_DECODER moe_quant_block moe_block_of_IQ1_S(const uint8_t *stored, unsigned part) {
    uint32_t low = moe_u32_at(stored + 2 + 4 * part), top = moe_u16_at(stored + 34 + 2 * part);
    moe_quant_block block =
        moe_block_with(moe_odd_scale(moe_f16_at(stored), top >> 12 & 7, 0.125F), 0);
    MOE_DECODER_FOR(i, 4)
        moe_set_entry(&block, i, MOE_IQ1_CODES,
                      MOE_IQ1_S_GRID[(low >> 8 * i & 255) | (top >> 3 * i & 7) << 8] |
                          (top >> 15) * 0x88888888);
    return block;
}

// indices[32], a nibble for each with its top three bits and "down"[16], then 4 x 16 bits, each
// with four 3-bit scales and a nibble of d
MOE_DECODER moe_quant_block moe_block_of_IQ1_M(const uint8_t *stored, unsigned part) {
    uint32_t low = moe_u32_at(stored + 4 * part), top = moe_u16_at(stored + 32 + 2 * part), d = 0;
    uint32_t scales = moe_u16_at(stored + 48 + part / 2 * 2) >> part % 2 * 6;
    moe_quant_block block = moe_block_with(0, 0);
    MOE_DECODER_FOR(i, 4) {
        d |= moe_u16_at(stored + 48 + 2 * i) >> 12 << 4 * i;
        moe_set_entry(&block, i, MOE_IQ1_CODES,
                      MOE_IQ1_S_GRID[(low >> 8 * i & 255) | (top >> 4 * i & 7) << 8] |
                          (top >> 4 * i & 8) * 0x11111111);
    }
    MOE_DECODER_FOR(half, 2)
        block.scale[half] =
            moe_odd_scale(moe_from_f16((uint16_t)d), scales >> 3 * half & 7, 0.125F);
    return block;
}

// NOLINTEND(bugprone-implicit-widening-of-multiplication-result)
