// A block of quantized KV rows, widened to meet the queries of one row of a step.
#pragma once

#include "backends/cpu/attention/plan.h"

// One thread's part of the workspace. Widths are in whole panels.
typedef struct {
    float *panel;            // [MOE_PANEL, MOE_PANEL]
    float *rows;             // [MOE_PANEL, width]
    float *queries;          // [panels, heads, MOE_PANEL]
    float *sums;             // likewise
    float *scores;           // [heads, MOE_PANEL]
    float *largest, *weight; // [heads]
    size_t heads, width;
} moe_quantized_block;

static inline size_t moe_quantized_thread_bytes(size_t heads, size_t width) {
    size_t padded = moe_round_up(width, MOE_PANEL);
    size_t floats = MOE_PANEL * (MOE_PANEL + padded) + heads * (2 * padded + MOE_PANEL + 2);
    return moe_round_up(floats * sizeof(float), 64);
}

static inline moe_quantized_block moe_quantized_block_at(void *memory, size_t heads, size_t width) {
    size_t padded = moe_round_up(width, MOE_PANEL);
    moe_quantized_block block = {.panel = memory, .heads = heads, .width = width};
    block.rows = block.panel + (size_t)MOE_PANEL * MOE_PANEL;
    block.queries = block.rows + MOE_PANEL * padded;
    block.sums = block.queries + heads * padded;
    block.scores = block.sums + heads * padded;
    block.largest = block.scores + heads * MOE_PANEL;
    block.weight = block.largest + heads;
    return block;
}
