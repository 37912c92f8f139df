// The pre-norm decoder layer that most families share: a token mixer, then an MLP or a mixture of
// experts, each after an RMSNorm and added to the residual stream.
#pragma once

#include "nn/layer.h"
#include "nn/moe.h"

typedef struct {
    moe_mixer_spec mixer;
    moe_sparse_mlp_config sparse; // without experts, the layer has the dense MLP
    moe_mlp_config dense;
    const float *residual_scale; // multiplies both updates; NULL for 1
} moe_decoder_config;

// NULL on failure.
const moe_layer *moe_decoder_layer_bind(moe_binder *binder, const moe_decoder_config *config);
