// Inkling's layer: attention and then experts, each with a short convolution on its output.
#pragma once

#include "models/inkling2/attention.h"
#include "nn/layer.h"
#include "nn/moe.h"

typedef struct {
    moe_inkling_attention_config attention;
    moe_sparse_mlp_config experts;
    size_t block_size; // in layers; see models/inkling2/depth.h
    size_t gate_rank;  // of the gates for messages; 0 outside the loop
} moe_inkling_layer_config;

// NULL on failure.
const moe_layer *moe_inkling_layer_bind(moe_binder *binder, const moe_inkling_layer_config *config);

// What follows the last layer.
typedef struct {
    const float *query, *norm;
    const float *embedding_norm; // for the draft head, which may run where layer 0 does not
} moe_inkling_end;

#define MOE_INKLING_EMBEDDING_NORM MOE_NAMES("embed_norm", "token_embd_norm")
