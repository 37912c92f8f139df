// Quantizes a token for integer weights. Each lane takes a block, so that none has to be reduced.
#include "backends/cpu/matmul/blocks.h"

enum {
    COLS = MOE_REG_LANES * MOE_BLOCK,
    // The blocks of a register that go to one superblock.
    TOGETHER = MOE_REG_LANES < 8 ? MOE_REG_LANES : 8,
    SQUARE = MOE_REG_LANES > 8 ? MOE_REG_LANES : 8,
};

typedef struct {
    moe_words codes[SQUARE];
    moe_reg step, total[2];
    moe_words start[2], bias[2];
} lane_blocks;

MOE_INLINE void round_to_codes(moe_block_form form, const moe_reg columns[MOE_BLOCK],
                               lane_blocks *out) {
    // Magnitudes rank as their bits do, with NaN on top.
    moe_words top = {0};
    for (size_t i = 0; i < MOE_BLOCK; i++)
        top = moe_words_max(top, moe_words_of_bits(columns[i]) & INT32_MAX);
    moe_reg largest = moe_reg_of_bits(top), poison = largest * moe_reg_zero(); // NaN unless finite
    out->step = largest / moe_reg_splat(127) + poison;
    moe_reg inverse = moe_reg_if_less(largest, moe_reg_splat(0x1p-120F), moe_reg_zero(),
                                      moe_reg_splat(127) / largest);
    for (size_t word = 0; word < MOE_BLOCK_WORDS; word++) {
        moe_words codes = {0};
        MOE_EACH(byte, 4) {
            // The addition rounds to an integer, and leaves it in the lowest bits.
            moe_reg rounded = columns[moe_code_column(form, word, byte)] * inverse + MOE_FLOAT_BASE;
            codes |= (moe_words_of_bits(rounded) & 0xFF) << 8 * byte;
        }
        out->codes[word] = codes;
    }
}

// moe_dot meets codes that have lost their zero where its instruction needs them signed. Sums of 16
// bits take it off at their start, to stay in range, and the bias puts right what that took
// wrongly.
static void sum_parts(moe_block_form form, lane_blocks *out) {
    bool wide = moe_is_wide(form), in_shorts = moe_dot_sums_shorts(wide);
    uint32_t taken = in_shorts || (wide && MOE_DOT_SIGNS_WIDE) ? form.codes.zero : 0;
    const moe_words *codes = out->codes;
    for (size_t part = 0; part < form.parts; part++) {
        moe_words zeros = {0}, sum = {0};
        for (size_t word = 0; word < MOE_BLOCK_WORDS; word += form.parts, codes++) {
            if (in_shorts)
                zeros = moe_dot(zeros, moe_words_splat(MOE_BYTES(taken)), *codes, false);
            sum = moe_dot(sum, moe_words_splat(MOE_BYTES(1)), *codes, false);
        }
        sum = moe_dot_result(sum, false);
        out->total[part] = moe_reg_of_ints(sum);
        out->bias[part] = sum * (taken - moe_summed_zero(form)) + MOE_FLOAT_BASE_BITS;
        out->start[part] = in_shorts ? moe_negate_shorts(zeros) : out->bias[part];
    }
    if (form.parts == 2 && !form.codes.halved)
        out->total[0] += out->total[1];
}

MOE_INLINE void copy_lanes(void *to, size_t block, const void *reg, size_t lane) {
    memcpy((uint32_t *)to + block, (const uint32_t *)reg + lane, TOGETHER * sizeof(uint32_t));
}

static void store(const moe_operand *operand, size_t token, size_t col, const lane_blocks *blocks) {
    uint32_t by_block[MOE_REG_LANES][SQUARE];
    for (size_t word = 0; word < MOE_BLOCK_WORDS; word += MOE_REG_LANES)
        moe_transpose(&by_block[0][word], sizeof *by_block, &blocks->codes[word],
                      sizeof(moe_words));
    for (size_t lane = 0; lane < MOE_REG_LANES && col < operand->cols;
         lane += TOGETHER, col += (size_t)TOGETHER * MOE_BLOCK) {
        moe_token_superblock *to = moe_token_superblocks(operand, col) + token;
        size_t block = col % MOE_SUPERBLOCK / MOE_BLOCK;
        MOE_EACH(i, TOGETHER)
            memcpy(to->codes[block + i], by_block[lane + i], MOE_BLOCK);
        copy_lanes(to->step, block, &blocks->step, lane);
        for (size_t part = 0; part < operand->form.parts; part++) {
            copy_lanes(to->total[part], block, &blocks->total[part], lane);
            copy_lanes(to->start[part], block, &blocks->start[part], lane);
            copy_lanes(to->bias[part], block, &blocks->bias[part], lane);
        }
    }
}

void MOE_ISA_NAME(moe_quantize_token)(const moe_operand *operand, size_t token) {
    lane_blocks blocks = {0};
    for (size_t col = 0; col < operand->cols; col += COLS) {
        const float *from = operand->tokens[token] + col;
        float padded[COLS];
        if (operand->cols - col < COLS) {
            memset(padded, 0, sizeof padded);
            from = memcpy(padded, from, (operand->cols - col) * sizeof(float));
        }
        moe_reg columns[MOE_BLOCK];
        for (size_t i = 0; i < MOE_BLOCK; i += MOE_REG_LANES)
            moe_transpose(&columns[i], sizeof(moe_reg), from + i, MOE_BLOCK * sizeof(float));
        round_to_codes(operand->form, columns, &blocks);
        sum_parts(operand->form, &blocks);
        store(operand, token, col, &blocks);
    }
}
