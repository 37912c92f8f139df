// Vector decoders of the types that quant/planar_blocks.h defines.
#pragma once

#include "backends/cpu/matmul/run.h"

// A little-endian stream of codes. Those that share a byte go to neighbouring words.
MOE_INLINE void moe_decode_stream(moe_run run, moe_block_form form, moe_weight_blocks *out) {
    unsigned bits = (unsigned)run.eight_blocks / 32, byte_bits = bits * form.stride;
    moe_words stream[8] = {0};
    moe_read_own(run, 0, stream);
    if (bits > 4)
        moe_read_own(run, 16, stream + 4);
    MOE_EACH_WORD(i) {
        unsigned index = i / form.stride;
        moe_words bytes = stream[index];
        if (byte_bits < 8)
            bytes = moe_spread_field(stream, byte_bits, index);
        if (form.stride > 1)
            bytes = bytes >> i % form.stride * bits & MOE_BYTES((1 << bits) - 1);
        out->codes[i] = bytes;
    }
}

// For groups of a block or more.
MOE_INLINE moe_reg moe_read_scales(const moe_weight_reader *reader, const uint8_t *from) {
    moe_words groups = moe_lane_index() * 2 >> reader->group_shift;
    if (__builtin_expect(reader->scale_type == MOE_BF16, 1))
        return moe_pick_bf16(from, groups);
    return moe_reg_permute(moe_load_numbers(reader->scale_type, from), groups);
}

MOE_INLINE void moe_decode_fp4_scales(const moe_weight_reader *reader, const uint8_t *from,
                                      unsigned parts, moe_weight_blocks *out) {
    moe_reg half = moe_reg_splat(0.5F), first = moe_load_numbers(reader->scale_type, from) * half;
    out->scale[0] = first;
    if (parts == 1)
        return;
    from += MOE_REG_LANES * reader->scale_bytes;
    moe_reg second = moe_load_numbers(reader->scale_type, from) * half;
    MOE_UNROLL
    for (unsigned part = 0; part < 2; part++) {
        moe_words index = moe_lane_index() * 2 + part;
        out->scale[part] = moe_reg_of_bits(moe_words_select(
            moe_words_below(index, MOE_REG_LANES), moe_words_of_bits(moe_reg_permute(first, index)),
            moe_words_of_bits(moe_reg_permute(second, index))));
    }
}

// Those of MOE_INT_ZP at 4 bits. Lanes and rows past the matrix take its last.
MOE_INLINE moe_reg moe_read_zero_points(const moe_weight_reader *reader, moe_block_cursor at) {
    size_t row = moe_min(reader->first_row + at.row, reader->matrix->stored_rows - 1);
    moe_words group = (moe_lane_index() + (uint32_t)at.block) * 2 >> reader->group_shift;
    group = moe_words_select(moe_words_below(group, reader->groups), group,
                             moe_words_splat(reader->groups - 1));
    moe_words words =
        moe_words_at(reader->plane[MOE_OFFSETS] + row / 8 * reader->groups * 4, group);
    return moe_reg_of_ints(words >> (unsigned)row % 8 * 4 & 15);
}
