// The mixture of experts: the one block that waits for the disk.
#pragma once

#include "nn/mlp.h"

typedef struct moe_sparse_mlp {
    const float *norm; // of its input; the layer before borrows it to look ahead
    moe_matrix router, shared_gate;
    const float *router_bias;
    moe_mlp shared;
    size_t layer;
} moe_sparse_mlp;

void moe_sparse_mlp_bind(moe_binder *binder, moe_sparse_mlp *weights);

// `next` is a later layer's mixture on the same back end, or NULL. Its router is run on this
// layer's residual stream, to start on the reads that it will probably ask for.
void moe_sparse_mlp_run(moe_step *step, const moe_sparse_mlp *weights, const moe_sparse_mlp *next,
                        moe_view out, moe_view residual);

// No layer looks ahead to a model's first mixture, so layer 0 does, before its own attention.
// Elsewhere, or without a mixture, this does nothing.
void moe_sparse_mlp_prefetch_first(moe_step *step, const moe_sparse_mlp *first, moe_view residual);

// `moe_sparse_mlp_run` for a layer that forms the input itself. `next` is NULL unless looking ahead
// to it is worth while, and then `next_in` is an estimate of its input, which may lie in `out`.
const moe_sparse_mlp *moe_sparse_mlp_to_prefetch(const moe_step *step, const moe_sparse_mlp *next);
void moe_sparse_mlp_apply(moe_step *step, const moe_sparse_mlp *weights, const moe_sparse_mlp *next,
                          moe_view out, moe_view in, moe_view next_in);
