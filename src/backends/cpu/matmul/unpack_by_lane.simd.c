// Unpacks weights of any type with its scalar decoder, one lane of the registers at a time.
#include "backends/cpu/matmul/weight_reader.h"

// The codes stay in the order of their columns, which is a stride of 1.
static void set_lane(moe_weight_blocks *out, size_t lane, const moe_quant_block *block) {
    for (size_t word = 0; word < MOE_BLOCK_WORDS; word++)
        out->codes[word][lane] = block->codes[word];
    for (size_t part = 0; part < 2; part++) {
        memcpy((float *)&out->scale[part] + lane, &block->scale[part], sizeof(float));
        memcpy((float *)&out->offset[part] + lane, &block->offset[part], sizeof(float));
    }
}

static moe_quant_block block_at(const moe_weight_view *view, size_t row, size_t index) {
    moe_quant_block block = moe_block_of(view, (unsigned)row, (unsigned)index);
    if (index * MOE_BLOCK + MOE_BLOCK / 2 >= view->cols)
        block.scale[1] = block.offset[1] = 0;
    return block;
}

// From blocks with a row in each lane to rows with a block in each lane.
static void transpose_columns(const moe_weight_view *view, size_t first_row, size_t first_block,
                              size_t blocks, moe_weight_blocks out[MOE_REG_LANES]) {
    moe_weight_blocks by_block[MOE_REG_LANES];
    memset(by_block + blocks, 0, (MOE_REG_LANES - blocks) * sizeof *by_block);
    for (size_t i = 0; i < blocks; i++)
        MOE_ISA_NAME(moe_unpack_column_block)(view, first_row, first_block + i, &by_block[i]);
    for (size_t field = 0; field < sizeof *out; field += sizeof(moe_reg))
        moe_transpose((char *)out + field, sizeof *out, (char *)by_block + field, sizeof *out);
}

void MOE_ISA_NAME(moe_unpack_by_lane)(const moe_weight_reader *reader, size_t first_row,
                                      size_t rows, size_t col, moe_weight_blocks *out) {
    moe_weight_view view = moe_weight_view_of(reader->matrix);
    size_t lanes = moe_min(moe_ceil_div(reader->cols - col, MOE_BLOCK), MOE_REG_LANES);
    if (MOE_ISA_NAME(moe_unpacks_columns)(reader, first_row, rows)) {
        for (size_t i = 0; i < rows; i += MOE_REG_LANES)
            transpose_columns(&view, first_row + i, col / MOE_BLOCK, lanes, out + i);
        return;
    }
    memset(out, 0, rows * sizeof *out);
    for (size_t i = 0; i < rows; i++)
        for (size_t lane = 0; lane < lanes; lane++) {
            moe_quant_block block = block_at(&view, first_row + i, col / MOE_BLOCK + lane);
            set_lane(&out[i], lane, &block);
        }
}

void MOE_ISA_NAME(moe_unpack_downward_by_lane)(const moe_weight_reader *reader, size_t first_row,
                                               size_t rows, moe_weight_blocks *out) {
    moe_weight_view view = moe_weight_view_of(reader->matrix);
    size_t blocks = moe_ceil_div(reader->cols, MOE_BLOCK);
    bool at_once = rows && MOE_ISA_NAME(moe_unpacks_columns)(reader, first_row, rows);
    for (size_t index = 0; index < blocks; index++) {
        moe_weight_blocks *to = out + moe_panel_slot(index, blocks) * MOE_PANEL_REGS;
        if (at_once)
            MOE_ISA_NAME(moe_unpack_column_block)(&view, first_row, index, to);
        else
            memset(to, 0, sizeof *to);
        for (size_t lane = 0; !at_once && lane < rows; lane++) {
            moe_quant_block block = block_at(&view, first_row + lane, index);
            set_lane(to, lane, &block);
        }
        moe_make_ready(reader->form, to);
    }
}
