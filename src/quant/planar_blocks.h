// Scalar decoders of the group-quantized types of safetensors, whose codes and scales are tensors
// of their own. Each returns weights 32 * index to 32 * index + 31 of a row.
#pragma once

#include "quant/block.h"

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
    block.codes[i] = moe_spread_codes(moe_stream_bits(stream, step, 4 * bits * i, 4 * bits), bits);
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
    MOE_DECODER_FOR(half, 2) {
        unsigned col = index * MOE_BLOCK;
        col += col + 16 < w->cols ? 16 * half : 0;
        const uint8_t *nibbles = w->codes + (size_t)row * w->row_bytes + col / 2;
        MOE_DECODER_FOR(i, 4)
        block.codes[4 * half + i] =
            moe_look_up_nibbles(MOE_E2M1_CODES, moe_u16_at(nibbles + 2 * i));
        block.scale[half] =
            moe_float_at(w->scale_type, w->scales, moe_scale_index(w, row, col)) * 0.5F;
    }
    return block;
}
