// The feed-forward half of a layer: an RMSNorm, and then a dense MLP or a mixture of experts.
#pragma once

#include "nn/layer.h"
#include "nn/moe.h"

typedef struct {
    moe_sparse_mlp sparse; // without experts in a dense layer
    moe_mlp dense;
    const float *dense_norm;
} moe_feed_forward;

// `dense` counts where `sparse` has no experts. Returns the experts, or NULL for a dense MLP.
const moe_sparse_mlp *moe_feed_forward_bind(moe_binder *binder, moe_feed_forward *block,
                                            const moe_sparse_mlp_config *sparse,
                                            const moe_mlp_config *dense);

// `next` is as in a layer's `run`. The caller takes the scratch back.
void moe_feed_forward_run(moe_step *step, const moe_feed_forward *block, const moe_layer *next,
                          moe_view out, moe_view residual);
