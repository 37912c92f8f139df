// A decoded superblock times many tokens, with AMX making the integer sums.
//
// Each block has a scale of its own, so each tile of sums is stored, and folded in vector registers
// while the next ones are being made. Folding takes most of the time.
#include "backends/cpu/matmul/code_kernels.h"

enum { TOKENS = MOE_TOKEN_GROUP };

// The shapes of the eight tiles.
typedef struct {
    _Alignas(64) uint8_t palette;
    uint8_t reserved[15];
    uint16_t row_bytes[16];
    uint8_t rows[16];
} tile_config;

// GCC does not know which memory a tile's load or store touches.
#define TILES_TOUCH(address) __asm__ volatile("" : : "r"(address) : "memory")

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
    _tile_loadd(sums, base, 0);                                                           \
    _tile_loadd(a, (p).tokens->codes[block], sizeof *(p).tokens);                         \
    _tile_loadd(b, (p).weights[(size_t)(block)*MOE_PANEL_REGS].codes, sizeof(moe_words)); \
    _tile_dpbssd(sums, a, b)

MOE_INLINE void fold(bool offset, const moe_reg based[TOKENS], patch p, size_t block,
                     moe_reg sums[TOKENS]) {
    MOE_EACH(t, TOKENS) {
        sums[t] = moe_fold((moe_block_form){.codes.offset = offset, .parts = 1}, sums[t], based[t],
                           based[t], p.weights + block * MOE_PANEL_REGS, p.tokens + t, block);
    }
}

// Each waits a whole step for its result: while one block is folded, the next is stored, and the
// one after it multiplied. That runs on into the next patch.
#define STEP(block, later, folded, stored, multiplied, a, b)                  \
    MULTIPLY(later, ((block) + 2) % MOE_SUPERBLOCK_BLOCKS, multiplied, a, b); \
    _tile_stored(stored, based[stored], sizeof(moe_reg));                     \
    TILES_TOUCH(based);                                                       \
    fold(offset, based[folded], now, block, sums);                            \
    TILES_TOUCH(based)

// Tokens beyond the last are multiplied too, and then left out.
MOE_INLINE void multiply_patches(bool offset, moe_code_pass *pass) {
    size_t count = moe_ceil_div(pass->count, TOKENS) * MOE_PANEL_REGS;
    moe_reg based[4][TOKENS], base[] = {moe_reg_splat(MOE_FLOAT_BASE)};
    patch now = patch_at(pass, 0);
    TILES_TOUCH(base);
    MULTIPLY(now, 0, 0, 4, 6);
    MULTIPLY(now, 1, 1, 5, 7);
    _tile_stored(0, based[0], sizeof(moe_reg));
    for (size_t index = 0; index < count; index++) {
        patch next = patch_at(pass, moe_min(index + 1, count - 1));
        moe_reg sums[TOKENS],
            (*kept)[MOE_PANEL_REGS] = pass->sums + index / MOE_PANEL_REGS * TOKENS;
        MOE_EACH(t, TOKENS)
            sums[t] = kept[t][index % MOE_PANEL_REGS];
        MOE_KEEP_ROLLED
        for (size_t first = 0; first < MOE_SUPERBLOCK_BLOCKS; first += 4) {
            patch later = first ? next : now;
            moe_fetch_instalment(&pass->ahead);
            STEP(first, now, 0, 1, 2, 4, 6);
            STEP(first + 1, now, 1, 2, 3, 5, 7);
            moe_fetch_instalment(&pass->ahead);
            STEP(first + 2, later, 2, 3, 0, 4, 6);
            STEP(first + 3, later, 3, 0, 1, 5, 7);
        }
        MOE_EACH(t, TOKENS)
            kept[t][index % MOE_PANEL_REGS] = sums[t];
        now = next;
    }
}

static void multiply(moe_code_pass *pass) {
    if (pass->blocks < MOE_SUPERBLOCK_BLOCKS) {
        MOE_ISA_NAME(moe_patch_kernel_for)(pass->form)(pass);
        return;
    }
    __m512i zero = _mm512_set1_epi8((char)moe_summed_zero(pass->form));
    for (size_t block = 0; moe_summed_zero(pass->form) && block < MOE_SUPERBLOCK_BLOCKS; block++)
        MOE_EACH(reg, MOE_PANEL_REGS)
            MOE_EACH(word, MOE_BLOCK_WORDS) {
                moe_words *codes = &pass->weights[block][reg].codes[word];
                *codes = (moe_words)_mm512_sub_epi8((__m512i)*codes, zero);
            }
    if (pass->form.codes.offset)
        multiply_patches(true, pass);
    else
        multiply_patches(false, pass);
}

moe_pass_kernel *moe_amx_begin(void) {
    static const tile_config config = {
        .palette = 1,
        .row_bytes = {64, 64, 64, 64, MOE_BLOCK, MOE_BLOCK, 64, 64},
        .rows = {TOKENS, TOKENS, TOKENS, TOKENS, TOKENS, TOKENS, MOE_BLOCK_WORDS, MOE_BLOCK_WORDS}};
    TILES_TOUCH(&config);
    _tile_loadconfig(&config);
    return multiply;
}

void moe_amx_end(void) {
    _tile_release();
}
