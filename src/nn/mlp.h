// A resident feed-forward network: a dense layer's, or a shared expert.
#pragma once

#include "nn/binder.h"
#include "nn/step.h"

typedef struct {
    moe_matrix gate, up, down;
    size_t inner;
    float limit; // as in the `experts` op, but 0 for none
} moe_swiglu;

void moe_swiglu_bind(moe_binder *binder, moe_swiglu *weights,
                     const moe_names names[MOE_EXPERT_MATRICES], size_t inner);
void moe_swiglu_run(moe_step *step, const moe_swiglu *weights, moe_view out, moe_view in);
// What follows the first two products, which it overwrites.
void moe_swiglu_finish(moe_step *step, const moe_swiglu *weights, moe_view out, moe_view gate,
                       moe_view up);
