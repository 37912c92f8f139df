// Decodes weights of any type with its scalar decoder, one lane of the registers at a time.
#include "backends/cpu/matmul/weight_reader.h"

// The codes stay in the order of their columns, which is a stride of 1.
static void set_lane(moe_weight_block *out, size_t lane, const moe_quant_block *block) {
    for (size_t word = 0; word < MOE_BLOCK_WORDS; word++)
        out->codes[word][lane] = block->codes[word];
    for (size_t half = 0; half < 2; half++) {
        memcpy((float *)&out->scale[half] + lane, &block->scale[half], sizeof(float));
        memcpy((float *)&out->offset[half] + lane, &block->offset[half], sizeof(float));
    }
}

void MOE_ISA_NAME(moe_decode_by_lane)(const moe_weight_reader *reader, const moe_lane_rows *rows,
                                      size_t col, moe_weight_block *out) {
    moe_weight_view view = moe_weight_view_of(reader->matrix);
    bool at_once = MOE_ISA_NAME(moe_decodes_columns)(reader, rows->first, rows->count);
    size_t end = moe_ceil_div(moe_min(col + MOE_SUPERBLOCK, reader->cols), MOE_BLOCK);
    for (size_t index = col / MOE_BLOCK; index < end; index++, out += MOE_PANEL_REGS) {
        if (at_once)
            MOE_ISA_NAME(moe_decode_column_block)(&view, rows->first, index, out);
        else
            memset(out, 0, sizeof *out);
        for (size_t lane = 0; !at_once && lane < rows->count; lane++) {
            moe_quant_block block =
                moe_block_of(&view, (unsigned)(rows->first + lane), (unsigned)index);
            set_lane(out, lane, &block);
        }
        MOE_EACH(i, MOE_BLOCK_WORDS) {
            out->codes[i] = moe_dot_codes(out->codes[i], moe_is_wide(reader->form));
        }
    }
}
