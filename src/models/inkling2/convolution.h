// Inkling's short convolution: causal and depthwise, added to its input, and scaled back to the
// input's size. A dynamic one also has taps for each token, which the channels of a head share.
#pragma once

#include "nn/binder.h"

enum { MOE_INKLING_MAX_ITERATIONS = 16 };

typedef struct {
    size_t kernel_size;
    size_t dynamic_heads; // 0 if it is static
    const float *taps;
    moe_matrix tap_projection; // only if it is dynamic
    size_t state_offset[MOE_INKLING_MAX_ITERATIONS];
} moe_inkling_convolution;

// `module` is the stem of its tensors' names. The caller has set the first two members.
void moe_inkling_convolution_bind(moe_binder *binder, moe_inkling_convolution *convolution,
                                  moe_names module, size_t width);

// `dynamic_taps` is the product of `tap_projection`, or no view. `out` does not overlap `in`.
void moe_inkling_convolve(moe_step *step, const moe_inkling_convolution *convolution, moe_view out,
                          moe_view in, moe_view dynamic_taps);
