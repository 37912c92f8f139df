// Auxiliary hidden states: what a draft head reads of a row on its way through the trunk.
#pragma once

#include "nn/step.h"

// All of them, as [rows, draft.aux_hidden, hidden].
static inline moe_view moe_aux_hidden(const moe_architecture *model, moe_view hidden_states) {
    size_t width = model->draft.aux_hidden * model->hidden;
    return moe_view_heads(
        moe_view_part(hidden_states, moe_hidden_states_width(model) - width, width),
        model->draft.aux_hidden);
}

static inline moe_view moe_aux_hidden_at(const moe_architecture *model, moe_view hidden_states,
                                         size_t index) {
    size_t before = moe_hidden_states_width(model) - model->draft.aux_hidden * model->hidden;
    return moe_view_part(hidden_states, before + index * model->hidden, model->hidden);
}

// The one that the running layer fills in, which starts as zeros. No view if there is none.
static inline moe_view moe_layer_aux_hidden(const moe_step *step, moe_view hidden_states) {
    const moe_architecture *model = step->architecture;
    size_t depth = moe_loop_depth(model->loop, step->layer, step->iteration);
    for (size_t i = 0; i < model->draft.aux_hidden; i++)
        if (model->draft.aux_depths[i] == depth)
            return moe_aux_hidden_at(model, hidden_states, i);
    return (moe_view){0};
}
