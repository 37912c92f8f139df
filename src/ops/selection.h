// Top-k selection: what the back ends have in common when they choose the best of many rows.
#pragma once

#include "ops/kv_quant.h"
#include "ops/ops.h"

// Keys sort as their ranks do, with NaN lowest.
MOE_ANYWHERE uint32_t moe_rank_key(float rank) {
    uint32_t word = moe_bits_of_float(isnan(rank) ? -INFINITY : rank + 0);
    return word >> 31 ? ~word : word | 0x80000000;
}

// The indexes in the list of one row.
MOE_ANYWHERE size_t moe_list_length(moe_index_lists lists, size_t row) {
    size_t low = 0, high = lists.indexes ? lists.most : 0;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (lists.indexes[row * lists.most + middle] == MOE_NO_INDEX)
            high = middle;
        else
            low = middle + 1;
    }
    return low;
}

// The compressed rows that compete for one row of a step, numbered without gaps.
typedef struct {
    const uint32_t *blocks; // NULL where all do
    size_t block, count;
} moe_candidates;

MOE_ANYWHERE moe_candidates moe_candidates_of(const moe_index_search *search, size_t row,
                                              size_t position) {
    moe_candidates candidates = {NULL, search->block, (position + 1) / search->keys.ratio};
    size_t blocks = moe_list_length(search->within, row);
    if (blocks) {
        // Only the last block, which is the newest, may be short.
        candidates.blocks = search->within.indexes + row * search->within.most;
        candidates.count -= (candidates.blocks[blocks - 1] - (blocks - 1)) * search->block;
    }
    return candidates;
}

MOE_ANYWHERE uint32_t moe_candidate_row(moe_candidates candidates, size_t number) {
    return (uint32_t)(candidates.blocks
                          ? candidates.blocks[number / candidates.block] * candidates.block +
                                number % candidates.block
                          : number);
}

// The key of a block, from those of `count` rows.
MOE_ANYWHERE uint32_t moe_block_key(const uint32_t *keys, size_t count, size_t size, size_t block) {
    if ((block + 1) * size >= count)
        return UINT32_MAX;
    uint32_t best = 0;
    for (size_t i = block * size; i < (block + 1) * size; i++)
        best = keys[i] > best ? keys[i] : best;
    return best;
}

// The workspace for the keys of the rows that are searched together. Each has one for every
// position, and as many again for blocks.
static inline size_t moe_selection_bytes(const moe_limits *limits) {
    const size_t row_bytes = 2 * limits->positions * sizeof(uint32_t), enough = 4 << 20;
    size_t all = limits->rows * row_bytes, wanted = all < enough ? all : enough;
    return !limits->quantized_heads ? 0 : wanted > row_bytes ? wanted : row_bytes;
}
