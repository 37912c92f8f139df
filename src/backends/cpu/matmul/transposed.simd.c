// Tokens times weights that are summed down their columns. Every output is one chain of
// multiply-adds in row order, so lanes never meet, and may hold the columns in any order.
#include "backends/cpu/matmul/weight_reader.h"
#include "ops/view.h"

enum {
    STRIDE = MOE_RUN + 16, // floats between rows, padded to spread them over the cache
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
    for (size_t col = 0; col < MOE_RUN; col += (size_t)SUMS / MANY_TOKENS * MOE_REG_LANES)
        for (size_t t = 0; t < many; t += MANY_TOKENS)
            add_patch(weights + col, rows, in.data + t * in.row_stride, in.row_stride, MANY_TOKENS,
                      sums + t * STRIDE + col);
    for (size_t col = 0; col < MOE_RUN; col += (size_t)SUMS * MOE_REG_LANES)
        for (size_t t = many; t < in.rows; t++)
            add_patch(weights + col, rows, in.data + t * in.row_stride, 0, 1,
                      sums + t * STRIDE + col);
}

// For a token or two, dequantizing into registers costs less than storing the weights for reuse.
MOE_INLINE void add_blocks(moe_block_form form, const moe_weight_blocks *blocks, size_t rows,
                           float factor, const float *in, float *sums) {
    enum { VALUES = 8 };
    for (size_t word = 0; word < MOE_BLOCK_WORDS; word += VALUES / 4) {
        moe_reg patch[VALUES];
        MOE_UNROLL
        for (size_t i = 0; i < VALUES; i++)
            patch[i] =
                moe_reg_load(sums + moe_code_column(form, word + i / 4, i % 4) * MOE_REG_LANES);
        for (size_t row = 0; row < rows; row++) {
            MOE_UNROLL
            for (size_t i = 0; i < VALUES; i++)
                patch[i] =
                    moe_reg_fma(moe_weight_value(form, &blocks[row], word + i / 4, i % 4, factor),
                                moe_reg_splat(in[row]), patch[i]);
        }
        MOE_UNROLL
        for (size_t i = 0; i < VALUES; i++)
            moe_reg_store(sums + moe_code_column(form, word + i / 4, i % 4) * MOE_REG_LANES,
                          patch[i]);
    }
}

static void add_coded_rows(const moe_weight_reader *reader, size_t first_row, size_t col,
                           moe_view in, float *sums) {
    moe_block_form form = reader->form;
    moe_weight_blocks blocks[MOE_EXPAND_ROWS];
    MOE_ISA_NAME(moe_unpack)(reader, first_row, in.width, col, blocks);
    for (size_t t = 0; t < in.rows; t++, sums += STRIDE) {
        const float *token = moe_view_at(in, t, 0);
        if (reader->factor == 1)
            add_blocks(form, blocks, in.width, 1, token, sums);
        else
            add_blocks(form, blocks, in.width, reader->factor, token, sums);
    }
}

static void multiply_run(const moe_weight_reader *reader, const moe_transposed_tile *tile,
                         size_t col, float *scratch) {
    size_t tokens = tile->in.rows;
    float *sums = scratch, *weights = scratch + tokens * STRIDE;
    // A few tokens do best with weights that stay in the first cache, many with long chains.
    size_t step = tokens < MANY_TOKENS ? MOE_EXPAND_ROWS : MOE_TRANSPOSED_ROWS;
    memset(sums, 0, tokens * STRIDE * sizeof(float));
    for (size_t first = 0; first < tile->in.width; first += step) {
        size_t rows = moe_min(tile->in.width - first, step);
        moe_view in = moe_view_part(tile->in, first, rows);
        if (tokens <= 2 && reader->layout != MOE_LAYOUT_FLOATS) {
            add_coded_rows(reader, tile->first_row + first, col, in, sums);
            continue;
        }
        for (size_t i = 0; i < rows; i += MOE_EXPAND_ROWS) {
            size_t row = tile->first_row + first + i, count = moe_min(rows - i, MOE_EXPAND_ROWS);
            MOE_ISA_NAME(moe_expand)(reader, row, count, col, false, weights + i * STRIDE, STRIDE);
        }
        add_rows(weights, rows, in, sums);
    }
    for (size_t t = 0; t < tokens; t++) {
        MOE_ISA_NAME(moe_sort_run)(reader, sums + t * STRIDE);
        memcpy(moe_view_at(tile->out, t, 0) + col, sums + t * STRIDE,
               moe_min(reader->cols - col, MOE_RUN) * sizeof(float));
    }
}

void MOE_ISA_NAME(moe_multiply_transposed)(const moe_transposed_tile *tile, void *scratch) {
    moe_weight_reader reader = MOE_ISA_NAME(moe_weight_reader_of)(tile->weights);
    size_t end = moe_min(tile->first_col + MOE_STRETCH, reader.cols);
    for (size_t col = tile->first_col; col < end; col += MOE_RUN)
        multiply_run(&reader, tile, col, scratch);
}
