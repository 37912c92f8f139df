// The kernels of each instruction set. They neither allocate nor schedule.
//
// A "token" here is a row of activations, and a "row" is a row of weights. A few tokens meet the
// weights as these stream by, with a register's lanes along the row. Many tokens meet panels of
// unpacked weights, with the lanes across rows. Both add up in the order of docs/numerics.md.
#pragma once

#include "backends/cpu/backend.h"
#include "backends/cpu/matmul/block_layout.h"
#include "base/numbers.h"

// Bounds that hold for every instruction set.
enum {
    MOE_STREAM_TOKENS = 12,    // more than these go through panels
    MOE_TOKEN_GROUP = 16,      // tokens that are prepared together for panels
    MOE_PANEL_ROWS = 32,       // a multiple of the rows of a panel
    MOE_STRETCH = 512,         // columns of 16 blocks: a multiple of what is decoded at a time
    MOE_PREPARED_BLOCK = 52,   // bytes of a block of quantized activations
    MOE_TRANSPOSED_ROWS = 128, // that are dequantized at a time
    MOE_TRANSPOSED_TOKENS = 64,
};

// Activations, and room for them in the arrangement that one kind of weights needs.
typedef struct {
    const float *const *tokens;
    size_t count, cols;
    moe_block_form form; // without parts where the activations stay floats
    bool panels;
    bool in_cuda_order; // for moe_cuda_order_codes
    void *prepared;     // aligned to 64 bytes
} moe_operand;

// A row has a slot for each block, or for each column where it stays floats. This is the room for
// the slots that go to one of the 16 sums. It is odd, or all 16 would compete for one cache set.
static inline size_t moe_slot_depth(size_t slots) {
    return moe_ceil_div(slots, 16) | 1;
}

static inline size_t moe_slot_count(size_t cols, bool quantized) {
    return quantized ? moe_ceil_div(cols, MOE_BLOCK) : cols;
}

static inline size_t moe_token_bytes(size_t cols, bool quantized) {
    return moe_slot_depth(moe_slot_count(cols, quantized)) * 16 *
           (quantized ? MOE_PREPARED_BLOCK : sizeof(float));
}

static inline void *moe_prepared_token(const moe_operand *operand, size_t token) {
    return (char *)operand->prepared + token * moe_token_bytes(operand->cols, operand->form.parts);
}

static inline size_t moe_prepared_bytes(const moe_operand *operand) {
    size_t unit = operand->panels ? MOE_TOKEN_GROUP : 1;
    return moe_round_up(operand->count, unit) * moe_token_bytes(operand->cols, operand->form.parts);
}

// out[t][first_out + i] = row first_row + i of the weights times token t, for i below `rows`.
typedef struct {
    const moe_matrix *weights;
    size_t first_row, rows;
    const moe_operand *in;
    float *const *out;
    size_t first_out;
} moe_tile;

// out[t][j] = the sum over i of weights[first_row + i][j] * in[t][i], for the columns j of one
// stretch. The views have one head, and at most MOE_TRANSPOSED_TOKENS rows.
typedef struct {
    const moe_matrix *weights;
    size_t first_row, first_col;
    moe_view out, in;
} moe_transposed_tile;

// The scratch of one thread, which is aligned to 64 bytes: a panel of floats and the rows being
// moved into it, or the weights and sums of a transposed tile.
static inline size_t moe_scratch_bytes(size_t cols) {
    size_t panel = (moe_slot_depth(cols) * 16 + MOE_STRETCH) * MOE_PANEL_ROWS;
    size_t transposed = (size_t)(MOE_TRANSPOSED_ROWS + MOE_TRANSPOSED_TOKENS) * (MOE_STRETCH + 16);
    return moe_max(panel, transposed) * sizeof(float);
}

// Prepares one token, or for panels the MOE_TOKEN_GROUP that start at `first`.
typedef void moe_prepare_kernel(const moe_operand *operand, size_t first);
typedef void moe_tile_kernel(const moe_tile *tile, void *scratch);
typedef void moe_transposed_kernel(const moe_transposed_tile *tile, void *scratch);
// Multiplies bytes in registers for a while. Returns the count of multiply-adds.
typedef size_t moe_spin_kernel(void);

MOE_ISA_DECLARE(moe_prepare_kernel, moe_prepare);
MOE_ISA_DECLARE(moe_tile_kernel, moe_stream_codes);
MOE_ISA_DECLARE(moe_tile_kernel, moe_cuda_order_codes);
MOE_ISA_DECLARE(moe_tile_kernel, moe_stream_floats);
MOE_ISA_DECLARE(moe_tile_kernel, moe_multiply_panels);
MOE_ISA_DECLARE(moe_transposed_kernel, moe_multiply_transposed);
MOE_ISA_DECLARE(moe_spin_kernel, moe_spin_int8);
