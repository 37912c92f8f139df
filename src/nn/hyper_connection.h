// Manifold-constrained hyper-connections (mHC): a sublayer reads one mix of several residual
// streams, and its output joins another.
#pragma once

#include "nn/binder.h"
#include "nn/step.h"

typedef struct {
    size_t rounds; // of Sinkhorn's iteration
    float epsilon;
} moe_hyper_connection_config;

typedef struct {
    moe_hyper_connection_config config;
    moe_matrix projection;
    const float *scales, *bases;
} moe_hyper_connection;

void moe_hyper_connection_bind(moe_binder *binder, moe_hyper_connection *weights,
                               const moe_hyper_connection_config *config, const char *name);

moe_view moe_residual_streams(const moe_architecture *model, moe_view hidden_states);

// If a draft head reads this layer, keeps the mean of the streams as its auxiliary hidden state.
void moe_keep_mean_of_streams(moe_step *step, moe_view hidden_states);

// New scratch with the shares for reading, as many as there are streams, and then those for
// writing.
moe_view moe_hyper_connection_shares(moe_step *step, const moe_hyper_connection *weights,
                                     moe_view hidden_states);

// in [rows, 1, hidden] = the mix of the streams. Only the shares for reading need be there.
void moe_hyper_connection_read(moe_step *step, moe_view in, moe_view hidden_states,
                               moe_view shares);

// Mixes the streams with one another and with the sublayer's output.
void moe_hyper_connection_write(moe_step *step, moe_view hidden_states, moe_view update,
                                moe_view shares);
