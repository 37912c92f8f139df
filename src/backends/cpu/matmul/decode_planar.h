// Vector decoders of the types that quant/planar_blocks.h defines.
#pragma once

#include "backends/cpu/matmul/decoder.h"

// A block's little-endian stream of codes. Those that share a byte go to neighbouring words.
MOE_INLINE void moe_split_stream(moe_block_layout layout, const moe_words *stream,
                                 moe_weight_block *out) {
    moe_block_form form = moe_layout_form(layout);
    moe_quant_type type = MOE_VECTOR_LAYOUT[layout].type;
    unsigned bits = (unsigned)moe_layout_bits(layout), byte_bits = bits * form.stride;
    MOE_EACH(i, MOE_BLOCK_WORDS) {
        unsigned index = i / form.stride;
        moe_words codes =
            byte_bits < 8 ? moe_spread_field(stream, byte_bits, index) : stream[index];
        if (form.stride > 1)
            codes = codes >> i % form.stride * bits & MOE_BYTES((1 << bits) - 1);
        if (type == MOE_FP4)
            codes = moe_lookup(MOE_E2M1_CODES, codes);
        out->codes[i] =
            moe_dot_codes(codes ^ (type == MOE_I8 ? MOE_BYTES(0x80) : 0), moe_is_wide(form));
    }
}

// Number `index` of each lane's stream of them.
MOE_INLINE moe_reg moe_number_at(moe_quant_type type, const moe_words *stream, unsigned index) {
    if (type == MOE_BF16)
        return moe_reg_of_bits(stream[index / 2] << (index + 1) % 2 * 16 & 0xFFFF0000);
    if (type == MOE_F16)
        return moe_reg_of_halves(moe_field(stream, 16, index));
    if (type == MOE_F32)
        return moe_reg_of_bits(stream[index]);
    moe_words byte = moe_field(stream, 8, index);
    if (type == MOE_E8M0)
        return moe_reg_of_e8m0(byte);
    moe_words bits = (moe_words)((moe_ints)(byte << 24) >> 17);
    return moe_reg_of_halves(MOE_E4M3_AS_F16(bits)) * 256.0F;
}

__attribute__((noinline)) static void moe_read_any_numbers(moe_quant_type type, const uint8_t *from,
                                                           size_t stride, unsigned count,
                                                           moe_reg out[16]) {
    moe_words stream[16];
    MOE_KEEP_ROLLED
    for (size_t at = 0; at < count * moe_block_bytes(type); at += 16)
        moe_gather(from + at, stride, stream + at / 4);
    MOE_KEEP_ROLLED
    for (unsigned i = 0; i < count; i++)
        out[i] = moe_number_at(type, stream, i);
}

// The `count` numbers that a superblock has in the plane of scales or of biases. They take up a
// line only every few superblocks, so each `turn` asks for the next line of a quarter of the rows.
MOE_INLINE void moe_read_numbers(const moe_decoder *d, moe_plane plane, moe_quant_type type,
                                 size_t turn, unsigned count, moe_reg out[16]) {
    size_t stride = d->stride[plane], first = turn % 4 * MOE_REG_LANES / 4;
    MOE_EACH(i, (MOE_REG_LANES + 3) / 4)
        __builtin_prefetch(d->plane[plane] + (first + i) * stride + MOE_CACHE_LINE);
    if (type != MOE_BF16 || count > 8) {
        moe_read_any_numbers(type, d->plane[plane], stride, count, out);
        return;
    }
    moe_words stream[4];
    moe_gather(d->plane[plane], stride, stream);
    MOE_EACH(i, 4)
        out[i] = moe_number_at(MOE_BF16, stream, i);
    if (count > 4)
        MOE_EACH(i, 4)
            out[4 + i] = moe_number_at(MOE_BF16, stream, 4 + i);
}

// Those of MOE_INT_ZP at 4 bits. Lanes past the matrix take its last row's.
MOE_INLINE moe_reg moe_read_zero_points(const moe_weight_reader *reader, size_t first_row,
                                        size_t col) {
    const moe_matrix *matrix = reader->matrix;
    uint32_t groups = (uint32_t)moe_ceil_div(matrix->cols, matrix->group);
    uint32_t last = (uint32_t)matrix->stored_rows - 1;
    moe_words row = moe_lane_index() + (uint32_t)(matrix->first_row + first_row);
    row = moe_words_select(moe_words_below(row, last), row, moe_words_splat(last));
    moe_words words = moe_words_at(reader->plane[MOE_OFFSETS],
                                   row / 8 * groups + (uint32_t)(col / matrix->group));
    return moe_reg_of_ints(words >> row % 8 * 4 & 15);
}

MOE_INLINE void moe_decode_planar(moe_decoder *d, const moe_weight_reader *reader, size_t first_row,
                                  size_t col) {
    moe_quant_type type = MOE_VECTOR_LAYOUT[d->layout].type;
    unsigned bits = (unsigned)moe_layout_bits(d->layout), shift = reader->group_shift;
    unsigned halves = MOE_VECTOR_LAYOUT[d->layout].halved ? 2 : 1;
    unsigned count = (((unsigned)d->blocks * 2 - 1) >> shift) + 1;
    size_t turn = (first_row * reader->cols + col) / MOE_SUPERBLOCK;
    moe_reg scales[16], biases[16];
    moe_read_numbers(d, MOE_SCALES, reader->scale_type, turn, count, scales);
    if (type == MOE_AFFINE)
        moe_read_numbers(d, MOE_OFFSETS, reader->scale_type, turn, count, biases);
    if (halves == 2 && reader->cols - col < d->blocks * MOE_BLOCK) // the row ends within a block
        scales[count - 1] = moe_reg_zero();
    // Narrow codes are read for two blocks at once.
    unsigned together = bits <= 4 ? 2 : 1;
    MOE_KEEP_ROLLED
    for (size_t first = 0; first < d->blocks; first += together) {
        moe_words stream[8] = {0};
        moe_read(d, first * 4 * bits, together * bits, stream);
        MOE_EACH(i, together) {
            size_t block = first + i;
            if (i && block == d->blocks)
                return;
            moe_weight_block out;
            MOE_EACH(half, halves) {
                out.scale[half] =
                    scales[(2 * block + half) >> shift] * (type == MOE_FP4 ? 0.5F : 1);
            }
            if (type == MOE_AFFINE)
                out.offset[0] = biases[2 * block >> shift];
            else if (type == MOE_INT)
                out.offset[0] = out.scale[0] * -(float)(1U << bits >> 1);
            else if (type == MOE_INT_ZP)
                out.offset[0] = out.scale[0] *
                                -moe_read_zero_points(reader, first_row, col + block * MOE_BLOCK);
            moe_split_stream(d->layout, stream + (size_t)i * bits, &out);
            moe_put_block(d, block, &out);
        }
    }
}
