// The work on a block of quantized KV rows that selection and attention share.
#pragma once

#include "backends/cpu/attention/panel.h"
#include "backends/cpu/quantized_kv/block.h"

void MOE_ISA_NAME(moe_unpack_row)(float *values, const uint8_t *row, moe_kv_quant kv_quant,
                                  size_t width);

void MOE_ISA_NAME(moe_block_set_query)(const moe_quantized_block *block, size_t head,
                                       const float *query);

// Columns from `first` on of the block's first `count` rows.
static inline moe_cached_part moe_block_part(const moe_quantized_block *block, size_t count,
                                             size_t first) {
    return (moe_cached_part){(const char *)(block->rows + first), sizeof(float),
                             block->width * sizeof(float), count,
                             moe_min(MOE_PANEL, block->width - first)};
}

// scores [heads, count] = the queries times the block's first `count` rows.
void MOE_ISA_NAME(moe_block_score)(const moe_quantized_block *block, size_t count);
