// The kernels of each instruction set. They neither allocate nor schedule.
//
// A "token" here is a row of activations, and a "row" is a row of weights. Integer weights are
// decoded a superblock at a time, with a row in each lane, and any number of tokens are broadcast
// against them. Float weights meet a few tokens as they stream by, with the lanes along the row,
// and many tokens as panels. All add up in the orders of docs/numerics.md.
#pragma once

#include "backends/cpu/backend.h"
#include "backends/cpu/lookahead.h"
#include "backends/cpu/matmul/block_layout.h"
#include "base/numbers.h"

// Bounds that hold for every instruction set.
enum {
    MOE_MOST_TOKENS = 256,  // of an operand
    MOE_STREAM_TOKENS = 12, // more than these meet float weights in panels
    MOE_TOKEN_GROUP = 16,   // tokens that are prepared together for panels
    MOE_PANEL_ROWS = 32,    // a multiple of the rows of a panel
    MOE_SUPERBLOCK = 256,   // columns that are decoded at a time
    MOE_SUPERBLOCK_BLOCKS = MOE_SUPERBLOCK / MOE_BLOCK,
    MOE_PREPARED_SUPERBLOCK = 480, // bytes of as many quantized activations
    MOE_TRANSPOSED_ROWS = 128,     // that are dequantized at a time
    MOE_TRANSPOSED_TOKENS = 64,
    MOE_CODES_SCRATCH = 48 << 10, // what the integer product needs
    // What a transposed tile needs for its weights and sums.
    MOE_LEAST_SCRATCH = (MOE_TRANSPOSED_ROWS + MOE_TRANSPOSED_TOKENS) * (MOE_SUPERBLOCK + 16) * 4,
};

// Activations, and room for them in the arrangement that one kind of weights needs.
typedef struct {
    const float *const *tokens;
    size_t count, cols;
    moe_block_form form; // without parts where the activations stay floats
    bool panels;         // of floats
    bool amx;            // for integers
    void *prepared;      // aligned to 64 bytes
} moe_operand;

// The room for the columns that go to one of a float product's 16 sums. It is odd, or all 16 would
// compete for one cache set.
static inline size_t moe_slot_depth(size_t cols) {
    return moe_ceil_div(cols, 16) | 1;
}

static inline size_t moe_token_bytes(size_t cols, bool quantized) {
    return quantized ? moe_ceil_div(cols, MOE_SUPERBLOCK) * MOE_PREPARED_SUPERBLOCK
                     : moe_slot_depth(cols) * 16 * sizeof(float);
}

static inline float *moe_prepared_floats(const moe_operand *operand, size_t token) {
    return (float *)operand->prepared + token * moe_slot_depth(operand->cols) * 16;
}

// The tokens that there is room for. Some kernels read whole groups.
static inline size_t moe_prepared_count(const moe_operand *operand) {
    return moe_round_up(operand->count, operand->panels || operand->amx ? MOE_TOKEN_GROUP : 1);
}

static inline size_t moe_prepared_bytes(const moe_operand *operand) {
    return moe_prepared_count(operand) * moe_token_bytes(operand->cols, operand->form.parts);
}

// out[t][first_out + i] = row first_row + i of the weights times token t, for i below `rows`.
typedef struct {
    const moe_matrix *weights;
    size_t first_row, rows;
    const moe_operand *in;
    float *const *out;
    size_t first_out;
    // The rows that this thread will multiply next, if any, whose first are fetched meanwhile.
    const moe_matrix *next_weights;
    size_t next_row;
} moe_tile;

// out[t][j] = the sum over i of weights[first_row + i][j] * in[t][i], for the columns j of one
// superblock. The views have one head, and at most MOE_TRANSPOSED_TOKENS rows.
typedef struct {
    const moe_matrix *weights;
    size_t first_row, first_col;
    moe_view out, in;
} moe_transposed_tile;

// The scratch of one thread, which is aligned to 64 bytes. The largest is a panel of floats, and
// the rows being moved into it.
static inline size_t moe_scratch_bytes(size_t cols) {
    size_t panel = (moe_slot_depth(cols) * 16 + MOE_SUPERBLOCK) * MOE_PANEL_ROWS;
    return moe_max(panel * sizeof(float), MOE_LEAST_SCRATCH);
}

// Prepares one token, or for panels the MOE_TOKEN_GROUP that start at `first`.
typedef void moe_prepare_kernel(const moe_operand *operand, size_t first);
typedef void moe_tile_kernel(const moe_tile *tile, void *scratch);
typedef void moe_transposed_kernel(const moe_transposed_tile *tile, void *scratch);
// Multiplies bytes in registers for a while. Returns the count of multiply-adds.
typedef size_t moe_spin_kernel(void);

MOE_ISA_DECLARE(moe_prepare_kernel, moe_arrange_floats);
MOE_ISA_DECLARE(moe_prepare_kernel, moe_quantize_token);
MOE_ISA_DECLARE(moe_tile_kernel, moe_multiply_codes);
MOE_ISA_DECLARE(moe_tile_kernel, moe_stream_floats);
MOE_ISA_DECLARE(moe_tile_kernel, moe_multiply_panels);
MOE_ISA_DECLARE(moe_transposed_kernel, moe_multiply_transposed);
MOE_ISA_DECLARE(moe_spin_kernel, moe_spin_int8);
