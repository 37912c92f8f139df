#include "nn/hyper_connection.h"

#include <stdio.h>

#include "nn/aux_hidden.h"

static size_t share_count(const moe_architecture *model) {
    return model->streams * (model->streams + 2);
}

void moe_hyper_connection_bind(moe_binder *binder, moe_hyper_connection *weights,
                               const moe_hyper_connection_config *config, const char *name) {
    weights->config = *config;
    const moe_architecture *model = binder->architecture;
    char projection[32], scales[32], bases[32];
    snprintf(projection, sizeof projection, "%s_fn", name);
    snprintf(scales, sizeof scales, "%s_scale", name);
    snprintf(bases, sizeof bases, "%s_base", name);
    moe_bind_sensitive(binder, &weights->projection, MOE_NAMES(projection, projection),
                       share_count(model), model->streams * model->hidden);
    moe_bind_vector(binder, &weights->scales, MOE_NAMES(scales, scales), 1, 3, MOE_AS_STORED);
    moe_bind_vector(binder, &weights->bases, MOE_NAMES(bases, bases), 1, share_count(model),
                    MOE_AS_STORED);
}

static moe_view joined_streams(const moe_architecture *model, moe_view hidden_states) {
    return moe_view_part(hidden_states, 0, model->streams * model->hidden);
}

moe_view moe_residual_streams(const moe_architecture *model, moe_view hidden_states) {
    return moe_view_heads(joined_streams(model, hidden_states), model->streams);
}

void moe_keep_mean_of_streams(moe_step *step, moe_view hidden_states) {
    const moe_architecture *model = step->architecture;
    moe_view kept = moe_layer_aux_hidden(step, hidden_states);
    for (size_t i = 0; kept.width && i < model->streams; i++)
        MOE_OP(step, add, kept, moe_view_part(hidden_states, i * kept.width, kept.width),
               1 / (float)model->streams);
}

moe_view moe_hyper_connection_shares(moe_step *step, const moe_hyper_connection *weights,
                                     moe_view hidden_states) {
    const moe_architecture *model = step->architecture;
    moe_view shares = moe_step_scratch(step, share_count(model));
    moe_sinkhorn sinkhorn = {weights->scales, weights->bases, weights->config.rounds,
                             weights->config.epsilon, model->epsilon};
    moe_step_project(step, shares, joined_streams(model, hidden_states), &weights->projection);
    MOE_OP(step, stream_shares, shares, moe_residual_streams(model, hidden_states), &sinkhorn);
    return shares;
}

void moe_hyper_connection_read(moe_step *step, moe_view in, moe_view hidden_states,
                               moe_view shares) {
    const moe_architecture *model = step->architecture;
    MOE_OP(step, mix_streams, in, (moe_view){0}, moe_residual_streams(model, hidden_states),
           moe_view_part(shares, 0, model->streams));
}

void moe_hyper_connection_write(moe_step *step, moe_view hidden_states, moe_view update,
                                moe_view shares) {
    size_t n = step->architecture->streams;
    moe_view streams = moe_residual_streams(step->architecture, hidden_states);
    MOE_OP(step, mix_streams, streams, update, streams, moe_view_part(shares, n, n * (n + 1)));
}
