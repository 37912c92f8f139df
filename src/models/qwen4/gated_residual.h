// Hyper-connections with learned gates: a sublayer reads a mix of several residual streams, gated
// number by number, and its output is added to each stream with a share of its own.
#pragma once

#include "nn/binder.h"
#include "nn/step.h"

typedef struct {
    const float *norm;
    moe_matrix down, up, inject;
    size_t rank;
} moe_gated_residual;

// The model's last mix feeds the LM head, and so has no `inject`.
void moe_gated_residual_bind(moe_binder *binder, moe_gated_residual *weights, moe_names module,
                             size_t rank, bool injects);

// Writes a sublayer's input and, if `shares` [rows, 1, streams] has data, the gates for the
// `inject_streams` op.
void moe_gated_residual_read(moe_step *step, const moe_gated_residual *weights, moe_view in,
                             moe_view shares, moe_view streams);
