#include "nn/expert_names.h"

#include <stdio.h>

// [experts, 2 * intermediate_size, hidden], the gate's rows first.
static const moe_names FUSED = {"mlp.experts.gate_up_proj", "ffn_gate_up_exps"};

// MLX's name, then that of transformers.
static const moe_names STACKED[MOE_EXPERT_MATRICES] = {
    {"mlp.switch_mlp.gate_proj|mlp.experts.gate_proj", "ffn_gate_exps"},
    {"mlp.switch_mlp.up_proj|mlp.experts.up_proj", "ffn_up_exps"},
    {"mlp.switch_mlp.down_proj|mlp.experts.down_proj", "ffn_down_exps"},
};

static const char *const SINGLE[MOE_EXPERT_MATRICES] = {"gate_proj", "up_proj", "down_proj"};

static void bind_projection(moe_binder *binder, size_t which, size_t rows, size_t cols) {
    moe_expert_locations *locations = binder->locations;
    bool fused = which != MOE_DOWN && moe_binder_has(binder, FUSED);
    if (fused || binder->checkpoint->gguf_tensors || moe_binder_has(binder, STACKED[which])) {
        moe_stored stack;
        if (!moe_binder_locate(binder, fused ? FUSED : STACKED[which], locations->count,
                               fused ? 2 * rows : rows, cols, &stack))
            return;
        size_t first_row = fused && which == MOE_UP ? rows : 0;
        for (size_t e = 0; e < locations->count; e++)
            locations->experts[e].matrix[which] = moe_stored_slice(&stack, e, first_row, rows);
        return;
    }
    for (size_t e = 0; e < locations->count; e++) {
        char name[64];
        snprintf(name, sizeof name, "mlp.experts.%zu.%s", e, SINGLE[which]);
        moe_binder_locate(binder, MOE_NAMES(name, ""), 1, rows, cols,
                          &locations->experts[e].matrix[which]);
    }
}

void moe_bind_experts(moe_binder *binder, const moe_sparse_mlp_config *config) {
    size_t hidden = binder->architecture->hidden, size = config->intermediate_size;
    moe_stored_expert *experts = moe_binder_alloc(binder, config->experts, sizeof *experts);
    if (!experts)
        return;
    *binder->locations = (moe_expert_locations){experts, config->experts};
    bind_projection(binder, MOE_GATE, size, hidden);
    bind_projection(binder, MOE_UP, size, hidden);
    bind_projection(binder, MOE_DOWN, hidden, size);

    moe_limits *limits = &binder->limits;
    limits->experts = moe_max(limits->experts, config->experts);
    limits->top_k = moe_max(limits->top_k, config->routing.top_k);
    limits->expert_input = hidden;
    limits->expert_intermediate_size = moe_max(limits->expert_intermediate_size, size);
}
