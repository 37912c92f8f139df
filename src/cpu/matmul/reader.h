// Reads the weights of a matrix into registers.
#pragma once

#include "cpu/matmul/blocks.h"

typedef struct {
    const moe_matrix *matrix;
    moe_coding coding;
    size_t cols;
    const uint8_t *plane[MOE_PLANES];
    size_t stride[MOE_PLANES];
    moe_encoding scale_type;
    size_t scale_bytes;
    unsigned group_shift; // a scale covers 16 << group_shift columns
    float factor;
    // Decoding reads on past a row's end. From this row on, it would leave a plane.
    size_t guarded_row;
} moe_reader;

moe_reader MOE_ISA_NAME(moe_reader_of)(const moe_matrix *matrix);

// Decodes the run that starts at column `col`, for each of `rows` rows. Scales and offsets beyond
// the last column are zero.
void MOE_ISA_NAME(moe_unpack)(const moe_reader *reader, size_t first_row, size_t rows, size_t col,
                              moe_weight_blocks *out);

enum { MOE_EXPAND_ROWS = 16 };

// Writes the values of moe_dequantize_row for one run of each row, `stride` floats apart, with
// zeros beyond the last column. There are at most MOE_EXPAND_ROWS. Unless `in_order`, each row is
// left as it is cheapest to make, for moe_sort_run to put right.
void MOE_ISA_NAME(moe_expand)(const moe_reader *reader, size_t first_row, size_t rows, size_t col,
                              bool in_order, float *out, size_t stride);
void MOE_ISA_NAME(moe_sort_run)(const moe_reader *reader, float *run);

// One register of plain numbers.
MOE_INLINE moe_reg moe_load_numbers(moe_encoding type, const uint8_t *from) {
    if (type == MOE_BF16)
        return moe_reg_load_bf16(from);
    if (type == MOE_F16)
        return moe_reg_load_f16(from);
    if (type == MOE_F32)
        return moe_reg_load(from);
    moe_shorts bits = moe_shorts_load_bytes(from) << 7;
    if (type == MOE_E8M0) {
        bits &= 0x7F80;
        bits |= (moe_shorts)(bits == 0) & 0x40;
        return moe_reg_load_bf16(&bits);
    }
    // As a half float, E4M3 is 256 times too small, and has its sign in the exponent's top bit too.
    // That bit must be set for NaN alone, the one magnitude that carries into it.
    bits ^= (bits + 0x80) & 0x4000;
    return moe_reg_load_f16(&bits) * moe_reg_splat(256);
}
