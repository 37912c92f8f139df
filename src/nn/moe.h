// The sparse mixture-of-experts MLP: a router, its top-k experts, and perhaps a shared expert. It
// is the one block that waits for the disk.
#pragma once

#include "nn/mlp.h"

typedef struct {
    size_t experts, intermediate_size;
    size_t shared_intermediate_size; // 0 without a shared expert
    bool shared_gated;               // a sigmoid of the input scales the shared expert
    bool biased;                     // each expert has a bias that counts only in the selection
    bool hashed;                     // the token's id selects the experts; see nn/hash_routing.h
    bool logit_bias;                 // the router's projection has a bias
    bool expert_scales;              // each expert has a learned factor for its output
    size_t latent_size;              // the routed experts' narrower width, between two projections
    bool latent_norm;                // RMSNorm on their sum, before the second
    moe_activation activation;       // of every expert, the shared one too; zeroed, SwiGLU
    bool ungated;                    // likewise: down(f(up x)), with no gate matrix
    bool projection_biases;          // each matrix of a routed expert has one
    bool interleaved;                // in safetensors, a fused tensor's gate and up rows alternate
    bool transposed;                 // the routed experts' matrices are stored [input, output]
    moe_routing routing;
} moe_sparse_mlp_config;

typedef struct moe_sparse_mlp {
    moe_sparse_mlp_config config;
    size_t layer;
    const float *norm; // of its input, bound by the layer; the layer before uses it to prefetch
    moe_matrix router, shared_gate, into_latent, out_of_latent;
    const float *router_bias, *logit_bias, *expert_scales, *latent_norm;
    moe_mlp shared;
} moe_sparse_mlp;

void moe_sparse_mlp_bind(moe_binder *binder, moe_sparse_mlp *mlp,
                         const moe_sparse_mlp_config *config);

// `next` is a later layer's, on the same back end, or NULL. Its router is run on this layer's
// residual stream, to prefetch the experts that it will probably select.
void moe_sparse_mlp_run(moe_step *step, const moe_sparse_mlp *mlp, const moe_sparse_mlp *next,
                        moe_view out, moe_view residual);

// Prefetches the experts that `mlp`, which may be NULL, would select for this residual stream.
void moe_sparse_mlp_prefetch(moe_step *step, const moe_sparse_mlp *mlp, moe_view residual);
// The same in two parts, for a family that makes the MLP's input in its own way.
bool moe_sparse_mlp_prefetches(const moe_step *step, const moe_sparse_mlp *mlp);
void moe_sparse_mlp_prefetch_for(moe_step *step, const moe_sparse_mlp *mlp, moe_view in);

// No earlier router prefetches for a model's first experts, so layer 0 does, before its attention.
// In other layers, or if `first` is NULL, this does nothing.
void moe_sparse_mlp_prefetch_first(moe_step *step, const moe_sparse_mlp *first, moe_view residual);

// `next` if its experts are worth prefetching while `mlp` runs, and else NULL.
const moe_sparse_mlp *moe_sparse_mlp_to_prefetch(const moe_step *step, const moe_sparse_mlp *mlp,
                                                 const moe_sparse_mlp *next);

// `moe_sparse_mlp_run` for a layer that norms the input itself. `next` is the result of the
// function above, and `next_in` an estimate of its input, which may lie in `out`.
void moe_sparse_mlp_apply(moe_step *step, const moe_sparse_mlp *mlp, const moe_sparse_mlp *next,
                          moe_view out, moe_view in, moe_view next_in);

// Routed experts whose reads are under way.
typedef struct {
    moe_view in;
    moe_selected_expert *selected;
    bool resident;
    moe_resident_experts on_device;
} moe_routed;

// The two halves of `moe_sparse_mlp_apply` without a shared expert, for a layer that has other work
// to do during the reads. `in` must stay as it is until the second.
moe_routed moe_sparse_mlp_start(moe_step *step, const moe_sparse_mlp *mlp,
                                const moe_sparse_mlp *next, moe_view in, moe_view router_in,
                                moe_view next_in);
void moe_sparse_mlp_finish(moe_step *step, const moe_sparse_mlp *mlp, const moe_routed *routed,
                           moe_view out);
