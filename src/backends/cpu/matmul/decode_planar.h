// Vector decoders of the types that quant/planar_blocks.h defines.
#pragma once

#include "backends/cpu/matmul/run.h"

// Field `index` of a stream of four `bits`-wide numbers to a field, with each number in a byte.
MOE_INLINE moe_words moe_spread_field(const moe_words *stream, unsigned bits, unsigned index) {
    unsigned word = index * 4 * bits / 32, shift = index * 4 * bits % 32;
    moe_words field = stream[word] >> shift;
    if (shift + 4 * bits > 32)
        field |= stream[word + 1] << (32 - shift);
    uint32_t pair = (1U << 2 * bits) - 1, ones = ((1U << bits) - 1) * 0x00010001;
    field = (field & pair) | (field << (16 - 2 * bits) & pair << 16);
    return (field & ones) | (field << (8 - bits) & ones << 8);
}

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
