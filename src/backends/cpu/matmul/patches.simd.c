// A decoded superblock times any number of tokens, a patch of them at a time, in vector registers.
#include "backends/cpu/matmul/code_kernels.h"

#define EACH_SUM(t, r) \
    MOE_EACH(t, count) \
        MOE_EACH(r, MOE_PANEL_REGS)

// Each step is taken for the whole patch before the next. For AVX2 the compiler would put one sum's
// steps in a row, where they wait for each other and fill the processor's scheduler.
#ifdef MOE_ISA_AVX2
#define IN_ORDER(reg) MOE_HIDE(reg)
#else
#define IN_ORDER(reg) (void)0
#endif

MOE_INLINE void sum_part(moe_block_form form, const moe_weight_block *weights,
                         const moe_token_superblock *tokens, size_t count, size_t block,
                         unsigned part, moe_reg sums[][MOE_PANEL_REGS]) {
    unsigned words = MOE_BLOCK_WORDS / form.parts;
    moe_words dots[MOE_PATCH][MOE_PANEL_REGS];
    EACH_SUM(t, r)
        dots[t][r] = moe_dot_start(form, &tokens[t], part, block);
    MOE_EACH(i, words) {
        unsigned word = part * words + i;
        moe_words codes[MOE_PANEL_REGS];
        MOE_EACH(r, MOE_PANEL_REGS) {
            codes[r] = weights[r].codes[word];
            IN_ORDER(codes[r]);
        }
        EACH_SUM(t, r) {
            dots[t][r] = moe_dot(dots[t][r], codes[r],
                                 moe_words_splat(tokens[t].codes[block][word]), moe_is_wide(form));
            IN_ORDER(dots[t][r]);
        }
    }
    EACH_SUM(t, r) {
        sums[t][r] = moe_part_sum(form, dots[t][r], &tokens[t], part, block);
        IN_ORDER(sums[t][r]);
    }
}

MOE_INLINE void add_block(moe_block_form form, const moe_weight_block *weights,
                          const moe_token_superblock *tokens, size_t count, size_t block,
                          moe_reg sums[][MOE_PANEL_REGS]) {
    moe_reg parts[2][MOE_PATCH][MOE_PANEL_REGS], terms[MOE_PATCH][MOE_PANEL_REGS];
    sum_part(form, weights, tokens, count, block, 0, parts[0]);
    if (form.parts == 2)
        sum_part(form, weights, tokens, count, block, 1, parts[1]);
    EACH_SUM(t, r) {
        terms[t][r] =
            moe_scale_sums(form, parts[0][t][r], parts[form.parts - 1][t][r], &weights[r]);
        IN_ORDER(terms[t][r]);
    }
    EACH_SUM(t, r) {
        terms[t][r] = moe_add_offsets(form, terms[t][r], &weights[r], &tokens[t], block);
        IN_ORDER(terms[t][r]);
    }
    EACH_SUM(t, r) {
        sums[t][r] = moe_reg_fma(terms[t][r], moe_reg_splat(tokens[t].step[block]), sums[t][r]);
    }
}

MOE_INLINE void multiply_patch(moe_block_form form, moe_code_pass *pass, size_t first,
                               size_t count) {
    const moe_token_superblock *tokens = pass->tokens + first;
    moe_lookahead ahead = pass->ahead;
    moe_reg sums[MOE_PATCH][MOE_PANEL_REGS];
    EACH_SUM(t, r)
        sums[t][r] = pass->sums[first + t][r];
    MOE_KEEP_ROLLED
    for (size_t block = 0, blocks = pass->blocks; block < blocks; block++) {
        moe_fetch_instalment(&ahead);
        add_block(form, pass->weights[block], tokens, count, block, sums);
    }
    EACH_SUM(t, r)
        pass->sums[first + t][r] = sums[t][r];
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
// Of a zero, a kernel needs to know only whether it is 0, MOE_WIDE_ZERO or neither.
DEFINE_KERNEL(whole, .parts = 1, .codes.zero = 1)
DEFINE_KERNEL(whole_offset, .parts = 1, .codes.offset = true, .codes.zero = 1)
DEFINE_KERNEL(no_zero, .parts = 1, .codes.offset = true)
DEFINE_KERNEL(joined_offset, .parts = 2, .codes.offset = true, .codes.zero = 1)
DEFINE_KERNEL(halves, .parts = 2, .codes.halved = true, .codes.zero = 1)
DEFINE_KERNEL(halves_offset, .parts = 2, .codes.halved = true, .codes.offset = true,
              .codes.zero = 1)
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
    if (!moe_sums_are_based(form))
        return multiply_no_zero;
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
    MOE_EACH(i, CHAINS)
        MOE_HIDE(sums[i]);
    return (size_t)ROUNDS * CHAINS * sizeof(moe_words);
}
