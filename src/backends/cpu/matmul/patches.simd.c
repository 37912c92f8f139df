// A decoded superblock times any number of tokens, a patch of them at a time, in vector registers.
#include "backends/cpu/matmul/code_kernels.h"

#define EACH_SUM(t, r) MOE_EACH(t, count) MOE_EACH(r, MOE_PANEL_REGS)

MOE_INLINE void sum_part(moe_block_form form, const moe_weight_block *weights,
                         const moe_token_superblock *tokens, size_t count, size_t block,
                         unsigned part, moe_reg sums[][MOE_PANEL_REGS]) {
    unsigned words = MOE_BLOCK_WORDS / form.parts;
    moe_words dots[MOE_PATCH][MOE_PANEL_REGS];
    EACH_SUM(t, r) dots[t][r] = moe_words_splat(tokens[t].start[part][block]);
    MOE_EACH(i, words) {
        unsigned word = part * words + i;
        moe_words codes[MOE_PANEL_REGS];
        MOE_EACH(r, MOE_PANEL_REGS) codes[r] = weights[r].codes[word];
        EACH_SUM(t, r) {
            dots[t][r] = moe_dot(dots[t][r], codes[r],
                                 moe_words_splat(tokens[t].codes[block][word]), moe_is_wide(form));
        }
    }
    EACH_SUM(t, r)
    sums[t][r] = moe_based_sum(dots[t][r], moe_is_wide(form), tokens[t].bias[part][block]);
}

MOE_INLINE void add_block(moe_block_form form, const moe_weight_block *weights,
                          const moe_token_superblock *tokens, size_t count, size_t block,
                          moe_reg sums[][MOE_PANEL_REGS]) {
    moe_reg parts[2][MOE_PATCH][MOE_PANEL_REGS];
    sum_part(form, weights, tokens, count, block, 0, parts[0]);
    if (form.parts == 2)
        sum_part(form, weights, tokens, count, block, 1, parts[1]);
    EACH_SUM(t, r) {
        sums[t][r] = moe_fold(form, sums[t][r], parts[0][t][r], parts[form.parts - 1][t][r],
                              &weights[r], &tokens[t], block);
    }
}

MOE_INLINE void multiply_patch(moe_block_form form, moe_code_pass *pass, size_t first,
                               size_t count) {
    const moe_token_superblock *tokens = pass->tokens + first;
    moe_lookahead ahead = pass->ahead;
    moe_reg sums[MOE_PATCH][MOE_PANEL_REGS];
    EACH_SUM(t, r) sums[t][r] = pass->sums[first + t][r];
    MOE_KEEP_ROLLED
    for (size_t block = 0, blocks = pass->blocks; block < blocks; block++) {
        moe_fetch_instalment(&ahead);
        add_block(form, pass->weights[block], tokens, count, block, sums);
    }
    EACH_SUM(t, r) pass->sums[first + t][r] = sums[t][r];
    pass->ahead.next = ahead.next;
}

// Two parts keep more registers busy. What is left over goes in patches of 4, 2 and 1.
MOE_INLINE void multiply(moe_block_form form, moe_code_pass *pass) {
    size_t most = form.parts == 2 ? moe_min(MOE_PATCH, 4) : MOE_PATCH, first = 0;
    MOE_KEEP_ROLLED
    for (; first + most <= pass->count; first += most)
        multiply_patch(form, pass, first, most);
    MOE_EACH(i, 3) {
        size_t count = 4U >> i;
        if (count < most && first + count <= pass->count) {
            multiply_patch(form, pass, first, count);
            first += count;
        }
    }
}

#define DEFINE_KERNEL(name, ...)                       \
    static void multiply_##name(moe_code_pass *pass) { \
        multiply((moe_block_form){__VA_ARGS__}, pass); \
    }
DEFINE_KERNEL(whole, .parts = 1)
DEFINE_KERNEL(whole_offset, .parts = 1, .codes.offset = true)
DEFINE_KERNEL(joined_offset, .parts = 2, .codes.offset = true)
DEFINE_KERNEL(halves, .parts = 2, .codes.halved = true)
DEFINE_KERNEL(halves_offset, .parts = 2, .codes.halved = true, .codes.offset = true)
DEFINE_KERNEL(wide, .parts = 1, .codes.zero = MOE_WIDE_ZERO)
DEFINE_KERNEL(wide_offset, .parts = 1, .codes.offset = true, .codes.zero = MOE_WIDE_ZERO)
DEFINE_KERNEL(wide_halves, .parts = 2, .codes.halved = true, .codes.zero = MOE_WIDE_ZERO)
DEFINE_KERNEL(wide_halves_offset, .parts = 2, .codes.halved = true, .codes.offset = true,
              .codes.zero = MOE_WIDE_ZERO)

moe_pass_kernel *MOE_ISA_NAME(moe_patch_kernel_for)(moe_block_form form) {
    bool offset = form.codes.offset;
    // Only sums of 16 bits need other instructions for wide codes.
    if (moe_is_wide(form) && moe_dot_sums_shorts(false)) {
        if (form.codes.halved)
            return offset ? multiply_wide_halves_offset : multiply_wide_halves;
        return offset ? multiply_wide_offset : multiply_wide;
    }
    if (form.codes.halved)
        return offset ? multiply_halves_offset : multiply_halves;
    if (form.parts == 2)
        return multiply_joined_offset;
    return offset ? multiply_whole_offset : multiply_whole;
}

size_t MOE_ISA_NAME(moe_spin_int8)(void) {
    enum { CHAINS = 12, ROUNDS = (1 << 14) * MOE_REG_LANES };
    moe_words sums[CHAINS] = {0}, codes = moe_words_splat(0x01020304);
    for (size_t round = 0; round < ROUNDS; round++) {
        MOE_EACH(i, CHAINS) {
            MOE_HIDE(codes);
            sums[i] = moe_dot(sums[i], codes, codes, false);
        }
    }
    MOE_EACH(i, CHAINS) MOE_HIDE(sums[i]);
    return (size_t)ROUNDS * CHAINS * sizeof(moe_words);
}
