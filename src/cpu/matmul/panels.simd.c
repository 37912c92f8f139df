// Any weights times many tokens. A panel of rows is unpacked with a row in each lane, and the
// tokens are broadcast against it. The 16 sums of each output, which are lanes when streaming, are
// here made one after another, and meet in the same tree by way of a stack.
#include "cpu/matmul/reader.h"

enum {
    REGS = 2, // across a panel
    ROWS = REGS * MOE_REG_LANES,
    // The tokens of a patch, whose sums are in registers. The small one serves for the last few.
    SMALL_PATCH = MOE_REG_LANES < 4 ? MOE_REG_LANES : 4,
    PATCH = MOE_REG_LANES == 16 ? 8 : SMALL_PATCH,
    TREE_LEVELS = 4,
};

_Static_assert(MOE_PANEL_ROWS % ROWS == 0, "the scratch is sized by it");

// One block, or one column, of every row of a panel.
typedef moe_weight_blocks code_slot[REGS];
typedef moe_reg float_slot[REGS];

static void pack_field(code_slot *panel, const size_t *slots, size_t count, size_t offset,
                       const moe_weight_blocks *rows, size_t reg) {
    moe_words blocks[MOE_REG_LANES];
    moe_transpose(blocks, sizeof *blocks, (const char *)rows + offset, sizeof *rows);
    MOE_UNROLL
    for (size_t i = 0; i < MOE_REG_LANES; i++)
        if (i < count)
            *(moe_words *)((char *)&panel[slots[i]][reg] + offset) = blocks[i];
}

static void pack_codes(const moe_reader *reader, size_t first_row, size_t rows, size_t reg,
                       code_slot *panel) {
    moe_block_form form = MOE_CODING[reader->coding].form;
    size_t blocks = moe_ceil_div(reader->cols, MOE_BLOCK), slots[MOE_REG_LANES];
    moe_weight_blocks runs[MOE_REG_LANES];
    memset(runs + rows, 0, (MOE_REG_LANES - rows) * sizeof *runs);
    for (size_t block = 0; block < blocks; block += MOE_REG_LANES) {
        MOE_ISA_NAME(moe_unpack)(reader, first_row, rows, block * MOE_BLOCK, runs);
        for (size_t r = 0; r < rows; r++) {
            for (size_t i = 0; MOE_DOT_SIGNS_WIDE && moe_is_wide(form) && i < MOE_BLOCK_WORDS; i++)
                runs[r].codes[i] = moe_dot_codes(runs[r].codes[i], true);
            for (size_t part = 0; form.offset && form.zero && part < form.parts; part++)
                runs[r].offset[part] =
                    moe_centered(form, runs[r].scale[part], runs[r].offset[part]);
        }
        size_t count = moe_min(blocks - block, MOE_REG_LANES);
        for (size_t i = 0; i < count; i++)
            slots[i] = moe_panel_slot(block + i, blocks);
        for (size_t field = 0; field < (size_t)MOE_BLOCK_WORDS + form.parts; field++)
            pack_field(panel, slots, count, field * sizeof(moe_reg), runs, reg);
        for (size_t part = 0; form.offset && part < form.parts; part++)
            pack_field(panel, slots, count,
                       offsetof(moe_weight_blocks, offset) + part * sizeof(moe_reg), runs, reg);
    }
}

static void pack_floats(const moe_reader *reader, size_t first_row, size_t rows, size_t reg,
                        float_slot *panel) {
    size_t cols = reader->cols;
    float *runs = (float *)(panel + moe_slot_depth(cols) * MOE_LANES);
    memset(runs + rows * MOE_RUN, 0, (MOE_REG_LANES - rows) * MOE_RUN * sizeof(float));
    for (size_t col = 0; col < cols; col += MOE_REG_LANES) {
        if (col % MOE_RUN == 0)
            MOE_ISA_NAME(moe_expand)(reader, first_row, rows, col, true, runs, MOE_RUN);
        moe_reg columns[MOE_REG_LANES];
        moe_transpose(columns, sizeof *columns, runs + col % MOE_RUN, MOE_RUN * sizeof(float));
        MOE_UNROLL
        for (size_t i = 0; i < MOE_REG_LANES; i++)
            panel[moe_panel_slot(col + i, cols)][reg] = columns[i];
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

// One panel, and one register's worth of tokens.
typedef struct {
    const void *panel;
    const char *prepared;
    size_t tokens, slots;
    // The next panel's bytes are asked for in instalments, one for each patch.
    const uint8_t *next;
    size_t instalment;
    moe_reg stack[TREE_LEVELS + 1][MOE_REG_LANES][REGS];
} pass;

// Short rows leave the later sums empty, and with them whole levels of the tree.
static size_t levels_for(size_t slots) {
    size_t levels = 0;
    while (levels < TREE_LEVELS && (size_t)1 << levels < slots)
        levels++;
    return levels;
}

// Makes one of the 16 sums from slots [first, end), and joins it to those that the tree has ready.
MOE_INLINE void multiply_patch(moe_block_form form, pass *p, size_t turn, size_t first, size_t end,
                               size_t token, size_t tokens) {
    const char *lanes = p->prepared + token * sizeof(float);
    moe_reg sums[PATCH][REGS];
    EACH_SUM(t, r, tokens) sums[t][r] = moe_reg_zero();
    for (size_t slot = first; slot < end; slot++) {
        if (form.parts)
            add_block(form, ((const code_slot *)p->panel)[slot],
                      lanes + slot * sizeof(moe_token_blocks), tokens, sums);
        else
            add_column(((const float_slot *)p->panel)[slot], lanes + slot * sizeof(moe_reg), tokens,
                       sums);
    }
    size_t level = 0;
    for (; turn >> level & 1; level++)
        EACH_SUM(t, r, tokens) sums[t][r] += p->stack[level][token + t][r];
    EACH_SUM(t, r, tokens) p->stack[level][token + t][r] = sums[t][r];
}

// Leaves the outputs at the top level of the stack.
MOE_INLINE void multiply(moe_block_form form, pass *p) {
    size_t levels = levels_for(p->slots), depth = moe_slot_depth(p->slots);
    for (size_t turn = 0; turn < (size_t)1 << levels; turn++) {
        size_t place = turn << (TREE_LEVELS - levels), first = place * depth;
        size_t end = first + (p->slots + MOE_LANES - 1 - moe_reverse_4_bits(place)) / MOE_LANES;
        for (size_t token = 0; token < p->tokens; token += PATCH) {
            for (size_t done = 0; done < p->instalment; done += MOE_CACHE_LINE)
                __builtin_prefetch(p->next + done, 0, 2);
            p->next += p->instalment;
            if (PATCH > SMALL_PATCH && p->tokens - token <= SMALL_PATCH)
                multiply_patch(form, p, turn, first, end, token, SMALL_PATCH);
            else
                multiply_patch(form, p, turn, first, end, token, PATCH);
        }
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
DEFINE_MULTIPLIER(wide, .zero = 128, .parts = 1)
DEFINE_MULTIPLIER(wide_offset, .zero = 128, .parts = 1, .offset = true)

typedef void multiplier(pass *p);

static multiplier *multiplier_for(moe_block_form form) {
    if (!form.parts)
        return multiply_floats;
    if (form.parts == 2)
        return form.offset ? multiply_halves_offset : multiply_halves;
    if (moe_is_wide(form))
        return form.offset ? multiply_wide_offset : multiply_wide;
    if (!form.offset)
        return multiply_whole;
    return form.zero ? multiply_whole_offset : multiply_whole_unsigned;
}

static void pack(const moe_reader *reader, bool codes, size_t first_row, size_t rows, void *panel) {
    for (size_t reg = 0; reg < REGS; reg++) {
        size_t skip = moe_min(reg * MOE_REG_LANES, rows),
               count = moe_min(rows - skip, MOE_REG_LANES);
        if (codes)
            pack_codes(reader, first_row + skip, count, reg, panel);
        else
            pack_floats(reader, first_row + skip, count, reg, panel);
    }
}

static void store(const pass *p, float factor, float *const *out, size_t first_out, size_t rows) {
    size_t top = levels_for(p->slots);
    for (size_t t = 0; t < p->tokens; t++)
        for (size_t row = 0; row < rows; row += MOE_REG_LANES)
            moe_reg_store_part(out[t] + first_out + row,
                               MOE_FINISH(p->stack[top][t][row / MOE_REG_LANES], factor),
                               rows - row);
}

void MOE_ISA_NAME(moe_multiply_panels)(const moe_tile *tile, void *scratch) {
    moe_reader reader = MOE_ISA_NAME(moe_reader_of)(tile->weights);
    const moe_operand *in = tile->in;
    bool codes = in->form.parts;
    multiplier *multiply_panel = multiplier_for(codes ? MOE_CODING[reader.coding].form : in->form);
    pass p;
    p.panel = scratch;
    p.slots = moe_slot_count(in->cols, codes);
    size_t stride = reader.stride[MOE_CODES];
    size_t patches = moe_ceil_div(in->count, PATCH) << levels_for(p.slots);
    for (size_t done = 0; done < tile->rows; done += ROWS) {
        size_t rows = moe_min(tile->rows - done, ROWS), row = tile->first_row + done;
        pack(&reader, codes, row, rows, scratch);
        p.next = reader.plane[MOE_CODES] + (row + rows) * stride;
        p.instalment = moe_ceil_div(moe_min(tile->rows - done - rows, ROWS) * stride, patches);
        for (size_t first = 0; first < in->count; first += MOE_REG_LANES) {
            p.prepared = moe_prepared_token(in, first);
            p.tokens = moe_min(in->count - first, MOE_REG_LANES);
            multiply_panel(&p);
            store(&p, codes ? reader.factor : 1, tile->out + first, tile->first_out + done, rows);
        }
    }
}

size_t MOE_ISA_NAME(moe_spin_int8)(void) {
    enum { CHAINS = 12, ROUNDS = (1 << 14) * MOE_REG_LANES };
    // The compiler must not know the operands, nor that they stay the same.
    static const volatile uint32_t unknown = 0x01020304;
    moe_words sums[CHAINS], codes = moe_words_splat(unknown);
    MOE_UNROLL
    for (size_t i = 0; i < CHAINS; i++)
        sums[i] = moe_words_splat(unknown);
    for (size_t round = 0; round < ROUNDS; round++) {
        MOE_UNROLL
        for (size_t i = 0; i < CHAINS; i++)
            sums[i] = moe_dot(sums[i], codes, sums[i], false);
    }
    volatile uint32_t result;
    MOE_UNROLL
    for (size_t i = 0; i < CHAINS; i++)
        result = sums[i][0];
    (void)result;
    return (size_t)ROUNDS * CHAINS * sizeof(moe_words);
}
