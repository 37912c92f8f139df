// Quantizes and arranges activations.
//
// For streaming, each token is a padded row of floats, or of moe_token_blocks with a run in each.
// For panels, a register holds one column, or one block, of as many tokens as it has lanes; each
// such set of tokens has its registers in the order of moe_panel_slot.
#include "backends/cpu/matmul/blocks.h"

typedef float lane_blocks[MOE_REG_LANES][MOE_BLOCK];

MOE_INLINE void transpose_blocks(const float *blocks, moe_reg columns[MOE_BLOCK]) {
    for (size_t first = 0; first < MOE_BLOCK; first += MOE_REG_LANES)
        moe_transpose(&columns[first], sizeof(moe_reg), blocks + first, MOE_BLOCK * sizeof(float));
}

static void sum_parts(moe_block_form form, moe_reg scale, moe_token_blocks *out) {
    bool wide = moe_is_wide(form);
    moe_words zeros = moe_dot_codes(moe_words_splat(form.zero * 0x01010101U), wide);
    const moe_words *codes = out->codes;
    for (size_t part = 0; part < form.parts; part++) {
        moe_words start = {0}, sum = {0};
        for (size_t word = 0; word < MOE_BLOCK_WORDS; word += form.parts, codes++) {
            start = moe_dot(start, zeros, *codes, wide);
            sum = moe_dot(sum, moe_words_splat(0x01010101), *codes, false);
        }
        out->part[part].start = moe_dot_negate(start, wide);
        out->part[part].total = scale * moe_reg_of_ints(moe_dot_result(sum, false));
    }
}

// `blocks` has one block for each lane.
static void quantize(const moe_operand *operand, const float *blocks, moe_token_blocks *out) {
    moe_block_form form = operand->form;
    moe_reg columns[MOE_BLOCK];
    transpose_blocks(blocks, columns);
    // Magnitudes rank as their bits do, with NaN on top.
    moe_words top = {0};
    for (size_t i = 0; i < MOE_BLOCK; i++)
        top = moe_words_max(top, moe_words_of_bits(columns[i]) & INT32_MAX);
    moe_reg largest = moe_reg_of_bits(top), poison = largest * moe_reg_zero(); // NaN unless finite
    out->scale = largest / moe_reg_splat(127) + poison;
    moe_reg inverse = moe_reg_if_less(largest, moe_reg_splat(0x1p-120F), moe_reg_zero(),
                                      moe_reg_splat(127) / largest);
    for (size_t word = 0; word < MOE_BLOCK_WORDS; word++) {
        moe_words codes = {0};
        MOE_UNROLL
        for (unsigned byte = 0; byte < 4; byte++) {
            // The addition rounds to an integer, and leaves it in the lowest bits.
            moe_reg rounded =
                columns[moe_code_column(form, word, byte)] * inverse + moe_reg_splat(0x1.8p23F);
            codes |= (moe_words_of_bits(rounded) & 0xFF) << 8 * byte;
        }
        out->codes[word] = codes;
    }
    sum_parts(form, operand->in_cuda_order ? moe_reg_splat(1) : out->scale, out);
}

static void prepare_stream(const moe_operand *operand, size_t token) {
    size_t cols = operand->cols;
    const float *from = operand->tokens[token];
    if (!operand->form.parts) {
        float *to = moe_prepared_token(operand, token);
        memcpy(to, from, cols * sizeof(float));
        memset(to + cols, 0, (moe_round_up(cols, MOE_LANES) - cols) * sizeof(float));
        return;
    }
    moe_token_blocks *to = moe_prepared_token(operand, token);
    for (; cols >= MOE_RUN; cols -= MOE_RUN, from += MOE_RUN)
        quantize(operand, from, to++);
    if (cols) {
        float rest[MOE_RUN] = {0};
        for (size_t copy = 0; copy < moe_rows_in_run(operand->cols); copy++)
            memcpy(rest + copy * cols, from, cols * sizeof(float));
        quantize(operand, rest, to);
    }
}

static void prepare_lanes(const moe_operand *operand, size_t first) {
    size_t cols = operand->cols, tokens = moe_min(operand->count - first, MOE_REG_LANES);
    size_t blocks = moe_ceil_div(cols, MOE_BLOCK);
    void *to = moe_prepared_token(operand, first);
    lane_blocks staged = {{0}};
    for (size_t block = 0; block < blocks; block++) {
        size_t col = block * MOE_BLOCK, count = moe_min(cols - col, MOE_BLOCK);
        for (size_t lane = 0; lane < tokens; lane++) {
            const float *from = operand->tokens[first + lane] + col;
            for (size_t i = 0; i < MOE_BLOCK; i += MOE_REG_LANES)
                moe_reg_store(&staged[lane][i],
                              i < count ? moe_reg_load_part(from + i, count - i) : moe_reg_zero());
        }
        if (operand->form.parts) {
            quantize(operand, (const float *)staged,
                     (moe_token_blocks *)to + moe_panel_slot(block, blocks));
            continue;
        }
        moe_reg columns[MOE_BLOCK];
        transpose_blocks((const float *)staged, columns);
        for (size_t i = 0; i < count; i++)
            ((moe_reg *)to)[moe_panel_slot(col + i, cols)] = columns[i];
    }
}

void MOE_ISA_NAME(moe_prepare)(const moe_operand *operand, size_t first) {
    if (!operand->panels) {
        prepare_stream(operand, first);
        return;
    }
    size_t end = moe_min(first + MOE_TOKEN_GROUP, operand->count);
    for (; first < end; first += MOE_REG_LANES)
        prepare_lanes(operand, first);
}
