// Any weights times many tokens. A panel of rows is unpacked with a row in each lane, and the
// tokens are broadcast against it. The 16 sums of each output, which are lanes when streaming, are
// here made one after another, and meet in the same tree by way of a stack.
#include "backends/cpu/matmul/weight_reader.h"

enum {
    REGS = MOE_PANEL_REGS,
    ROWS = REGS * MOE_REG_LANES,
    // The tokens of a patch, whose sums are in registers. The small one serves for the last few.
    PATCH = MOE_REG_LANES == 16 ? 8
            : MOE_REG_LANES < 4 ? MOE_REG_LANES
                                : 4,
    SMALL_PATCH = PATCH / 2,
    TREE_LEVELS = 4,
};

_Static_assert(MOE_PANEL_ROWS % ROWS == 0, "the scratch is sized by it");

// One block, or one column, of every row of a panel.
typedef moe_weight_blocks code_slot[REGS];
typedef moe_reg float_slot[REGS];

static void pack_floats(const moe_weight_reader *reader, size_t first_row, size_t rows, size_t reg,
                        float_slot *panel) {
    size_t cols = reader->cols;
    float *runs = (float *)(panel + moe_slot_depth(cols) * MOE_LANES);
    memset(runs + rows * MOE_RUN, 0, (MOE_REG_LANES - rows) * MOE_RUN * sizeof(float));
    for (size_t col = 0; col < cols; col += MOE_REG_LANES) {
        if (col % MOE_RUN == 0)
            MOE_ISA_NAME(moe_expand)(reader, first_row, rows, col, true, runs, MOE_RUN);
        moe_reg columns[MOE_REG_LANES];
        moe_transpose(columns, sizeof *columns, runs + col % MOE_RUN, MOE_RUN * sizeof(float));
        // The columns' slots lie as the first few do, but further on.
        float_slot *first = panel + moe_panel_slot(col, cols);
        MOE_UNROLL
        for (size_t i = 0; i < MOE_REG_LANES; i++)
            first[moe_panel_slot(i, cols)][reg] = columns[i];
    }
}

MOE_INLINE moe_reg lane_of(const void *reg, size_t lane) {
    float value;
    memcpy(&value, (const char *)reg + lane * sizeof value, sizeof value);
    return moe_reg_splat(value);
}

#define EACH_SUM(t, r, tokens)                           \
    MOE_UNROLL for (size_t t = 0; (t) < (tokens); (t)++) \
        MOE_UNROLL for (size_t r = 0; (r) < REGS; (r)++)

// `lanes` points into the first register of a slot of tokens, at the patch's first token.
MOE_INLINE void add_block(moe_block_form form, const moe_weight_blocks *weights, const char *lanes,
                          size_t tokens, moe_reg sums[][REGS]) {
#define TOKEN(field, t) lane_of(lanes + offsetof(moe_token_blocks, field), t)
    size_t words = MOE_BLOCK_WORDS / form.parts;
    MOE_UNROLL
    for (size_t part = 0; part < form.parts; part++) {
        moe_words dots[PATCH][REGS];
        EACH_SUM(t, r, tokens) {
            dots[t][r] = form.zero ? moe_words_of_bits(TOKEN(part[part].start, t)) : (moe_words){0};
        }
        MOE_UNROLL
        for (size_t i = 0; i < words; i++) {
            size_t word = part * words + i;
            EACH_SUM(t, r, tokens) {
                dots[t][r] = moe_dot(dots[t][r], weights[r].codes[word],
                                     moe_words_of_bits(TOKEN(codes[word], t)), moe_is_wide(form));
            }
        }
        EACH_SUM(t, r, tokens) {
            sums[t][r] =
                moe_fold(form, sums[t][r], dots[t][r], weights[r].scale[part],
                         weights[r].offset[part], TOKEN(scale, t), TOKEN(part[part].total, t));
        }
    }
}

MOE_INLINE void add_column(const moe_reg *weights, const char *lanes, size_t tokens,
                           moe_reg sums[][REGS]) {
    EACH_SUM(t, r, tokens) sums[t][r] = moe_reg_fma(weights[r], lane_of(lanes, t), sums[t][r]);
}

// The sums of one patch that wait for their neighbours, at each level of the tree.
typedef moe_reg patch_stack[TREE_LEVELS + 1][PATCH][REGS];

// One panel, and one register's worth of tokens.
typedef struct {
    const void *panel;
    const char *prepared;
    size_t tokens;
    // The slots of the sums that have any, in the order of the tree.
    size_t levels, first[MOE_LANES], count[MOE_LANES];
    // The next panel's bytes are asked for in instalments: one for each block of a patch, or for
    // all its columns. More at a time would stall the arithmetic.
    const uint8_t *next, *next_end;
    size_t instalment;
    patch_stack stacks[MOE_REG_LANES / PATCH];
} pass;

// Short rows leave the later sums empty, and with them whole levels of the tree.
static void plan_sums(pass *p, size_t slots) {
    for (p->levels = 0; p->levels < TREE_LEVELS && (size_t)1 << p->levels < slots;)
        p->levels++;
    for (size_t turn = 0; turn < (size_t)1 << p->levels; turn++) {
        size_t place = turn << (TREE_LEVELS - p->levels);
        p->first[turn] = place * moe_slot_depth(slots);
        p->count[turn] = (slots + MOE_LANES - 1 - moe_reverse_4_bits(place)) / MOE_LANES;
    }
}

MOE_INLINE const uint8_t *fetch_instalment(const pass *p, const uint8_t *next) {
    if (next >= p->next_end)
        return next;
    MOE_KEEP_ROLLED
    for (size_t i = 0; i < p->instalment; i++, next += MOE_CACHE_LINE)
        __builtin_prefetch(next, 0, 2);
    return next;
}

// Makes one of the 16 sums, and joins it to those that the tree has ready.
MOE_INLINE void multiply_patch(moe_block_form form, pass *p, size_t turn, size_t patch,
                               size_t tokens) {
    size_t slot_bytes = form.parts ? sizeof(code_slot) : sizeof(float_slot);
    size_t lanes_bytes = form.parts ? sizeof(moe_token_blocks) : sizeof(moe_reg);
    const char *slot = (const char *)p->panel + p->first[turn] * slot_bytes;
    const char *lanes = p->prepared + p->first[turn] * lanes_bytes + patch * PATCH * sizeof(float);
    const char *end = slot + p->count[turn] * slot_bytes;
    const uint8_t *next = p->next;
    moe_reg sums[PATCH][REGS];
    EACH_SUM(t, r, tokens) sums[t][r] = moe_reg_zero();
    if (form.parts) {
        for (; slot < end; slot += slot_bytes, lanes += lanes_bytes) {
            next = fetch_instalment(p, next);
            add_block(form, (const moe_weight_blocks *)slot, lanes, tokens, sums);
        }
    } else {
        next = fetch_instalment(p, next);
        _Pragma("GCC unroll 4") for (; slot < end; slot += slot_bytes, lanes += lanes_bytes)
            add_column((const moe_reg *)slot, lanes, tokens, sums);
    }
    p->next = next;
    moe_reg(*level)[PATCH][REGS] = p->stacks[patch];
    MOE_KEEP_ROLLED
    for (; turn & 1; turn >>= 1, level++)
        EACH_SUM(t, r, tokens) sums[t][r] += (*level)[t][r];
    EACH_SUM(t, r, tokens)(*level)[t][r] = sums[t][r];
}

// Leaves the outputs at the top level of the stacks.
MOE_INLINE void multiply(moe_block_form form, pass *p) {
    size_t whole = (p->tokens + PATCH - SMALL_PATCH - 1) / PATCH;
    for (size_t turn = 0; turn < (size_t)1 << p->levels; turn++) {
        MOE_KEEP_ROLLED
        for (size_t patch = 0; patch < whole; patch++)
            multiply_patch(form, p, turn, patch, PATCH);
        if (whole * PATCH < p->tokens)
            multiply_patch(form, p, turn, whole, SMALL_PATCH);
    }
}

// A zero of 1 stands for any that is neither 0 nor wide.
#define DEFINE_MULTIPLIER(name, ...)                \
    static void multiply_##name(pass *p) {          \
        multiply((moe_block_form){__VA_ARGS__}, p); \
    }
DEFINE_MULTIPLIER(floats, .parts = 0)
DEFINE_MULTIPLIER(whole, .zero = 1, .parts = 1)
DEFINE_MULTIPLIER(whole_offset, .zero = 1, .parts = 1, .offset = true)
DEFINE_MULTIPLIER(whole_unsigned, .parts = 1, .offset = true)
DEFINE_MULTIPLIER(halves, .zero = 1, .parts = 2)
DEFINE_MULTIPLIER(halves_offset, .zero = 1, .parts = 2, .offset = true)
DEFINE_MULTIPLIER(wide, .zero = MOE_WIDE_ZERO, .parts = 1)
DEFINE_MULTIPLIER(wide_offset, .zero = MOE_WIDE_ZERO, .parts = 1, .offset = true)
DEFINE_MULTIPLIER(wide_halves, .zero = MOE_WIDE_ZERO, .parts = 2)
DEFINE_MULTIPLIER(wide_halves_offset, .zero = MOE_WIDE_ZERO, .parts = 2, .offset = true)

typedef void multiplier(pass *p);

static multiplier *multiplier_for(moe_block_form form) {
    if (!form.parts)
        return multiply_floats;
    if (form.parts == 2 && moe_is_wide(form))
        return form.offset ? multiply_wide_halves_offset : multiply_wide_halves;
    if (form.parts == 2)
        return form.offset ? multiply_halves_offset : multiply_halves;
    if (moe_is_wide(form))
        return form.offset ? multiply_wide_offset : multiply_wide;
    if (!form.offset)
        return multiply_whole;
    return form.zero ? multiply_whole_offset : multiply_whole_unsigned;
}

static void pack_panel(const moe_weight_reader *reader, bool codes, size_t first_row, size_t rows,
                       void *panel) {
    for (size_t reg = 0; reg < REGS; reg++) {
        size_t skip = moe_min(reg * MOE_REG_LANES, rows),
               count = moe_min(rows - skip, MOE_REG_LANES);
        size_t row = first_row + skip;
        if (codes)
            MOE_ISA_NAME(moe_unpack_downward)(reader, row, count, *(code_slot *)panel + reg);
        else
            pack_floats(reader, row, count, reg, panel);
    }
}

static void store(const pass *p, float factor, float *const *out, size_t first_out, size_t rows) {
    for (size_t t = 0; t < p->tokens; t++)
        for (size_t row = 0; row < rows; row += MOE_REG_LANES)
            moe_reg_store_part(
                out[t] + first_out + row,
                MOE_FINISH(p->stacks[t / PATCH][p->levels][t % PATCH][row / MOE_REG_LANES], factor),
                rows - row);
}

void MOE_ISA_NAME(moe_multiply_panels)(const moe_tile *tile, void *scratch) {
    moe_weight_reader reader = MOE_ISA_NAME(moe_weight_reader_of)(tile->weights);
    const moe_operand *in = tile->in;
    bool codes = in->form.parts;
    multiplier *multiply_panel = multiplier_for(codes ? reader.form : in->form);
    pass p;
    p.panel = scratch;
    size_t slots = moe_slot_count(in->cols, codes);
    plan_sums(&p, slots);
    size_t stride = reader.stride[MOE_CODES];
    size_t instalments = moe_ceil_div(in->count, PATCH) * (codes ? slots : MOE_LANES);
    p.instalment = moe_ceil_div(ROWS * stride, instalments * MOE_CACHE_LINE);
    for (size_t done = 0; done < tile->rows; done += ROWS) {
        size_t rows = moe_min(tile->rows - done, ROWS), row = tile->first_row + done;
        pack_panel(&reader, codes, row, rows, scratch);
        p.next = reader.plane[MOE_CODES] + (row + rows) * stride;
        p.next_end = p.next + moe_min(tile->rows - done - rows, ROWS) * stride;
        for (size_t first = 0; first < in->count; first += MOE_REG_LANES) {
            p.prepared = moe_prepared_token(in, first);
            p.tokens = moe_min(in->count - first, MOE_REG_LANES);
            for (size_t t = 0; t < p.tokens; t++)
                moe_prefetch((const uint8_t *)(tile->out[first + t] + tile->first_out + done),
                             ROWS * sizeof(float));
            multiply_panel(&p);
            store(&p, codes ? reader.factor : 1, tile->out + first, tile->first_out + done, rows);
        }
    }
}

size_t MOE_ISA_NAME(moe_spin_int8)(void) {
    enum { CHAINS = 12, ROUNDS = (1 << 14) * MOE_REG_LANES };
    moe_words sums[CHAINS] = {0}, codes = moe_words_splat(0x01020304);
    for (size_t round = 0; round < ROUNDS; round++) {
        MOE_UNROLL
        for (size_t i = 0; i < CHAINS; i++) {
            MOE_HIDE(codes);
            sums[i] = moe_dot(sums[i], codes, codes, false);
        }
    }
    MOE_UNROLL
    for (size_t i = 0; i < CHAINS; i++)
        MOE_HIDE(sums[i]);
    return (size_t)ROUNDS * CHAINS * sizeof(moe_words);
}
