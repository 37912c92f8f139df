#include "nn/mlp.h"

#include <math.h>

void moe_mlp_bind(moe_binder *binder, moe_mlp *weights, const moe_names names[MOE_EXPERT_MATRICES],
                  size_t intermediate_size) {
    size_t hidden = binder->architecture->hidden;
    weights->intermediate_size = intermediate_size;
    moe_bind_matrix(binder, &weights->gate, names[MOE_GATE], intermediate_size, hidden);
    moe_bind_matrix(binder, &weights->up, names[MOE_UP], intermediate_size, hidden);
    moe_bind_matrix(binder, &weights->down, names[MOE_DOWN], hidden, intermediate_size);
}

void moe_mlp_run(moe_step *step, const moe_mlp *weights, moe_view out, moe_view in) {
    size_t found = step->scratch_used;
    moe_view gate = moe_step_scratch(step, weights->intermediate_size);
    moe_view up = moe_step_scratch(step, weights->intermediate_size);
    moe_product products[] = {{gate, &weights->gate}, {up, &weights->up}};
    MOE_OP(step, matmul, in, products, MOE_COUNT(products));
    moe_mlp_finish(step, weights, out, gate, up);
    step->scratch_used = found;
}

void moe_mlp_finish(moe_step *step, const moe_mlp *weights, moe_view out, moe_view gate,
                    moe_view up) {
    if (weights->limit > 0) {
        MOE_OP(step, clamp, gate, -INFINITY, weights->limit);
        MOE_OP(step, clamp, up, -weights->limit, weights->limit);
    }
    MOE_OP(step, gate, up, up, gate, MOE_GATE_SILU);
    moe_step_project(step, out, up, &weights->down);
}
