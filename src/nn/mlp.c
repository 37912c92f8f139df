#include "nn/mlp.h"

const moe_names MOE_DENSE_MLP_NAMES[MOE_MLP_NAMES] = {{"mlp.gate_proj", "ffn_gate"},
                                                      {"mlp.up_proj", "ffn_up"},
                                                      {"mlp.down_proj", "ffn_down"},
                                                      {"mlp.gate_up_proj", ""}};

void moe_mlp_bind(moe_binder *binder, moe_mlp *mlp, const moe_mlp_config *config,
                  const moe_names names[MOE_MLP_NAMES]) {
    size_t hidden = binder->architecture->hidden, size = config->intermediate_size;
    mlp->config = *config;
    if (!config->ungated && moe_binder_has(binder, names[MOE_GATE_UP])) {
        moe_bind_part(binder, &mlp->gate, names[MOE_GATE_UP], 2 * size, 0, size, hidden);
        moe_bind_part(binder, &mlp->up, names[MOE_GATE_UP], 2 * size, size, size, hidden);
    } else {
        if (!config->ungated)
            moe_bind_matrix(binder, &mlp->gate, names[MOE_GATE], size, hidden);
        moe_bind_matrix(binder, &mlp->up, names[MOE_UP], size, hidden);
    }
    moe_bind_matrix(binder, &mlp->down, names[MOE_DOWN], hidden, size);
}

size_t moe_mlp_products(moe_step *step, const moe_mlp *mlp, moe_product products[2]) {
    size_t size = mlp->config.intermediate_size, count = 0;
    if (!mlp->config.ungated)
        products[count++] = (moe_product){moe_step_scratch(step, size), &mlp->gate};
    products[count++] = (moe_product){moe_step_scratch(step, size), &mlp->up};
    return count;
}

void moe_mlp_finish(moe_step *step, const moe_mlp *mlp, moe_view out, const moe_product *products) {
    moe_view up = products[mlp->config.ungated ? 0 : 1].out;
    if (mlp->config.ungated)
        MOE_OP(step, activate, up, mlp->config.activation);
    else
        MOE_OP(step, gate, up, up, products[0].out, mlp->config.activation);
    moe_step_project(step, out, up, &mlp->down);
}

void moe_mlp_run(moe_step *step, const moe_mlp *mlp, moe_view out, moe_view in) {
    size_t found = step->scratch_used;
    moe_product products[2];
    size_t count = moe_mlp_products(step, mlp, products);
    MOE_OP(step, matmul, in, products, count);
    moe_mlp_finish(step, mlp, out, products);
    step->scratch_used = found;
}
