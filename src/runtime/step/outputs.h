// The LM head: from the last layer's hidden states to logits or chosen tokens, handed to the hooks.
#pragma once

#include "runtime/step/forward.h"

typedef struct {
    moe_engine *engine;
    const moe_step_part *parts;
    size_t count;
    const moe_step_hooks *hooks;
    moe_error *error;
} moe_step_job;

void moe_give_outputs(const moe_step_job *job, moe_step *step, moe_view hidden_states);

// Runs only the LM head, on the final hidden states [count, hidden] of the positions from `first`
// on, up to a chunk of them.
bool moe_project_hidden(moe_engine *engine, const float *hidden, size_t first, size_t count,
                        const moe_step_hooks *hooks, moe_error *error);
