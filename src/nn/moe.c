#include "nn/moe.h"

#include "nn/dispatch.h"
#include "nn/expert_names.h"
#include "nn/hash_routing.h"

static const moe_names SHARED_NAMES[MOE_MLP_NAMES] = {
    {"mlp.shared_experts.gate_proj", "ffn_gate_shexp"},
    {"mlp.shared_experts.up_proj", "ffn_up_shexp"},
    {"mlp.shared_experts.down_proj", "ffn_down_shexp"},
    {"mlp.shared_experts.gate_up_proj", ""}};

void moe_sparse_mlp_bind(moe_binder *binder, moe_sparse_mlp *mlp,
                         const moe_sparse_mlp_config *config) {
    size_t hidden = binder->architecture->hidden;
    mlp->config = *config;
    mlp->layer = binder->layer;
    moe_bind_sensitive(binder, &mlp->router, MOE_NAMES("mlp.gate", "ffn_gate_inp"), config->experts,
                       hidden);
    if (config->hashed)
        moe_hash_routing_bind(binder, config->routing.top_k);
    if (config->biased)
        moe_bind_vector(binder, &mlp->router_bias,
                        MOE_NAMES("mlp.gate.e_score_correction_bias", "exp_probs_b.bias"), 1,
                        config->experts, MOE_AS_STORED);
    if (config->logit_bias)
        moe_bind_vector(binder, &mlp->logit_bias, MOE_NAMES("mlp.gate.bias", "ffn_gate_inp.bias"),
                        1, config->experts, MOE_AS_STORED);
    if (config->expert_scales)
        moe_bind_vector(binder, &mlp->expert_scales, MOE_NAMES("mlp.gate.per_expert_scale", ""), 1,
                        config->experts, MOE_AS_STORED);
    if (config->latent_size) {
        moe_bind_matrix(binder, &mlp->into_latent,
                        MOE_NAMES("mlp.latent_down_proj", "ffn_latent_down"), config->latent_size,
                        hidden);
        moe_bind_matrix(binder, &mlp->out_of_latent,
                        MOE_NAMES("mlp.latent_up_proj", "ffn_latent_up"), hidden,
                        config->latent_size);
        if (config->latent_norm)
            moe_bind_norm(binder, &mlp->latent_norm,
                          MOE_NAMES("mlp.latent_norm", "ffn_latent_norm"), config->latent_size);
    }
    if (config->shared_intermediate_size)
        moe_mlp_bind(binder, &mlp->shared,
                     &(moe_mlp_config){config->shared_intermediate_size, config->activation,
                                       config->ungated},
                     SHARED_NAMES);
    if (config->shared_gated)
        moe_bind_sensitive(binder, &mlp->shared_gate,
                           MOE_NAMES("mlp.shared_expert_gate", "ffn_gate_inp_shexp"), 1, hidden);
    moe_bind_experts(binder, config);
}

// `products` has room for the router's, after `count` others of the same input.
static void route(moe_step *step, const moe_sparse_mlp *mlp, moe_selected_expert *selected,
                  moe_view in, moe_product *products, size_t count) {
    size_t found = step->scratch_used;
    moe_view logits = moe_step_scratch(step, mlp->config.experts);
    moe_routing routing = mlp->config.routing;
    routing.bias = mlp->router_bias;
    routing.expert_scales = mlp->expert_scales;
    if (mlp->config.hashed)
        routing.given = moe_hash_routing_experts(step, mlp);
    products[count] = (moe_product){logits, &mlp->router};
    MOE_OP(step, matmul, in, products, count + 1);
    if (mlp->config.logit_bias)
        MOE_OP(step, add_bias, logits, mlp->logit_bias);
    MOE_OP(step, route, selected, logits, &routing);
    step->scratch_used = found;
}

static void request(moe_step *step, const moe_sparse_mlp *mlp, const moe_sparse_mlp *next,
                    const moe_routed *routed) {
    if (!routed->resident)
        moe_dispatch_request(step, &mlp->config, routed->in, routed->selected,
                             next ? &next->layer : NULL);
}

// Routes, and runs the shared expert but for its gate. That expert runs while the reads are under
// way, unless each op costs a launch: then its products join the router's.
static void prepare(moe_step *step, const moe_sparse_mlp *mlp, const moe_sparse_mlp *next,
                    const moe_routed *routed, moe_view in, moe_view shared, moe_view gate) {
    size_t found = step->scratch_used;
    moe_product products[4];
    size_t count = shared.width ? moe_mlp_products(step, &mlp->shared, products) : 0;
    if (gate.width)
        products[count++] = (moe_product){gate, &mlp->shared_gate};
    bool joined = step->backend && step->backend->queues_ops;
    route(step, mlp, routed->selected, in, joined ? products : products + count,
          joined ? count : 0);
    request(step, mlp, next, routed);
    if (count && !joined)
        MOE_OP(step, matmul, in, products, count);
    if (count)
        moe_mlp_finish(step, &mlp->shared, shared, products);
    step->scratch_used = found;
}

static moe_selected_expert *scratch_selected(moe_step *step, size_t per_row) {
    size_t floats = per_row * (sizeof(moe_selected_expert) / sizeof(float));
    return (moe_selected_expert *)moe_step_scratch(step, floats).data;
}

// The dry run prefetches nothing, so a prefetch must fit the scratch of the layer's own routing.
const moe_sparse_mlp *moe_sparse_mlp_to_prefetch(const moe_step *step, const moe_sparse_mlp *mlp,
                                                 const moe_sparse_mlp *next) {
    bool alike = next && next->config.experts == mlp->config.experts &&
                 next->config.routing.top_k == mlp->config.routing.top_k &&
                 (mlp->config.hashed || !next->config.hashed);
    return alike && moe_dispatch_prefetches(step, next->layer) ? next : NULL;
}

// Queued ops would have to drain for the host to read the selection.
bool moe_sparse_mlp_prefetches(const moe_step *step, const moe_sparse_mlp *mlp) {
    return moe_sparse_mlp_to_prefetch(step, mlp, mlp) && !step->backend->queues_ops;
}

// This takes less scratch than running `mlp` does, which is what the dry run measures.
void moe_sparse_mlp_prefetch_for(moe_step *step, const moe_sparse_mlp *mlp, moe_view in) {
    size_t found = step->scratch_used;
    moe_selected_expert *selected = scratch_selected(step, mlp->config.routing.top_k);
    route(step, mlp, selected, in, &(moe_product){0}, 0);
    moe_dispatch_prefetch(step, &mlp->config, selected, mlp->layer);
    step->scratch_used = found;
}

void moe_sparse_mlp_prefetch(moe_step *step, const moe_sparse_mlp *mlp, moe_view residual) {
    if (!moe_sparse_mlp_prefetches(step, mlp))
        return;
    size_t found = step->scratch_used;
    moe_view in = moe_step_scratch(step, residual.width);
    moe_step_norm(step, in, residual, mlp->norm, step->architecture->epsilon);
    moe_sparse_mlp_prefetch_for(step, mlp, in);
    step->scratch_used = found;
}

void moe_sparse_mlp_prefetch_first(moe_step *step, const moe_sparse_mlp *first, moe_view residual) {
    if (!step->layer)
        moe_sparse_mlp_prefetch(step, first, residual);
}

// All that comes before this layer's own routing.
static moe_routed begin(moe_step *step, const moe_sparse_mlp *mlp, const moe_sparse_mlp *next,
                        moe_view in, moe_view next_in) {
    const moe_sparse_mlp_config *config = &mlp->config;
    size_t top_k = config->routing.top_k;
    // The next layer's selection follows this one's, so that one read brings both to the host.
    moe_routed routed = {.in = in, .selected = scratch_selected(step, 2 * top_k)};
    routed.resident = !next && moe_dispatch_is_resident(step, config, &routed.on_device);
    if (routed.resident)
        routed.selected = routed.on_device.selected;
    if (next)
        route(step, next, routed.selected + step->rows * top_k, next_in, &(moe_product){0}, 0);
    if (config->latent_size) {
        routed.in = moe_step_scratch(step, config->latent_size);
        moe_step_project(step, routed.in, in, &mlp->into_latent);
    }
    return routed;
}

moe_routed moe_sparse_mlp_start(moe_step *step, const moe_sparse_mlp *mlp,
                                const moe_sparse_mlp *next, moe_view in, moe_view router_in,
                                moe_view next_in) {
    moe_routed routed = begin(step, mlp, next, in, next_in);
    route(step, mlp, routed.selected, router_in, &(moe_product){0}, 0);
    request(step, mlp, next, &routed);
    return routed;
}

void moe_sparse_mlp_finish(moe_step *step, const moe_sparse_mlp *mlp, const moe_routed *routed,
                           moe_view out) {
    const moe_sparse_mlp_config *config = &mlp->config;
    size_t top_k = config->routing.top_k;
    moe_view parts = moe_view_heads(moe_step_scratch(step, top_k * routed->in.width), top_k);
    if (routed->resident)
        moe_dispatch_run_resident(step, config, parts, routed->in, &routed->on_device);
    else
        moe_dispatch_run(step, config, parts, routed->in);
    MOE_OP(step, combine, config->latent_size ? routed->in : out, parts, routed->selected);
    if (config->latent_size && config->latent_norm)
        moe_step_norm(step, routed->in, routed->in, mlp->latent_norm, step->architecture->epsilon);
    if (config->latent_size)
        moe_step_project(step, out, routed->in, &mlp->out_of_latent);
}

void moe_sparse_mlp_apply(moe_step *step, const moe_sparse_mlp *mlp, const moe_sparse_mlp *next,
                          moe_view out, moe_view in, moe_view next_in) {
    moe_routed routed = begin(step, mlp, next, in, next_in);
    bool has_shared = mlp->config.shared_intermediate_size;
    moe_view shared = moe_step_scratch(step, has_shared ? in.width : 0);
    moe_view gate = moe_step_scratch(step, has_shared && mlp->config.shared_gated);
    prepare(step, mlp, next, &routed, in, shared, gate);
    moe_sparse_mlp_finish(step, mlp, &routed, out);
    if (gate.width)
        moe_step_gate(step, shared, gate, MOE_ACT_SIGMOID);
    if (shared.width)
        MOE_OP(step, add, out, shared, 1);
}

void moe_sparse_mlp_run(moe_step *step, const moe_sparse_mlp *mlp, const moe_sparse_mlp *next,
                        moe_view out, moe_view residual) {
    float epsilon = step->architecture->epsilon;
    moe_view in = moe_step_scratch(step, residual.width);
    next = moe_sparse_mlp_to_prefetch(step, mlp, next);
    if (next)
        moe_step_norm(step, out, residual, next->norm, epsilon);
    moe_step_norm(step, in, residual, mlp->norm, epsilon);
    moe_sparse_mlp_apply(step, mlp, next, out, in, out);
}
