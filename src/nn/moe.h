// The mixture of experts: the one block that waits for the disk.
#pragma once

#include "nn/mlp.h"

typedef struct moe_mixture {
    const float *norm; // of its input; the layer before borrows it to look ahead
    moe_matrix router, shared_gate;
    const float *router_bias;
    moe_swiglu shared;
    size_t layer;
} moe_mixture;

void moe_mixture_bind(moe_binder *binder, moe_mixture *weights);

// `next` is a later layer's mixture on the same back end, or NULL. Its router is run on this
// layer's residual stream, to start on the reads that it will probably ask for.
void moe_mixture_run(moe_step *step, const moe_mixture *weights, const moe_mixture *next,
                     moe_view out, moe_view residual);

// No layer looks ahead to a model's first mixture, so layer 0 does, before its own attention.
// Elsewhere, or without a mixture, this does nothing.
void moe_mixture_foresee(moe_step *step, const moe_mixture *first, moe_view residual);

// `moe_mixture_run` for a layer that forms the input itself. `next` is NULL unless looking ahead to
// it is worth while, and then `next_in` is an estimate of its input, which may lie in `out`.
const moe_mixture *moe_mixture_ahead(const moe_step *step, const moe_mixture *next);
void moe_mixture_apply(moe_step *step, const moe_mixture *weights, const moe_mixture *next,
                       moe_view out, moe_view in, moe_view next_in);
