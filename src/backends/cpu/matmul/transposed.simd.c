// Tokens times weights that are summed down their columns. Every output is one chain of
// multiply-adds in row order, so lanes never meet.
#include "backends/cpu/matmul/weight_reader.h"
#include "ops/view.h"

enum {
    STRIDE = MOE_SUPERBLOCK + 16, // floats between rows, padded to spread them over the cache
    SUMS = MOE_REGISTERS / 2,
    MANY_TOKENS = SUMS / 2,
};

MOE_INLINE void add_patch(const float *weights, size_t rows, const float *in, size_t in_stride,
                          size_t tokens, float *sums) {
    size_t regs = SUMS / tokens;
    moe_reg patch[SUMS];
    MOE_UNROLL
    for (size_t i = 0; i < SUMS; i++)
        patch[i] = moe_reg_load(sums + i / regs * STRIDE + i % regs * MOE_REG_LANES);
    for (size_t row = 0; row < rows; row++) {
        MOE_UNROLL
        for (size_t i = 0; i < SUMS; i++)
            patch[i] = moe_reg_fma(moe_reg_load(weights + row * STRIDE + i % regs * MOE_REG_LANES),
                                   moe_reg_splat(in[i / regs * in_stride + row]), patch[i]);
    }
    MOE_UNROLL
    for (size_t i = 0; i < SUMS; i++)
        moe_reg_store(sums + i / regs * STRIDE + i % regs * MOE_REG_LANES, patch[i]);
}

static void add_rows(const float *weights, size_t rows, moe_view in, float *sums) {
    size_t many = moe_round_down(in.rows, MANY_TOKENS);
    for (size_t col = 0; col < MOE_SUPERBLOCK; col += (size_t)SUMS / MANY_TOKENS * MOE_REG_LANES)
        for (size_t t = 0; t < many; t += MANY_TOKENS)
            add_patch(weights + col, rows, in.data + t * in.row_stride, in.row_stride, MANY_TOKENS,
                      sums + t * STRIDE + col);
    for (size_t col = 0; col < MOE_SUPERBLOCK; col += (size_t)SUMS * MOE_REG_LANES)
        for (size_t t = many; t < in.rows; t++)
            add_patch(weights + col, rows, in.data + t * in.row_stride, 0, 1,
                      sums + t * STRIDE + col);
}

void MOE_ISA_NAME(moe_multiply_transposed)(const moe_transposed_tile *tile, void *scratch) {
    moe_weight_reader reader = MOE_ISA_NAME(moe_weight_reader_of)(tile->weights);
    size_t tokens = tile->in.rows, col = tile->first_col;
    float *sums = scratch, *weights = sums + tokens * STRIDE;
    // A few tokens do best with weights that stay in the first cache, many with long chains.
    size_t step = tokens < MANY_TOKENS ? MOE_EXPAND_ROWS : MOE_TRANSPOSED_ROWS;
    memset(sums, 0, tokens * STRIDE * sizeof(float));
    for (size_t first = 0; first < tile->in.width; first += step) {
        size_t rows = moe_min(tile->in.width - first, step);
        for (size_t i = 0; i < rows; i += MOE_EXPAND_ROWS) {
            size_t row = tile->first_row + first + i, count = moe_min(rows - i, MOE_EXPAND_ROWS);
            MOE_ISA_NAME(moe_expand)(&reader, row, count, col, weights + i * STRIDE, STRIDE);
        }
        add_rows(weights, rows, moe_view_part(tile->in, first, rows), sums);
    }
    for (size_t t = 0; t < tokens; t++)
        memcpy(moe_view_at(tile->out, t, 0) + col, sums + t * STRIDE,
               moe_min(reader.cols - col, MOE_SUPERBLOCK) * sizeof(float));
}
