// Both products of attention in exact integers, which are twice as quick as floats: a few rows of
// factors times a square panel of cached codes. A word holds two numbers that are summed
// together, and lanes hold different outputs.
#pragma once

#include "backends/cpu/attention/panel.h"
#include "backends/cpu/simd/words/words.h"

enum { MOE_LARGEST_CACHED = 8191, MOE_LARGEST_FACTOR = 4095, MOE_PAIRS = MOE_PANEL / 2 };

// What numbers are multiplied by to give their codes, and the codes' scale.
typedef struct {
    float factor, scale;
} moe_scaling;

// Magnitudes rank as these do, with NaN on top.
MOE_INLINE moe_words moe_magnitude_bits(moe_reg x) {
    return moe_words_of_bits(x) & INT32_MAX;
}

// For magnitudes up to the greatest lane of `top`, as moe_kv_int8_scaling_of.
MOE_INLINE moe_scaling moe_scaling_for(moe_words top, float largest_code) {
    float largest = moe_float_of_bits(moe_words_largest(top));
    if (!isfinite(largest))
        return (moe_scaling){0, NAN};
    if (largest < 0x1p-100F)
        return (moe_scaling){0, 0};
    return (moe_scaling){largest_code / largest, largest / largest_code};
}

// The low 16 bits of each lane are its code: the addition rounds to an integer, and leaves it
// there.
MOE_INLINE moe_words moe_codes_of(moe_reg x, moe_scaling scaling) {
    if (scaling.factor == 0)
        return (moe_words){0};
    return moe_words_of_bits(
        moe_reg_fma(x, moe_reg_splat(scaling.factor), moe_reg_splat(0x1.8p23F)));
}

// Each replaces MOE_PANEL floats with MOE_PAIRS words of factors, followed by their scale. The
// weights are first multiplied by the values' scales, and only those from `first` to before `end`
// are kept, since even a weight of zero would let a NaN in.
void MOE_ISA_NAME(moe_quantize_query)(float *query);
void MOE_ISA_NAME(moe_quantize_weights)(float *weights, const float *scales, size_t first,
                                        size_t end);

// From MOE_PANEL rows of as many 16-bit codes, which may be junk where their factors will be zero.
void MOE_ISA_NAME(moe_integer_panel_of_keys)(void *panel, const char *rows, size_t row_bytes,
                                             moe_lookahead ahead);
void MOE_ISA_NAME(moe_integer_panel_of_values)(void *panel, const char *rows, size_t row_bytes,
                                               moe_lookahead ahead);

// As moe_panel_multiply, where `depth` counts words.
void MOE_ISA_NAME(moe_integer_panel_multiply)(const moe_panel_product *product,
                                              moe_lookahead ahead);
