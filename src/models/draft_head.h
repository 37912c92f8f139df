// A draft head for speculative decoding: layers of the model's own family, numbered on from the
// trunk's, and what leads into and out of them.
#pragma once

#include "models/model.h"

// The activations of one run of the head, for step->rows rows of one sequence.
typedef struct {
    const moe_bound_model *model;
    moe_view hidden_states; // the trunk's; like the logits, they last from one draft to the next
    moe_view embeddings;    // of the token after each row; then of the noise token, if there is one
    moe_view markov_row;    // the latest token's row of the head's `links`
    moe_view logits;
} moe_draft_head_run;

typedef struct moe_draft_head_kind {
    // Sets the model's draft config, and binds the head. NULL without a failure if it is absent.
    const void *(*bind)(moe_bound_model *model, moe_binder *binder, const moe_config *config);
    // Writes the rows' state, and does nothing else.
    void (*observe)(moe_step *step, const moe_draft_head_run *run);
    // Returns the logits of draft `number`, counted from 0.
    moe_view (*draft)(moe_step *step, const moe_draft_head_run *run, size_t number);
    // Its rows follow the latest position, which must be observed first. Otherwise each draft runs
    // the next position, from the latest on, and observes it on the way.
    bool drafts_ahead;
    bool stores_block; // the rows that it drafts ahead need room in the sequence's pages
    const struct moe_draft_head_kind *otherwise; // what a checkpoint without this kind may have
} moe_draft_head_kind;

// Reads the depths of the auxiliary hidden states, which lie below `limit`, and makes room for
// them.
void moe_config_aux_hidden(const moe_config *config, const char *key, size_t limit,
                           moe_architecture *shape);

// Runs the head's layers on the hidden states.
void moe_draft_head_run_layers(moe_step *step, const moe_draft_head_run *run);
