// Reads the weights of a matrix into registers.
#pragma once

#include "backends/cpu/matmul/blocks.h"

typedef struct {
    const moe_matrix *matrix;
    moe_block_layout layout;
    moe_block_form form;
    size_t cols;
    const uint8_t *plane[MOE_PLANES];
    size_t stride[MOE_PLANES];
    moe_quant_type scale_type;
    size_t scale_bytes;
    unsigned group_shift; // a scale covers 16 << group_shift columns, or the whole row
    float factor;
    // Decoding reads on past a row's end. From this row on, it would leave a plane.
    size_t guarded_row;
} moe_weight_reader;

moe_weight_reader MOE_ISA_NAME(moe_weight_reader_of)(const moe_matrix *matrix);

// Rows first, first + apart, and so on, of which there are no more than a register has lanes. Only
// a vector layout without zero points may have them further apart than 1.
typedef struct {
    size_t first, count, apart;
} moe_lane_rows;

// Decodes the superblock at `col`, or what the rows have left of one. Block i goes to
// out[i * MOE_PANEL_REGS]. Lanes without a row receive any finite weights.
typedef void moe_decode_kernel(const moe_weight_reader *reader, const moe_lane_rows *rows,
                               size_t col, moe_weight_block *out);
// The second is for MOE_LAYOUT_SCALAR.
moe_decode_kernel MOE_ISA_NAME(moe_decode), MOE_ISA_NAME(moe_decode_by_lane);

// Multiplies whole rows by a few tokens, without storing their blocks. It is for vector layouts
// with a factor of 1. With 16 registers, two tokens are already quicker from stored blocks.
enum { MOE_FUSED_TOKENS = MOE_REGISTERS == 32 ? 4 : 1 };
typedef void moe_rows_kernel(const moe_weight_reader *reader, const moe_lane_rows *rows,
                             const moe_operand *in, moe_reg sums[MOE_FUSED_TOKENS]);
moe_rows_kernel MOE_ISA_NAME(moe_multiply_rows);

// Whether the next function serves these rows. It decodes block `index` of a register of them.
bool MOE_ISA_NAME(moe_decodes_columns)(const moe_weight_reader *reader, size_t first_row,
                                       size_t rows);
void MOE_ISA_NAME(moe_decode_column_block)(const moe_weight_view *w, size_t first_row, size_t index,
                                           moe_weight_block *out);

// Writes the values of moe_dequantize_row for one superblock of each row, `stride` floats apart,
// with zeros beyond the last column. `out` needs room for a multiple of MOE_EXPAND_ROWS.
enum { MOE_EXPAND_ROWS = 16 };
void MOE_ISA_NAME(moe_expand)(const moe_weight_reader *reader, size_t first_row, size_t rows,
                              size_t col, float *out, size_t stride);

// 256 times the scales of `count` groups of one row of FP8.
void MOE_ISA_NAME(moe_fp8_scales)(const moe_weight_reader *reader, size_t row, size_t first_group,
                                  size_t count, float *out);

// For signed bytes shifted left by 7. As a half float, E4M3 is then 256 times too small, and has
// its sign in the exponent's top bit too. That bit must be set for NaN alone, the one magnitude
// that carries into it.
#define MOE_E4M3_AS_F16(bits) ((bits) ^ (((bits) + 0x80) & 0x4000))

// One register of plain numbers.
MOE_INLINE moe_reg moe_load_numbers(moe_quant_type type, const uint8_t *from) {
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
    bits = MOE_E4M3_AS_F16(bits);
    return moe_reg_load_f16(&bits) * moe_reg_splat(256);
}

// Sixteen weights, where `scale` is from moe_fp8_scales.
MOE_INLINE moe_vec moe_load_fp8(const uint8_t *from, float scale) {
#ifdef MOE_ISA_AVX2
    typedef uint16_t all_shorts __attribute__((vector_size(sizeof(moe_reg))));
    all_shorts bits = (all_shorts)_mm256_cvtepi8_epi16(_mm_loadu_si128((const void *)from)) << 7;
    __m256i halves = (__m256i)MOE_E4M3_AS_F16(bits);
    return (moe_vec){{_mm256_cvtph_ps(_mm256_castsi256_si128(halves)) * scale,
                      _mm256_cvtph_ps(_mm256_extracti128_si256(halves, 1)) * scale}};
#else
    moe_vec weights;
    MOE_UNROLL
    for (size_t i = 0; i < MOE_VEC_REGS; i++) {
        moe_shorts bits = moe_shorts_load_bytes(from + i * MOE_REG_LANES) << 7;
        bits = MOE_E4M3_AS_F16(bits);
        weights.reg[i] = moe_reg_load_f16(&bits) * scale;
    }
    return weights;
#endif
}
