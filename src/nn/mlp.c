#include "nn/mlp.h"

#include <math.h>

const moe_names MOE_DENSE_MLP_NAMES[MOE_EXPERT_MATRICES] = {
    {"mlp.gate_proj", "ffn_gate"}, {"mlp.up_proj", "ffn_up"}, {"mlp.down_proj", "ffn_down"}};

void moe_mlp_bind(moe_binder *binder, moe_mlp *mlp, const moe_mlp_config *config,
                  const moe_names names[MOE_EXPERT_MATRICES]) {
    size_t hidden = binder->architecture->hidden, size = config->intermediate_size;
    mlp->config = *config;
    moe_bind_matrix(binder, &mlp->gate, names[MOE_GATE], size, hidden);
    moe_bind_matrix(binder, &mlp->up, names[MOE_UP], size, hidden);
    moe_bind_matrix(binder, &mlp->down, names[MOE_DOWN], hidden, size);
}

void moe_mlp_run(moe_step *step, const moe_mlp *mlp, moe_view out, moe_view in) {
    size_t found = step->scratch_used;
    moe_view gate = moe_step_scratch(step, mlp->config.intermediate_size);
    moe_view up = moe_step_scratch(step, gate.width);
    moe_product products[] = {{gate, &mlp->gate}, {up, &mlp->up}};
    MOE_OP(step, matmul, in, products, MOE_COUNT(products));
    moe_mlp_finish(step, mlp, out, gate, up);
    step->scratch_used = found;
}

void moe_mlp_finish(moe_step *step, const moe_mlp *mlp, moe_view out, moe_view gate, moe_view up) {
    float limit = mlp->config.limit;
    if (limit > 0) {
        MOE_OP(step, clamp, gate, -INFINITY, limit);
        MOE_OP(step, clamp, up, -limit, limit);
    }
    MOE_OP(step, gate, up, up, gate, MOE_GATE_SILU);
    moe_step_project(step, out, up, &mlp->down);
}
