// Arranges activations for float weights.
//
// For streaming, each token is a padded row. For panels, a register holds one column of as many
// tokens as it has lanes; each such set of tokens has its registers in the order of moe_panel_slot.
#include "backends/cpu/matmul/blocks.h"

static void pad_token(const moe_operand *operand, size_t token) {
    size_t cols = operand->cols;
    float *to = moe_prepared_floats(operand, token);
    memcpy(to, operand->tokens[token], cols * sizeof(float));
    memset(to + cols, 0, (moe_round_up(cols, MOE_LANES) - cols) * sizeof(float));
}

static void spread_over_lanes(const moe_operand *operand, size_t first) {
    size_t cols = operand->cols, tokens = moe_min(operand->count - first, MOE_REG_LANES);
    moe_reg *to = (moe_reg *)moe_prepared_floats(operand, first);
    moe_reg rows[MOE_REG_LANES] = {0}, columns[MOE_REG_LANES];
    for (size_t col = 0; col < cols; col += MOE_REG_LANES) {
        for (size_t lane = 0; lane < tokens; lane++)
            rows[lane] = moe_reg_load_part(operand->tokens[first + lane] + col, cols - col);
        moe_transpose(columns, sizeof *columns, rows, sizeof *rows);
        for (size_t i = 0; i < moe_min(cols - col, MOE_REG_LANES); i++)
            to[moe_panel_slot(col + i, cols)] = columns[i];
    }
}

void MOE_ISA_NAME(moe_arrange_floats)(const moe_operand *operand, size_t first) {
    if (!operand->panels) {
        pad_token(operand, first);
        return;
    }
    size_t end = moe_min(first + MOE_TOKEN_GROUP, operand->count);
    for (; first < end; first += MOE_REG_LANES)
        spread_over_lanes(operand, first);
}
