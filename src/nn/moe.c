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

void moe_mixture_bind(moe_binder *binder, moe_mixture *weights) {
    const moe_mixture_config *config = &binder->architecture->mixture;
    size_t hidden = binder->architecture->hidden;
    weights->layer = binder->layer;
    weights->shared.limit = config->limit;
    moe_bind_sensitive(binder, &weights->router, NAMES[config->naming].router, config->experts,
                       hidden);
    if (config->biased)
        moe_bind_vector(binder, &weights->router_bias, NAMES[config->naming].bias, 1,
                        config->experts, MOE_AS_STORED);
    if (config->shared_inner)
        moe_swiglu_bind(binder, &weights->shared, NAMES[config->naming].shared,
                        config->shared_inner);
    if (config->shared_gated)
        moe_bind_sensitive(binder, &weights->shared_gate,
                           MOE_NAMES("mlp.shared_expert_gate", "ffn_gate_inp_shexp"), 1, hidden);
    moe_bind_experts(binder);
}

// `products` has room for the router's, after `count` others of the same input.
static void route(moe_step *step, const moe_mixture *weights, moe_pick *picks, moe_view in,
                  moe_product *products, size_t count) {
    const moe_mixture_config *config = &step->architecture->mixture;
    size_t found = step->scratch_used;
    moe_view logits = moe_step_scratch(step, config->experts);
    moe_routing routing = config->routing;
    routing.bias = weights->router_bias;
    products[count] = (moe_product){logits, &weights->router};
    MOE_OP(step, matmul, in, products, count + 1);
    MOE_OP(step, route, picks, logits, &routing);
    step->scratch_used = found;
}

// Routes, and runs the shared expert but for its gate. On the CPU that expert runs while the reads
// are under way. On a device, launches are what costs, and its products join the router's.
static void prepare(moe_step *step, const moe_mixture *weights, const moe_mixture *next,
                    moe_pick *picks, bool placed, moe_view in, moe_view shared, moe_view gate) {
    size_t found = step->scratch_used, inner = step->architecture->mixture.shared_inner;
    moe_product products[4] = {{moe_step_scratch(step, inner), &weights->shared.gate}};
    products[1] = (moe_product){moe_step_scratch(step, inner), &weights->shared.up};
    products[2] = (moe_product){gate, &weights->shared_gate};
    size_t count = inner ? 2 + gate.width : 0;
    bool joined = step->backend && step->backend->link;
    route(step, weights, picks, in, joined ? products : products + 3, joined ? count : 0);
    if (!placed)
        moe_dispatch_request(step, in, picks, next ? &next->layer : NULL);
    if (count && !joined)
        MOE_OP(step, matmul, in, products, count);
    if (count)
        moe_swiglu_finish(step, &weights->shared, shared, products[0].out, products[1].out);
    step->scratch_used = found;
}

static moe_pick *scratch_picks(moe_step *step, size_t routings) {
    size_t per_row = routings * step->architecture->mixture.routing.picks;
    return (moe_pick *)moe_step_scratch(step, per_row * (sizeof(moe_pick) / sizeof(float))).data;
}

const moe_mixture *moe_mixture_ahead(const moe_step *step, const moe_mixture *next) {
    return next && moe_dispatch_wants_guesses(step, next->layer) ? next : NULL;
}

void moe_mixture_foresee(moe_step *step, const moe_mixture *first, moe_view residual) {
    // A device would have to stop for the host to read the guesses.
    if (step->layer || !moe_mixture_ahead(step, first) || step->backend->link)
        return;
    // Less scratch than the mixture itself takes, which is what a rehearsal measures.
    size_t found = step->scratch_used;
    moe_view in = moe_step_scratch(step, residual.width);
    moe_pick *picks = scratch_picks(step, 1);
    MOE_OP(step, norm, in, residual, first->norm, step->architecture->epsilon);
    route(step, first, picks, in, &(moe_product){0}, 0);
    moe_dispatch_guess(step, picks, first->layer);
    step->scratch_used = found;
}

void moe_mixture_apply(moe_step *step, const moe_mixture *weights, const moe_mixture *next,
                       moe_view out, moe_view in, moe_view next_in) {
    const moe_mixture_config *config = &step->architecture->mixture;
    size_t hidden = in.width, per_row = config->routing.picks;

    // The guesses follow the picks, so that one read brings both to the host.
    moe_pick *picks = scratch_picks(step, 2);
    moe_placed placement;
    bool placed = !next && moe_dispatch_place(step, &placement);
    if (placed)
        picks = placement.picks;
    if (next)
        route(step, next, picks + step->rows * per_row, next_in, &(moe_product){0}, 0);

    moe_view shared = moe_step_scratch(step, config->shared_inner ? hidden : 0);
    moe_view gate = moe_step_scratch(step, config->shared_inner && config->shared_gated);
    prepare(step, weights, next, picks, placed, in, shared, gate);

    moe_view parts = moe_view_heads(moe_step_scratch(step, per_row * hidden), per_row);
    if (placed)
        moe_dispatch_run_placed(step, parts, in, &placement);
    else
        moe_dispatch_run(step, parts, in);
    MOE_OP(step, combine, out, parts, picks);
    if (gate.width)
        MOE_OP(step, gate, shared, shared, gate, MOE_GATE_SIGMOID);
    if (shared.width)
        MOE_OP(step, add, out, shared, 1);
}

void moe_mixture_run(moe_step *step, const moe_mixture *weights, const moe_mixture *next,
                     moe_view out, moe_view residual) {
    float epsilon = step->architecture->epsilon;
    moe_view in = moe_step_scratch(step, residual.width);
    next = moe_mixture_ahead(step, next);
    if (next)
        MOE_OP(step, norm, out, residual, next->norm, epsilon);
    MOE_OP(step, norm, in, residual, weights->norm, epsilon);
    moe_mixture_apply(step, weights, next, out, in, out);
}
