#include "models/qwen4/gated_residual.h"

#include <stdio.h>

enum { NAME_BYTES = 96 };

static moe_names member(char name[NAME_BYTES], const char *module, const char *part) {
    snprintf(name, NAME_BYTES, "%s.%s", module, part);
    return MOE_NAMES(name, name);
}

void moe_gated_residual_bind(moe_binder *binder, moe_gated_residual *weights, const char *module,
                             bool injects) {
    const moe_architecture *model = binder->architecture;
    size_t width = model->streams * model->hidden, rank = model->gate_rank;
    char name[NAME_BYTES];
    moe_bind_norm(binder, &weights->norm, member(name, module, "hc_norm"), width);
    moe_bind_matrix(binder, &weights->down, member(name, module, "input_mix_weight_down"), rank,
                    width);
    moe_bind_matrix(binder, &weights->up, member(name, module, "input_mix_weight_up"), width, rank);
    if (injects)
        moe_bind_sensitive(binder, &weights->inject, member(name, module, "block_inject_weight"),
                           model->streams, width);
}

void moe_gated_residual_read(moe_step *step, const moe_gated_residual *weights, moe_view in,
                             moe_view shares, moe_view streams) {
    const moe_architecture *model = step->architecture;
    size_t found = step->scratch_used, count = streams.heads;

    // All three uses of the normed streams divide by their count, so the norm does that once.
    moe_view normed = moe_step_scratch(step, count * streams.width);
    MOE_OP(step, norm_streams, moe_view_heads(normed, count), streams, weights->norm,
           model->epsilon, 1 / (float)count);

    moe_view low = moe_step_scratch(step, model->gate_rank);
    moe_product products[] = {{low, &weights->down}, {shares, &weights->inject}};
    MOE_OP(step, matmul, normed, products, shares.data ? 2 : 1);
    MOE_OP(step, gate, low, low, low, MOE_GATE_SIGMOID); // SiLU

    moe_view gates = moe_step_scratch(step, normed.width);
    moe_step_project(step, gates, low, &weights->up);
    MOE_OP(step, gather_streams, in, moe_view_heads(normed, count), moe_view_heads(gates, count));
    step->scratch_used = found;
}
