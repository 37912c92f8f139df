// Attention over depth, which Inkling has in place of the residual sum. The layers form blocks, and
// a stream holds each finished block's sum, with the running sum after them.
//
// Every iteration of the loop starts again from the state before it. What the last one computed
// reaches it as messages: mixes of that iteration's blocks, which lie in the carried numbers.
#pragma once

#include "nn/binder.h"

// The inputs of a layer, each of which has a message of its own.
enum { MOE_INKLING_QUERY, MOE_INKLING_KEY, MOE_INKLING_VALUE, MOE_INKLING_MLP, MOE_INKLING_INPUTS };

typedef struct {
    size_t rank;
    const float *query;
    moe_matrix down, forget, gain;
} moe_inkling_message_gate;

// out [rows, queries, hidden] = each query's mix of `sources`, which are side by side in a row.
void moe_inkling_mix(moe_step *step, moe_view out, moe_view sources, const float *queries);

// The gate of one of a looped layer's inputs, but for its query.
void moe_inkling_gate_bind(moe_binder *binder, moe_inkling_message_gate *gate, size_t input,
                           size_t rank);
// Safetensors keep these queries outside the layers, and the binder's scope must be the trunk's.
void moe_inkling_gate_bind_query(moe_binder *binder, moe_inkling_message_gate *gate, size_t input);

// Blends the message from the last iteration's `blocks` into `x`.
void moe_inkling_gate_run(moe_step *step, const moe_inkling_message_gate *gate, moe_view x,
                          moe_view blocks);
