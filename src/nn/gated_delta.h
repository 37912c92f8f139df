// Gated DeltaNet: linear attention whose memory is one matrix for each head.
#pragma once

#include "nn/binder.h"
#include "nn/step.h"

typedef struct {
    moe_matrix qkv, gate, decay, strength, output;
    const float *convolution, *decay_rate, *decay_bias, *norm;
    size_t history_offset, memory_offset;
} moe_gated_delta;

void moe_gated_delta_bind(moe_binder *binder, moe_gated_delta *weights);
void moe_gated_delta_run(moe_step *step, const moe_gated_delta *weights, moe_view out, moe_view in);
