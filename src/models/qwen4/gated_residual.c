#include "models/qwen4/gated_residual.h"

#include <stdio.h>

typedef struct {
    moe_names module;
    char hub[96], gguf[96];
} namer;

static moe_names member(namer *names, const char *hub, const char *gguf) {
    snprintf(names->hub, sizeof names->hub, "%s.%s", names->module.hub, hub);
    snprintf(names->gguf, sizeof names->gguf, "%s_%s", names->module.gguf, gguf);
    return MOE_NAMES(names->hub, names->gguf);
}

// Converters may append the rows of `inject` to those of `down`.
static moe_names fused_names(const moe_binder *binder, namer *names, size_t rows) {
    moe_names fused = member(names, "input_mix_weight_down", "down_inject");
    const moe_tensor *tensor = moe_binder_find(binder, fused);
    return tensor && tensor->rank && tensor->shape[0] == rows ? fused : MOE_NAMES(NULL, NULL);
}

void moe_gated_residual_bind(moe_binder *binder, moe_gated_residual *weights, moe_names module,
                             size_t rank, bool injects) {
    size_t streams = binder->architecture->streams, width = streams * binder->architecture->hidden;
    namer names = {.module = module};
    weights->rank = rank;
    moe_bind_norm(binder, &weights->norm, member(&names, "hc_norm", "norm"), width);
    moe_names fused = fused_names(binder, &names, rank + streams);
    if (injects && fused.hub) {
        moe_bind_part(binder, &weights->down, fused, rank + streams, 0, rank, width);
        moe_bind_part(binder, &weights->inject, fused, rank + streams, rank, streams, width);
    } else {
        moe_bind_matrix(binder, &weights->down, member(&names, "input_mix_weight_down", "down"),
                        rank, width);
    }
    moe_bind_matrix(binder, &weights->up, member(&names, "input_mix_weight_up", "up"), width, rank);
    if (injects && !fused.hub)
        moe_bind_sensitive(binder, &weights->inject,
                           member(&names, "block_inject_weight", "inject"), streams, width);
}

void moe_gated_residual_read(moe_step *step, const moe_gated_residual *weights, moe_view in,
                             moe_view shares, moe_view streams) {
    const moe_architecture *model = step->architecture;
    size_t found = step->scratch_used, count = streams.heads;

    // All three uses of the normed streams divide by their count, so the norm does that once.
    moe_view normed = moe_step_scratch(step, count * streams.width);
    MOE_OP(step, norm, moe_view_heads(normed, count), streams,
           &(moe_norm){.weight = weights->norm,
                       .grouped = true,
                       .epsilon = model->epsilon,
                       .factor = 1 / (float)count});

    moe_view low = moe_step_scratch(step, weights->rank);
    moe_product products[] = {{low, &weights->down}, {shares, &weights->inject}};
    MOE_OP(step, matmul, normed, products, shares.data ? 2 : 1);
    moe_step_gate(step, low, low, MOE_ACT_SIGMOID); // SiLU

    moe_view gates = moe_step_scratch(step, normed.width);
    moe_step_project(step, gates, low, &weights->up);
    MOE_OP(step, gather_streams, in, moe_view_heads(normed, count), moe_view_heads(gates, count));
    step->scratch_used = found;
}
