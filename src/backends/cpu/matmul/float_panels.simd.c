// The float product with many tokens. A panel of rows is dequantized with a row in each lane, and
// the tokens are broadcast against it. The 16 sums of each output, which are lanes when streaming,
// are here made one after another, and meet in the same tree by way of a stack.
#include "backends/cpu/matmul/weight_reader.h"

enum {
    REGS = MOE_PANEL_REGS,
    ROWS = MOE_ROWS_OF_PANEL,
    // The tokens of a patch, whose sums are in registers. The small one serves for the last few.
    PATCH = MOE_REG_LANES == 16 ? 8
            : MOE_REG_LANES < 4 ? MOE_REG_LANES
                                : 4,
    SMALL_PATCH = PATCH / 2,
    TREE_LEVELS = 4,
};

// One column of every row of a panel.
typedef moe_reg float_slot[REGS];

static void pack_floats(const moe_weight_reader *reader, size_t first_row, size_t rows, size_t reg,
                        float_slot *panel) {
    size_t cols = reader->cols;
    float *expanded = (float *)(panel + moe_slot_depth(cols) * MOE_LANES);
    memset(expanded + rows * MOE_SUPERBLOCK, 0,
           (MOE_REG_LANES - rows) * MOE_SUPERBLOCK * sizeof(float));
    for (size_t col = 0; col < cols; col += MOE_REG_LANES) {
        if (col % MOE_SUPERBLOCK == 0)
            MOE_ISA_NAME(moe_expand)(reader, first_row, rows, col, expanded, MOE_SUPERBLOCK);
        moe_reg columns[MOE_REG_LANES];
        moe_transpose(columns, sizeof *columns, expanded + col % MOE_SUPERBLOCK,
                      MOE_SUPERBLOCK * sizeof(float));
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

// `lanes` points into a register of tokens, at the patch's first.
MOE_INLINE void add_column(const moe_reg *weights, const char *lanes, size_t tokens,
                           moe_reg sums[][REGS]) {
    EACH_SUM(t, r, tokens)
        sums[t][r] = moe_reg_fma(weights[r], lane_of(lanes, t), sums[t][r]);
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
    moe_lookahead ahead; // the next panel, with an instalment for each sum of each patch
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

// Makes one of the 16 sums, and joins it to those that the tree has ready.
MOE_INLINE void multiply_patch(pass *p, size_t turn, size_t patch, size_t tokens) {
    const float_slot *slot = (const float_slot *)p->panel + p->first[turn];
    const float_slot *end = slot + p->count[turn];
    const char *lanes =
        p->prepared + p->first[turn] * sizeof(moe_reg) + patch * PATCH * sizeof(float);
    moe_reg sums[PATCH][REGS];
    EACH_SUM(t, r, tokens)
        sums[t][r] = moe_reg_zero();
    moe_fetch_instalment(&p->ahead);
    _Pragma("GCC unroll 4") for (; slot < end; slot++, lanes += sizeof(moe_reg))
        add_column(*slot, lanes, tokens, sums);
    moe_reg(*level)[PATCH][REGS] = p->stacks[patch];
    MOE_KEEP_ROLLED
    for (; turn & 1; turn >>= 1, level++)
        EACH_SUM(t, r, tokens)
            sums[t][r] += (*level)[t][r];
    EACH_SUM(t, r, tokens)
        (*level)[t][r] = sums[t][r];
}

// Leaves the outputs at the top level of the stacks.
static void multiply(pass *p) {
    size_t whole = (p->tokens + PATCH - SMALL_PATCH - 1) / PATCH;
    for (size_t turn = 0; turn < (size_t)1 << p->levels; turn++) {
        MOE_KEEP_ROLLED
        for (size_t patch = 0; patch < whole; patch++)
            multiply_patch(p, turn, patch, PATCH);
        if (whole * PATCH < p->tokens)
            multiply_patch(p, turn, whole, SMALL_PATCH);
    }
}

static void store(const pass *p, float *const *out, size_t first_out, size_t rows) {
    for (size_t t = 0; t < p->tokens; t++)
        for (size_t row = 0; row < rows; row += MOE_REG_LANES)
            moe_reg_store_part(
                out[t] + first_out + row,
                MOE_FINISH(p->stacks[t / PATCH][p->levels][t % PATCH][row / MOE_REG_LANES]),
                rows - row);
}

void MOE_ISA_NAME(moe_multiply_panels)(const moe_tile *tile, void *scratch) {
    moe_weight_reader reader = MOE_ISA_NAME(moe_weight_reader_of)(tile->weights);
    const moe_operand *in = tile->in;
    size_t stride = reader.stride[MOE_CODES];
    pass p;
    p.panel = scratch;
    plan_sums(&p, in->cols);
    for (size_t done = 0; done < tile->rows; done += ROWS) {
        size_t rows = moe_min(tile->rows - done, ROWS), row = tile->first_row + done;
        for (size_t reg = 0; reg < REGS; reg++) {
            size_t skip = moe_min(reg * MOE_REG_LANES, rows);
            pack_floats(&reader, row + skip, moe_min(rows - skip, MOE_REG_LANES), reg, scratch);
        }
        p.ahead = moe_lookahead_of(reader.plane[MOE_CODES] + (row + rows) * stride,
                                   moe_min(tile->rows - done - rows, ROWS) * stride,
                                   moe_ceil_div(in->count, PATCH) * MOE_LANES);
        for (size_t first = 0; first < in->count; first += MOE_REG_LANES) {
            p.prepared = (const char *)moe_prepared_floats(in, first);
            p.tokens = moe_min(in->count - first, MOE_REG_LANES);
            for (size_t t = 0; t < p.tokens; t++)
                moe_prefetch(tile->out[first + t] + tile->first_out + done, ROWS * sizeof(float));
            multiply(&p);
            store(&p, tile->out + first, tile->first_out + done, rows);
        }
    }
}
