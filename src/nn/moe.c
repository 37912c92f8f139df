#include "nn/moe.h"

#include "nn/dispatch.h"
#include "nn/expert_names.h"

static const struct {
    moe_names router, bias, shared[MOE_EXPERT_MATRICES];
} NAMES[] = {
    [MOE_NAMED_MLP] =
        {{"mlp.gate|block_sparse_moe.router.layer|block_sparse_moe.router", "ffn_gate_inp"},
         {"mlp.gate.e_score_correction_bias", "exp_probs_b.bias"},
         {{"mlp.shared_experts.gate_proj|mlp.shared_expert.gate_proj", "ffn_gate_shexp"},
          {"mlp.shared_experts.up_proj|mlp.shared_expert.up_proj", "ffn_up_shexp"},
          {"mlp.shared_experts.down_proj|mlp.shared_expert.down_proj", "ffn_down_shexp"}}},
    [MOE_NAMED_FFN] = {{"ffn.gate", ""},
                       {"ffn.gate.bias", ""},
                       {{"ffn.shared_experts.w1", ""},
                        {"ffn.shared_experts.w3", ""},
                        {"ffn.shared_experts.w2", ""}}},
};

void moe_sparse_mlp_bind(moe_binder *binder, moe_sparse_mlp *weights) {
    const moe_sparse_mlp_config *config = &binder->architecture->moe;
    size_t hidden = binder->architecture->hidden;
    weights->layer = binder->layer;
    weights->shared.limit = config->limit;
    moe_bind_sensitive(binder, &weights->router, NAMES[config->naming].router, config->experts,
                       hidden);
    if (config->biased)
        moe_bind_vector(binder, &weights->router_bias, NAMES[config->naming].bias, 1,
                        config->experts, MOE_AS_STORED);
    if (config->shared_intermediate_size)
        moe_mlp_bind(binder, &weights->shared, NAMES[config->naming].shared,
                     config->shared_intermediate_size);
    if (config->shared_gated)
        moe_bind_sensitive(binder, &weights->shared_gate,
                           MOE_NAMES("mlp.shared_expert_gate", "ffn_gate_inp_shexp"), 1, hidden);
    moe_bind_experts(binder);
}

// `products` has room for the router's, after `count` others of the same input.
static void route(moe_step *step, const moe_sparse_mlp *weights, moe_selected_expert *selected,
                  moe_view in, moe_product *products, size_t count) {
    const moe_sparse_mlp_config *config = &step->architecture->moe;
    size_t found = step->scratch_used;
    moe_view logits = moe_step_scratch(step, config->experts);
    moe_routing routing = config->routing;
    routing.bias = weights->router_bias;
    products[count] = (moe_product){logits, &weights->router};
    MOE_OP(step, matmul, in, products, count + 1);
    MOE_OP(step, route, selected, logits, &routing);
    step->scratch_used = found;
}

// Routes, and runs the shared expert but for its gate. On the CPU that expert runs while the reads
// are under way. On a device, launches are what costs, and its products join the router's.
static void prepare(moe_step *step, const moe_sparse_mlp *weights, const moe_sparse_mlp *next,
                    moe_selected_expert *selected, bool resident, moe_view in, moe_view shared,
                    moe_view gate) {
    size_t found = step->scratch_used,
           intermediate_size = step->architecture->moe.shared_intermediate_size;
    moe_product products[4] = {{moe_step_scratch(step, intermediate_size), &weights->shared.gate}};
    products[1] = (moe_product){moe_step_scratch(step, intermediate_size), &weights->shared.up};
    products[2] = (moe_product){gate, &weights->shared_gate};
    size_t count = intermediate_size ? 2 + gate.width : 0;
    bool joined = step->backend && step->backend->io;
    route(step, weights, selected, in, joined ? products : products + 3, joined ? count : 0);
    if (!resident)
        moe_dispatch_request(step, in, selected, next ? &next->layer : NULL);
    if (count && !joined)
        MOE_OP(step, matmul, in, products, count);
    if (count)
        moe_mlp_finish(step, &weights->shared, shared, products[0].out, products[1].out);
    step->scratch_used = found;
}

static moe_selected_expert *scratch_selected(moe_step *step, size_t routings) {
    size_t per_row = routings * step->architecture->moe.routing.top_k;
    return (moe_selected_expert *)moe_step_scratch(
               step, per_row * (sizeof(moe_selected_expert) / sizeof(float)))
        .data;
}

const moe_sparse_mlp *moe_sparse_mlp_to_prefetch(const moe_step *step, const moe_sparse_mlp *next) {
    return next && moe_dispatch_prefetches(step, next->layer) ? next : NULL;
}

void moe_sparse_mlp_prefetch_first(moe_step *step, const moe_sparse_mlp *first, moe_view residual) {
    // A device would have to stop for the host to read the guesses.
    if (step->layer || !moe_sparse_mlp_to_prefetch(step, first) || step->backend->io)
        return;
    // Less scratch than the mixture itself takes, which is what a rehearsal measures.
    size_t found = step->scratch_used;
    moe_view in = moe_step_scratch(step, residual.width);
    moe_selected_expert *selected = scratch_selected(step, 1);
    MOE_OP(step, norm, in, residual, first->norm, step->architecture->epsilon);
    route(step, first, selected, in, &(moe_product){0}, 0);
    moe_dispatch_prefetch(step, selected, first->layer);
    step->scratch_used = found;
}

void moe_sparse_mlp_apply(moe_step *step, const moe_sparse_mlp *weights, const moe_sparse_mlp *next,
                          moe_view out, moe_view in, moe_view next_in) {
    const moe_sparse_mlp_config *config = &step->architecture->moe;
    size_t hidden = in.width, per_row = config->routing.top_k;

    // The guesses follow the picks, so that one read brings both to the host.
    moe_selected_expert *selected = scratch_selected(step, 2);
    moe_resident_experts placement;
    bool resident = !next && moe_dispatch_is_resident(step, &placement);
    if (resident)
        selected = placement.selected;
    if (next)
        route(step, next, selected + step->rows * per_row, next_in, &(moe_product){0}, 0);

    moe_view shared = moe_step_scratch(step, config->shared_intermediate_size ? hidden : 0);
    moe_view gate =
        moe_step_scratch(step, config->shared_intermediate_size && config->shared_gated);
    prepare(step, weights, next, selected, resident, in, shared, gate);

    moe_view parts = moe_view_heads(moe_step_scratch(step, per_row * hidden), per_row);
    if (resident)
        moe_dispatch_run_resident(step, parts, in, &placement);
    else
        moe_dispatch_run(step, parts, in);
    MOE_OP(step, combine, out, parts, selected);
    if (gate.width)
        MOE_OP(step, gate, shared, shared, gate, MOE_GATE_SIGMOID);
    if (shared.width)
        MOE_OP(step, add, out, shared, 1);
}

void moe_sparse_mlp_run(moe_step *step, const moe_sparse_mlp *weights, const moe_sparse_mlp *next,
                        moe_view out, moe_view residual) {
    float epsilon = step->architecture->epsilon;
    moe_view in = moe_step_scratch(step, residual.width);
    next = moe_sparse_mlp_to_prefetch(step, next);
    if (next)
        MOE_OP(step, norm, out, residual, next->norm, epsilon);
    MOE_OP(step, norm, in, residual, weights->norm, epsilon);
    moe_sparse_mlp_apply(step, weights, next, out, in, out);
}
