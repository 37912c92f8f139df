// A resident feed-forward network: a dense layer's, or a shared expert.
#pragma once

#include "nn/binder.h"
#include "nn/step.h"

typedef struct {
    moe_matrix gate, up, down;
    size_t intermediate_size;
    float limit; // as in the `experts` op, but 0 for none
} moe_mlp;

void moe_mlp_bind(moe_binder *binder, moe_mlp *weights, const moe_names names[MOE_EXPERT_MATRICES],
                  size_t intermediate_size);
void moe_mlp_run(moe_step *step, const moe_mlp *weights, moe_view out, moe_view in);
// What follows the first two products, which it overwrites.
void moe_mlp_finish(moe_step *step, const moe_mlp *weights, moe_view out, moe_view gate,
                    moe_view up);
