// A decoded superblock times many tokens, with AMX making the integer sums.
//
// Each block has a scale of its own, so each tile of sums is stored, and folded in vector registers
// while the next ones are being made. Storing and folding take most of the time.
#include "backends/cpu/amx.h"

#include "backends/cpu/matmul/code_kernels.h"

enum { TOKENS = MOE_TOKEN_GROUP };

// Sixteen tokens, and a register of rows.
typedef struct {
    const moe_token_superblock *tokens;
    const moe_weight_block *weights;
} patch;

static inline patch patch_at(const moe_code_pass *pass, size_t index) {
    return (patch){pass->tokens + index / MOE_PANEL_REGS * TOKENS,
                   pass->weights[0] + index % MOE_PANEL_REGS};
}

// Tiles 0 to 3 take turns at the sums, 4 and 5 at the tokens, 6 and 7 at the weights. Their numbers
// must be literals.
#define MULTIPLY(p, block, sums, a, b)                                                    \
    _tile_zero(sums);                                                                     \
    _tile_loadd(a, (p).tokens->codes[block], sizeof *(p).tokens);                         \
    _tile_loadd(b, (p).weights[(size_t)(block)*MOE_PANEL_REGS].codes, sizeof(moe_words)); \
    _tile_dpbssd(sums, a, b)

MOE_INLINE void fold(bool offset, const moe_words dots[TOKENS], const moe_weight_block *weights,
                     const moe_token_superblock *tokens, size_t block, moe_reg sums[TOKENS]) {
    moe_reg scale = weights->scale[0], offsets = weights->offset[0];
    MOE_EACH(t, TOKENS) {
        moe_reg term = moe_reg_of_ints(dots[t]) * scale;
        if (offset)
            term = moe_reg_fma(offsets, moe_reg_splat(tokens[t].total[0][block]), term);
        sums[t] = moe_reg_fma(term, moe_reg_splat(tokens[t].step[block]), sums[t]);
    }
}

// Each waits a whole step for its result: while one block is folded, the next is stored, and the
// one after it multiplied. That runs on into the next patch.
#define STEP(block, later, folded, stored, multiplied, a, b)                                    \
    MULTIPLY(later, ((block) + 2) % MOE_SUPERBLOCK_BLOCKS, multiplied, a, b);                   \
    _tile_stored(stored, dots[stored], sizeof(moe_words));                                      \
    MOE_MEMORY_BARRIER();                                                                       \
    moe_fetch_instalment(&ahead);                                                               \
    if ((block) < blocks)                                                                       \
    fold(offset, dots[folded], now.weights + (size_t)(block)*MOE_PANEL_REGS, now.tokens, block, \
         sums)

// Blocks beyond the last, and tokens beyond the last, are multiplied too, and then left out.
MOE_INLINE void multiply_patches(bool offset, moe_code_pass *pass) {
    size_t count = moe_ceil_div(pass->count, TOKENS) * MOE_PANEL_REGS, blocks = pass->blocks;
    moe_lookahead ahead = pass->ahead;
    moe_words dots[4][TOKENS];
    patch now = patch_at(pass, 0);
    MULTIPLY(now, 0, 0, 4, 6);
    MULTIPLY(now, 1, 1, 5, 7);
    _tile_stored(0, dots[0], sizeof(moe_words));
    for (size_t index = 0; index < count; index++) {
        patch next = patch_at(pass, moe_min(index + 1, count - 1));
        moe_reg sums[TOKENS],
            (*kept)[MOE_PANEL_REGS] = pass->sums + index / MOE_PANEL_REGS * TOKENS;
        MOE_EACH(t, TOKENS) sums[t] = kept[t][index % MOE_PANEL_REGS];
        MOE_KEEP_ROLLED
        for (size_t first = 0; first < MOE_SUPERBLOCK_BLOCKS; first += 4) {
            patch later = first ? next : now;
            STEP(first, now, 0, 1, 2, 4, 6);
            STEP(first + 1, now, 1, 2, 3, 5, 7);
            STEP(first + 2, later, 2, 3, 0, 4, 6);
            STEP(first + 3, later, 3, 0, 1, 5, 7);
        }
        MOE_EACH(t, TOKENS) kept[t][index % MOE_PANEL_REGS] = sums[t];
        now = next;
    }
    pass->ahead.next = ahead.next;
}

static void multiply(moe_code_pass *pass) {
    __m512i zero = _mm512_set1_epi8((char)moe_summed_zero(pass->form));
    moe_weight_block *weights = pass->weights[0];
    for (size_t i = 0; moe_summed_zero(pass->form) && i < pass->blocks * MOE_PANEL_REGS; i++)
        MOE_EACH(word, MOE_BLOCK_WORDS) {
            weights[i].codes[word] =
                (moe_words)_mm512_sub_epi8((__m512i)weights[i].codes[word], zero);
        }
    MOE_MEMORY_BARRIER();
    if (pass->form.codes.offset)
        multiply_patches(true, pass);
    else
        multiply_patches(false, pass);
}

moe_pass_kernel *moe_amx_begin(void) {
    static const moe_tile_config config = {
        .palette = 1,
        .row_bytes = {64, 64, 64, 64, MOE_BLOCK, MOE_BLOCK, 64, 64},
        .rows = {TOKENS, TOKENS, TOKENS, TOKENS, TOKENS, TOKENS, MOE_BLOCK_WORDS, MOE_BLOCK_WORDS}};
    _tile_loadconfig(&config);
    return multiply;
}

void moe_amx_end(void) {
    _tile_release();
}
