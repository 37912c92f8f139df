// Gated DeltaNet: linear attention whose memory is one matrix for each head.
#pragma once

#include "nn/binder.h"
#include "nn/step.h"

typedef struct {
    moe_matrix qkv, gate, decay, strength, output;
    const float *convolution, *decay_rate, *decay_bias, *norm;
    size_t history_offset, memory_offset;
} moe_delta_net;

void moe_delta_net_bind(moe_binder *binder, moe_delta_net *weights);
void moe_delta_net_run(moe_step *step, const moe_delta_net *weights, moe_view out, moe_view in);
