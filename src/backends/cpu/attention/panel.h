// Both products of attention are one kernel: a few rows times a square float32 panel. Lanes hold
// different outputs, so every sum is a single chain of fused multiply-adds, in order, and the
// shape of a register tile cannot change it.
#pragma once

#include "backends/cpu/attention/plan.h"
#include "backends/cpu/lookahead.h"
#include "backends/cpu/simd/reg.h"

// Up to MOE_PANEL numbers from each of the first `rows` positions of a block in the cache.
typedef struct {
    const char *data;
    size_t value_bytes, row_bytes;
    size_t rows, width;
} moe_cached_part;

// The panel as [number, position], and as [position, number]. What lies beyond the part's rows
// or width is junk in the first, and zero or left alone in the second.
void MOE_ISA_NAME(moe_panel_of_keys)(float *panel, const moe_cached_part *keys);
void MOE_ISA_NAME(moe_panel_of_values)(float *panel, const moe_cached_part *values);

// sums [rows, MOE_PANEL] += factors [rows, depth] times panel [depth, MOE_PANEL].
typedef struct {
    float *sums;
    size_t sum_stride;
    bool from_zero;       // `sums` is not read
    const float *factors; // rows are MOE_PANEL apart
    const float *panel;
    size_t rows, depth;
} moe_panel_product;

void MOE_ISA_NAME(moe_panel_multiply)(const moe_panel_product *product, moe_lookahead ahead);
