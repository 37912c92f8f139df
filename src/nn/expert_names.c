#include "nn/expert_names.h"

#include <stdio.h>

#include "base/numbers.h"

// [experts, 2 * inner, hidden], the gate's rows first.
static const moe_names FUSED = {
    "mlp.experts.gate_up_proj|block_sparse_moe.input_linear|block_sparse_moe.experts.gate_up_proj",
    "ffn_gate_up_exps"};

static const moe_names STACKED[MOE_EXPERT_MATRICES] = {
    {"mlp.switch_mlp.gate_proj|block_sparse_moe.switch_mlp.gate_proj", "ffn_gate_exps"},
    {"mlp.switch_mlp.up_proj|block_sparse_moe.switch_mlp.up_proj", "ffn_up_exps"},
    {"mlp.switch_mlp.down_proj|block_sparse_moe.switch_mlp.down_proj|mlp.experts.down_proj|"
     "block_sparse_moe.output_linear|block_sparse_moe.experts.down_proj",
     "ffn_down_exps"},
};

static const struct {
    const char *module, *matrix[MOE_EXPERT_MATRICES];
} SINGLE[] = {[MOE_NAMED_MLP] = {"mlp", {"gate_proj", "up_proj", "down_proj"}},
              [MOE_NAMED_FFN] = {"ffn", {"w1", "w3", "w2"}}};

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
    moe_sparse_mlp_naming naming = binder->architecture->moe.naming;
    for (size_t e = 0; e < locations->count; e++) {
        char name[64];
        snprintf(name, sizeof name, "%s.experts.%zu.%s", SINGLE[naming].module, e,
                 SINGLE[naming].matrix[which]);
        moe_binder_locate(binder, MOE_NAMES(name, name), 1, rows, cols,
                          &locations->experts[e].matrix[which]);
    }
}

void moe_bind_experts(moe_binder *binder) {
    const moe_sparse_mlp_config *config = &binder->architecture->moe;
    size_t hidden = binder->architecture->hidden;
    moe_stored_expert *experts = moe_binder_alloc(binder, config->experts, sizeof *experts);
    if (!experts)
        return;
    *binder->locations = (moe_expert_locations){experts, config->experts};
    bind_projection(binder, MOE_GATE, config->intermediate_size, hidden);
    bind_projection(binder, MOE_UP, config->intermediate_size, hidden);
    bind_projection(binder, MOE_DOWN, hidden, config->intermediate_size);

    binder->limits.experts = moe_max(binder->limits.experts, config->experts);
    binder->limits.top_k = moe_max(binder->limits.top_k, config->routing.top_k);
    binder->limits.expert_input = hidden;
    binder->limits.expert_intermediate_size =
        moe_max(binder->limits.expert_intermediate_size, config->intermediate_size);
}
