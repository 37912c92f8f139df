// A kind of draft head: layers of its family after the trunk's, and what leads into and out of
// them.
#pragma once

#include "models/model.h"

// The activations of one run of the head, for step->rows rows of one sequence.
typedef struct {
    const moe_bound_model *model;
    // The trunk's flow. Like the logits, it lasts from one draft to the next.
    moe_view hidden_states;
    moe_view embeddings; // of the token after each row; then of the noise token, if there is one
    moe_view markov_row; // the latest token's row of the head's links
    moe_view logits;
} moe_draft_head_run;

typedef struct moe_draft_head_kind {
    // Looks for the head and completes `shape`, a copy of the trunk's, for it. Returns false if it
    // is absent, and otherwise leaves the binder in its scope.
    bool (*find)(const moe_bound_model *model, moe_binder *binder, const moe_config *config,
                 moe_architecture *shape);
    void *(*bind)(moe_bound_model *model, moe_binder *binder);
    // Writes the rows' state, and does nothing else.
    void (*observe)(moe_step *step, const moe_draft_head_run *run);
    // Returns the logits of draft `number`, counted from 0.
    moe_view (*draft)(moe_step *step, const moe_draft_head_run *run, size_t number);
    // Its rows follow the latest position, which must be observed first. Otherwise each draft runs
    // the next position, from the latest on, and observes it on the way.
    bool drafts_ahead;
} moe_draft_head_kind;

// Runs the head's layers on the flow.
void moe_draft_head_run_layers(moe_step *step, const moe_draft_head_run *run);
