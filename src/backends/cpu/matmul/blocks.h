// Blocks of weights and of activations, as the integer kernels hold them.
#pragma once

#include "backends/cpu/matmul/kernels.h"
#include "backends/cpu/simd/words/words.h"

enum {
    MOE_PANEL_REGS = 2, // across a panel
    MOE_ROWS_OF_PANEL = MOE_PANEL_REGS * MOE_REG_LANES,
};

_Static_assert(MOE_PANEL_ROWS % MOE_ROWS_OF_PANEL == 0, "the scratch is sized by it");

// The same block of consecutive rows, one to a lane. The codes have passed through moe_dot_codes.
typedef struct {
    moe_words codes[MOE_BLOCK_WORDS];
    moe_reg scale[2], offset[2]; // of each half, if the type is halved
} moe_weight_block;

// A superblock of one token. All but the codes are by part, and then by block.
typedef struct {
    uint32_t codes[MOE_SUPERBLOCK_BLOCKS][MOE_BLOCK_WORDS];
    float step[MOE_SUPERBLOCK_BLOCKS];
    float total[2][MOE_SUPERBLOCK_BLOCKS];    // the sum of the codes that meet one scale
    uint32_t start[2][MOE_SUPERBLOCK_BLOCKS]; // of moe_dot's sums
    uint32_t bias[2][MOE_SUPERBLOCK_BLOCKS];  // added to sums that ran in 16 bits
} moe_token_superblock;

_Static_assert(sizeof(moe_token_superblock) == MOE_PREPARED_SUPERBLOCK,
               "the workspace is sized by it");

// Tokens lie side by side, so that a kernel finds them at constant distances.
static inline moe_token_superblock *moe_token_superblocks(const moe_operand *operand, size_t col) {
    return (moe_token_superblock *)operand->prepared +
           col / MOE_SUPERBLOCK * moe_prepared_count(operand);
}

// An integer below 2^22 that is added to the bits of this float is added to its value. So sums that
// start from it need no conversion.
#define MOE_FLOAT_BASE 0x1.8p23F
enum { MOE_FLOAT_BASE_BITS = 0x4B400000 };

// Puts a block's scales and offsets in the form that moe_fold takes. A scale keeps 22 bits.
MOE_INLINE void moe_finish_scales(moe_code_form form, float factor, moe_weight_block *weights) {
    unsigned halves = form.halved ? 2 : 1;
    MOE_EACH(half, halves) {
        moe_reg scale = weights->scale[half], *offset = &weights->offset[half];
        if (form.offset && form.is_signed)
            *offset = moe_reg_fma(moe_reg_splat(form.zero), scale, *offset);
        if (form.offset)
            *offset *= factor;
        weights->scale[half] = moe_reg_of_bits(moe_words_of_bits(scale * factor) & ~3U);
    }
}

// Sums of 16 bits take no base at their start. If the codes have no zero either, converting the sum
// is less work than giving it one.
MOE_INLINE bool moe_sums_are_based(moe_block_form form) {
    return !MOE_DOT_IN_SHORTS || form.codes.zero || form.parts == 2;
}

MOE_INLINE moe_words moe_dot_start(moe_block_form form, const moe_token_superblock *token,
                                   unsigned part, size_t block) {
    return moe_words_splat(MOE_DOT_IN_SHORTS && !form.codes.zero ? 0 : token->start[part][block]);
}

// What moe_dot has summed for one part of a block, as a float. A based one is too large by
// MOE_FLOAT_BASE.
MOE_INLINE moe_reg moe_part_sum(moe_block_form form, moe_words dot,
                                const moe_token_superblock *token, unsigned part, size_t block) {
    dot = moe_dot_result(dot, moe_is_wide(form));
    if (!moe_sums_are_based(form))
        return moe_reg_of_ints(dot);
    return moe_reg_of_bits(dot +
                           (moe_dot_sums_shorts(moe_is_wide(form)) ? token->bias[part][block] : 0));
}

// The first steps of moe_fold.
MOE_INLINE moe_reg moe_scale_sums(moe_block_form form, moe_reg first, moe_reg second,
                                  const moe_weight_block *weights) {
    if (!moe_sums_are_based(form))
        return first * weights->scale[0];
    if (form.parts == 2 && !form.codes.halved)
        first += second - MOE_FLOAT_BASE;
    // A scale has few enough bits that its product with the base is exact, so this rounds once.
    moe_reg term = moe_reg_fma(first, weights->scale[0], weights->scale[0] * -MOE_FLOAT_BASE);
    if (form.codes.halved)
        term = moe_reg_fma(second - MOE_FLOAT_BASE, weights->scale[1], term);
    return term;
}

MOE_INLINE moe_reg moe_add_offsets(moe_block_form form, moe_reg term,
                                   const moe_weight_block *weights,
                                   const moe_token_superblock *token, size_t block) {
    if (form.codes.offset)
        term = moe_reg_fma(weights->offset[0], moe_reg_splat(token->total[0][block]), term);
    if (form.codes.offset && form.codes.halved)
        term = moe_reg_fma(weights->offset[1], moe_reg_splat(token->total[1][block]), term);
    return term;
}

// Adds a block's term to a sum, from the sums of its parts.
MOE_INLINE moe_reg moe_fold(moe_block_form form, moe_reg sum, moe_reg first, moe_reg second,
                            const moe_weight_block *weights, const moe_token_superblock *token,
                            size_t block) {
    moe_reg term = moe_scale_sums(form, first, second, weights);
    return moe_reg_fma(moe_add_offsets(form, term, weights, token, block),
                       moe_reg_splat(token->step[block]), sum);
}

// One superblock of a panel of rows, and the tokens that it meets.
typedef struct {
    moe_weight_block weights[MOE_SUPERBLOCK_BLOCKS][MOE_PANEL_REGS];
    moe_reg sums[MOE_MOST_TOKENS][MOE_PANEL_REGS];
    const moe_token_superblock *tokens;
    size_t blocks, count;
    moe_block_form form;
    moe_lookahead ahead;
} moe_code_pass;

_Static_assert(sizeof(moe_code_pass) <= MOE_CODES_SCRATCH, "the scratch is sized by it");

// Adds the pass's products to its sums.
typedef void moe_pass_kernel(moe_code_pass *pass);

// Kernels may differ in the sign of a zero sum. Adding zero settles that.
#define MOE_FINISH(sum) ((sum) + 0.0F)

// The 16 sums of a float product meet in a tree. Taken in this order, neighbours meet first.
MOE_INLINE size_t moe_reverse_4_bits(size_t lane) {
    return 0xF7B3D591E6A2C480 >> 4 * lane & 15;
}

// Panels of floats, and the tokens prepared for them, keep their columns in the order of their use.
MOE_INLINE size_t moe_panel_slot(size_t col, size_t cols) {
    return moe_reverse_4_bits(col % MOE_LANES) * moe_slot_depth(cols) + col / MOE_LANES;
}
