// Blocks of weights and of activations in registers, one block to a lane, and how they meet.
#pragma once

#include "backends/cpu/matmul/kernels.h"
#include "backends/cpu/matmul/words/words.h"

enum {
    MOE_RUN = MOE_REG_LANES * MOE_BLOCK, // columns of the consecutive blocks that fill a register
    MOE_PANEL_REGS = 2,                  // across a panel
    MOE_CACHE_LINE = 64,
};

// Before a short loop that is not worth the code that unrolling it would make.
#define MOE_KEEP_ROLLED _Pragma("GCC unroll 1")

typedef struct {
    moe_words codes[MOE_BLOCK_WORDS];
    moe_reg scale[2], offset[2]; // of each part
} moe_weight_blocks;

typedef struct {
    moe_words codes[MOE_BLOCK_WORDS];
    moe_reg scale;
    struct {
        moe_words start; // of moe_dot's sums: minus the weights' zero times the sum of the codes
        moe_reg total;   // the sum of the codes, times `scale` except in CUDA's order
    } part[2];
} moe_token_blocks;

_Static_assert(sizeof(moe_token_blocks) == (size_t)MOE_PREPARED_BLOCK * MOE_REG_LANES,
               "the workspace is sized by it");

// Rows so short that several fill a run are streamed as if they were one.
MOE_INLINE size_t moe_rows_in_run(size_t cols) {
    return cols >= MOE_BLOCK && MOE_RUN % cols == 0 ? MOE_RUN / cols : 1;
}

// One code of each block as moe_dequantize_row gives it.
MOE_INLINE moe_reg moe_weight_value(moe_block_form form, const moe_weight_blocks *blocks,
                                    size_t word, size_t byte, float factor) {
    size_t part = word * form.parts / MOE_BLOCK_WORDS;
    moe_words codes = blocks->codes[word] >> 8 * (unsigned)byte & 0xFF;
    if (form.offset)
        return moe_reg_fma(blocks->scale[part], moe_reg_of_ints(codes), blocks->offset[part]) *
               factor;
    return blocks->scale[part] * moe_reg_of_ints(codes - form.zero) * factor;
}

// Puts decoded blocks in the form that moe_dot and moe_fold take, where the zero is taken from
// every code and the offset makes up for it.
MOE_INLINE void moe_make_ready(moe_block_form form, moe_weight_blocks *weights) {
    MOE_UNROLL
    for (size_t i = 0; i < MOE_BLOCK_WORDS; i++)
        weights->codes[i] = moe_dot_codes(weights->codes[i], moe_is_wide(form));
    MOE_UNROLL
    for (size_t part = 0; part < 2; part++)
        if (form.zero)
            weights->offset[part] =
                moe_reg_fma(moe_reg_splat(form.zero), weights->scale[part], weights->offset[part]);
}

// Adds one part of a block to a sum. Every integer kernel ends in this.
MOE_INLINE moe_reg moe_fold(moe_block_form form, moe_reg sum, moe_words dot, moe_reg weight_scale,
                            moe_reg weight_offset, moe_reg token_scale, moe_reg token_total) {
    sum = moe_reg_fma(moe_reg_of_ints(moe_dot_result(dot, moe_is_wide(form))),
                      weight_scale * token_scale, sum);
    if (form.offset)
        sum = moe_reg_fma(weight_offset, token_total, sum);
    return sum;
}

// Kernels pad with zeros in different places, which could change nothing but the sign of a zero
// sum. Adding zero settles that.
#define MOE_FINISH(sum, factor) ((sum) * (factor) + 0.0F)

// The 16 sums of a dot product meet in a tree. Taken in this order, neighbours meet first.
MOE_INLINE size_t moe_reverse_4_bits(size_t lane) {
    return 0xF7B3D591E6A2C480 >> 4 * lane & 15;
}

// Panels, and the tokens prepared for them, keep their `count` slots in the order of their use.
MOE_INLINE size_t moe_panel_slot(size_t index, size_t count) {
    return moe_reverse_4_bits(index % MOE_LANES) * moe_slot_depth(count) + index / MOE_LANES;
}

// Asks for bytes that need not exist.
MOE_INLINE void moe_prefetch(const uint8_t *from, size_t bytes) {
    MOE_UNROLL
    for (size_t done = 0; done < bytes; done += MOE_CACHE_LINE)
        __builtin_prefetch(from + done);
}
