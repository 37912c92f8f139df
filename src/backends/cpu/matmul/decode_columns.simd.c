// Vector decoders of GPTQ and AWQ, as quant/planar_blocks.h defines them. Their neighbouring rows
// are neighbours in memory, so a register takes the same block of consecutive rows.
#include "backends/cpu/matmul/decoder.h"

// Each lane's place in a stream that has a number for each row.
MOE_INLINE moe_words places_of(const moe_weight_view *w, size_t row) {
    moe_words rows = moe_lane_index() + (uint32_t)row;
    if (w->encoding != MOE_AWQ)
        return rows;
    return rows / 8 * 8 + rows % 8 / 2 + rows % 2 * 4;
}

MOE_INLINE void read_gptq(const moe_weight_view *w, unsigned bits, size_t row, size_t index,
                          moe_weight_block *out) {
    moe_words stream[MOE_BLOCK_WORDS] = {0};
    MOE_UNROLL
    for (size_t i = 0; i < bits; i++)
        memcpy(&stream[i], w->codes + 4 * ((index * bits + i) * w->stored_rows + row),
               sizeof *stream);
    MOE_EACH(i, MOE_BLOCK_WORDS)
        out->codes[i] = bits == 8 ? stream[i] : moe_spread_field(stream, bits, i);
}

MOE_INLINE void read_awq(const moe_weight_view *w, size_t row, size_t index,
                         moe_weight_block *out) {
    size_t step = w->stored_rows / 2;
    const uint8_t *from = w->codes + step * index * MOE_BLOCK + row / 8 * 4;
    moe_words shift = places_of(w, row) % 8 * 4;
    MOE_EACH(i, MOE_BLOCK_WORDS) {
        moe_words codes = {0};
        MOE_UNROLL
        for (unsigned byte = 0; byte < 4; byte++, from += step) {
            moe_words words = moe_words_splat(moe_u32_at(from));
            if (MOE_REG_LANES > 8)
                words = moe_words_select(moe_words_below(moe_lane_index(), 8), words,
                                         moe_words_splat(moe_u32_at(from + 4)));
            codes |= (words >> shift & 15) << 8 * byte;
        }
        out->codes[i] = codes;
    }
}

bool MOE_ISA_NAME(moe_decodes_columns)(const moe_weight_reader *reader, size_t first_row,
                                       size_t rows) {
    const moe_matrix *matrix = reader->matrix;
    return moe_is_column_major(matrix->encoding) && (matrix->bits == 4 || matrix->bits == 8) &&
           !reader->form.codes.halved && rows == MOE_REG_LANES &&
           (matrix->first_row + first_row) % MOE_REG_LANES == 0;
}

void MOE_ISA_NAME(moe_decode_column_block)(const moe_weight_view *w, size_t first_row, size_t index,
                                           moe_weight_block *out) {
    size_t row = w->first_row + first_row,
           first = (uint32_t)index * MOE_BLOCK / w->group * (size_t)w->stored_rows;
    moe_words bit = places_of(w, row) * w->bits;
    moe_words zeros = moe_words_at(w->offsets + first * w->bits / 8, bit / 32) >> bit % 32;
    zeros = (zeros + (uint32_t)(w->encoding == MOE_GPTQ)) & ((1U << w->bits) - 1);
    out->scale[0] = moe_load_numbers(w->scale_type, w->scales + (first + row) * w->scale_bytes);
    out->offset[0] = out->scale[0] * -moe_reg_of_ints(zeros);
    if (w->encoding == MOE_AWQ)
        read_awq(w, row, index, out);
    else if (w->bits == 4)
        read_gptq(w, 4, row, index, out);
    else
        read_gptq(w, 8, row, index, out);
}
