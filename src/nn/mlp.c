#include "nn/mlp.h"

#include <math.h>

void moe_swiglu_bind(moe_binder *binder, moe_swiglu *weights,
                     const moe_names names[MOE_EXPERT_MATRICES], size_t inner) {
    size_t hidden = binder->architecture->hidden;
    weights->inner = inner;
    moe_bind_matrix(binder, &weights->gate, names[MOE_GATE], inner, hidden);
    moe_bind_matrix(binder, &weights->up, names[MOE_UP], inner, hidden);
    moe_bind_matrix(binder, &weights->down, names[MOE_DOWN], hidden, inner);
}

void moe_swiglu_run(moe_step *step, const moe_swiglu *weights, moe_view out, moe_view in) {
    size_t found = step->scratch_used;
    moe_view gate = moe_step_scratch(step, weights->inner);
    moe_view up = moe_step_scratch(step, weights->inner);
    moe_product products[] = {{gate, &weights->gate}, {up, &weights->up}};
    MOE_OP(step, matmul, in, products, MOE_COUNT(products));
    moe_swiglu_finish(step, weights, out, gate, up);
    step->scratch_used = found;
}

void moe_swiglu_finish(moe_step *step, const moe_swiglu *weights, moe_view out, moe_view gate,
                       moe_view up) {
    if (weights->limit > 0) {
        MOE_OP(step, clamp, gate, -INFINITY, weights->limit);
        MOE_OP(step, clamp, up, -weights->limit, weights->limit);
    }
    MOE_OP(step, gate, up, up, gate, MOE_GATE_SILU);
    moe_step_project(step, out, up, &weights->down);
}
