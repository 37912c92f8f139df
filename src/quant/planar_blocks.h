// Scalar decoders of the group-quantized types of safetensors, whose codes and scales are tensors
// of their own. Each returns weights 32 * index to 32 * index + 31 of a row.
#pragma once

#include "quant/block.h"

// Offsets within a row are small, and a GPU is quicker with 32 bits.
// NOLINTBEGIN(bugprone-implicit-widening-of-multiplication-result)

// Bits `first` to `first + count - 1` of a little-endian stream, whose words lie `step` bytes
// apart. Higher bits of the result are arbitrary.
MOE_DECODER uint32_t moe_stream_bits(const uint8_t *stream, size_t step, unsigned first,
                                     unsigned count) {
    const uint8_t *word = stream + first / 32 * step;
    uint32_t bits = moe_u32_at(word) >> first % 32;
    return first % 32 + count > 32 ? bits | moe_u32_at(word + step) << (32 - first % 32) : bits;
}

MOE_DECODER moe_quant_block moe_stream_block(const uint8_t *stream, size_t step, unsigned bits) {
    moe_quant_block block = moe_block_with(0, 0);
    MOE_DECODER_FOR(i, MOE_BLOCK_WORDS)
        block.codes[i] =
            moe_spread_codes(moe_stream_bits(stream, step, 4 * bits * i, 4 * bits), bits);
    return block;
}

// The codes of a matrix in which each row is such a stream.
MOE_DECODER moe_quant_block moe_row_stream_block(const moe_weight_view *w, unsigned row,
                                                 unsigned index) {
    return moe_stream_block(w->codes + (size_t)row * w->row_bytes + index * 4 * w->bits, 4,
                            w->bits);
}

// The place of the scale for one column, in a plane of [rows, groups].
MOE_DECODER size_t moe_scale_index(const moe_weight_view *w, unsigned row, unsigned col) {
    return (size_t)row * w->groups + col / w->group;
}

// MLX's affine mode: scale * code + bias.
MOE_DECODER moe_quant_block moe_block_of_AFFINE(const moe_weight_view *w, unsigned row,
                                                unsigned index) {
    moe_quant_block block = moe_row_stream_block(w, row, index);
    size_t at = moe_scale_index(w, row, index * MOE_BLOCK);
    block.scale[0] = block.scale[1] = moe_float_at(w->scale_type, w->scales, at);
    block.offset[0] = block.offset[1] = moe_float_at(w->scale_type, w->offsets, at);
    return block;
}

// MXFP4 and NVFP4: E2M1, low nibble first. A row may end in the middle of a block, whose first
// half is then repeated.
MOE_DECODER moe_quant_block moe_block_of_FP4(const moe_weight_view *w, unsigned row,
                                             unsigned index) {
    moe_quant_block block = moe_block_with(0, 0);
    MOE_DECODER_FOR(part, 2) {
        unsigned col = index * MOE_BLOCK;
        col += col + 16 < w->cols ? 16 * part : 0;
        const uint8_t *nibbles = w->codes + (size_t)row * w->row_bytes + col / 2;
        MOE_DECODER_FOR(i, 4)
            block.codes[4 * part + i] =
                moe_look_up_nibbles(MOE_E2M1_CODES, moe_u16_at(nibbles + 2 * i));
        block.scale[part] =
            moe_float_at(w->scale_type, w->scales, moe_scale_index(w, row, col)) * 0.5F;
    }
    return block;
}

MOE_DECODER void moe_set_half(moe_quant_block *block, unsigned part, float scale, uint32_t zero) {
    block->scale[part] = scale;
    block->offset[part] = scale * -(float)zero;
}

MOE_DECODER float moe_half_scale(const moe_weight_view *w, unsigned row, unsigned index,
                                 unsigned part) {
    return moe_float_at(w->scale_type, w->scales,
                        moe_scale_index(w, row, index * MOE_BLOCK + 16 * part));
}

// compressed-tensors' symmetric integers, whose zero is the middle code.
MOE_DECODER moe_quant_block moe_block_of_INT(const moe_weight_view *w, unsigned row,
                                             unsigned index) {
    moe_quant_block block = moe_row_stream_block(w, row, index);
    MOE_DECODER_FOR(part, 2)
        moe_set_half(&block, part, moe_half_scale(w, row, index, part), 1U << (w->bits - 1));
    return block;
}

// Its asymmetric ones. The zero points are words of [rows * bits / 32, groups], in which each
// group's stream runs down the rows.
MOE_DECODER moe_quant_block moe_block_of_INT_ZP(const moe_weight_view *w, unsigned row,
                                                unsigned index) {
    moe_quant_block block = moe_row_stream_block(w, row, index);
    MOE_DECODER_FOR(part, 2) {
        size_t group = (index * MOE_BLOCK + 16 * part) / w->group;
        uint32_t zero = moe_stream_bits(w->offsets + 4 * group, (size_t)4 * w->groups,
                                        (w->first_row + row) * w->bits, w->bits);
        moe_set_half(&block, part, moe_half_scale(w, row, index, part),
                     zero & ((1U << w->bits) - 1));
    }
    return block;
}

// Signed bytes.
MOE_DECODER moe_quant_block moe_block_of_I8(const moe_weight_view *w, unsigned row,
                                            unsigned index) {
    moe_quant_block block = moe_row_stream_block(w, row, index);
    MOE_DECODER_FOR(i, MOE_BLOCK_WORDS)
        block.codes[i] ^= MOE_BYTES(0x80);
    MOE_DECODER_FOR(part, 2)
        block.scale[part] = moe_half_scale(w, row, index, part);
    return block;
}

// GPTQ and AWQ have scales of [groups, rows], and for each group a stream of zero points, in which
// this row's has the given `place` and is `too_low` by so much.
MOE_DECODER moe_quant_block moe_with_column_scales(moe_quant_block block, const moe_weight_view *w,
                                                   unsigned stored_row, unsigned index,
                                                   unsigned place, unsigned too_low) {
    MOE_DECODER_FOR(part, 2) {
        size_t first = (size_t)((index * MOE_BLOCK + 16 * part) / w->group) * w->stored_rows;
        uint32_t zero =
            moe_stream_bits(w->offsets + first * w->bits / 8, 4, place * w->bits, w->bits);
        moe_set_half(&block, part, moe_float_at(w->scale_type, w->scales, first + stored_row),
                     (zero + too_low) & ((1U << w->bits) - 1));
    }
    return block;
}

// The codes are words of [cols * bits / 32, rows]: each row's stream runs down a column.
MOE_DECODER moe_quant_block moe_gptq_block(const moe_weight_view *w, unsigned row, unsigned index,
                                           unsigned too_low) {
    size_t step = (size_t)4 * w->stored_rows;
    row += w->first_row;
    const uint8_t *stream = w->codes + step * index * w->bits + (size_t)4 * row;
    moe_quant_block block = w->bits == 4 ? moe_stream_block(stream, step, 4) // the usual, unrolled
                                         : moe_stream_block(stream, step, w->bits);
    return moe_with_column_scales(block, w, row, index, row, too_low);
}

// The first version of the format stores each zero point less 1.
MOE_DECODER moe_quant_block moe_block_of_GPTQ(const moe_weight_view *w, unsigned row,
                                              unsigned index) {
    return moe_gptq_block(w, row, index, 1);
}

MOE_DECODER moe_quant_block moe_block_of_GPTQ_V2(const moe_weight_view *w, unsigned row,
                                                 unsigned index) {
    return moe_gptq_block(w, row, index, 0);
}

// The codes are nibbles of [cols, rows]. Of every 8 rows the even ones come first, as they do among
// the zero points.
MOE_DECODER moe_quant_block moe_block_of_AWQ(const moe_weight_view *w, unsigned row,
                                             unsigned index) {
    row += w->first_row;
    unsigned place = row / 8 * 8 + row % 8 / 2 + row % 2 * 4;
    size_t step = w->stored_rows / 2;
    const uint8_t *bytes = w->codes + step * index * MOE_BLOCK + place / 2;
    moe_quant_block block = moe_block_with(0, 0);
    MOE_DECODER_FOR(i, MOE_BLOCK_WORDS) {
        MOE_DECODER_FOR(byte, 4)
            block.codes[i] |= (uint32_t)bytes[(4 * i + byte) * step] << 8 * byte;
        block.codes[i] = block.codes[i] >> place % 2 * 4 & MOE_BYTES(15);
    }
    return moe_with_column_scales(block, w, row, index, place, 0);
}

// NOLINTEND(bugprone-implicit-widening-of-multiplication-result)
