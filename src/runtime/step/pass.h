// The forward pass through a range of layers, in parts that a real step and a dry run share.
#pragma once

#include "models/model.h"

// Logits are computed for so many rows at a time: they are by far the widest activations.
enum { MOE_LOGIT_ROWS = 32 };

// Returns the hidden states, still to be filled, and prepares what the layers from step->layer on
// need.
moe_view moe_pass_begin(moe_step *step, const moe_bound_model *model, const float *frequencies);

// Fills the first layer's hidden states from embeddings [rows, hidden], which lie at the start of
// host memory that is as large as the hidden states.
void moe_pass_enter(moe_step *step, const moe_bound_model *model, moe_view hidden_states,
                    float *embeddings);

// As moe_pass_begin, for a pass that goes on at `layer`, with the step at its stage's first. What
// lasts from layer to layer lies at `kept` and not in the scratch, with the hidden states first.
moe_view moe_pass_resume(moe_step *step, const moe_bound_model *model, const float *frequencies,
                         size_t layer, float *kept);
size_t moe_pass_kept_bytes(const moe_bound_model *model, size_t rows);

// Runs step->layer, then moves on to the next.
void moe_pass_layer(moe_step *step, const moe_bound_model *model, moe_layer_range range,
                    moe_view hidden_states);

// The LM head's input, from any rows of the last layer's hidden states.
void moe_pass_end(moe_step *step, const moe_bound_model *model, moe_view hidden,
                  moe_view hidden_states);

// Room for the final hidden states of all rows, and for one tile of logits.
typedef struct {
    moe_view hidden, logits;
} moe_outputs;

moe_outputs moe_pass_outputs(moe_step *step);

// The scratch memory that a step of so many rows needs.
size_t moe_pass_scratch_bytes(const moe_bound_model *model, moe_layer_range range, size_t rows);

// Fills in the rollback log's list of ops, and the memory that it needs.
void moe_pass_list_recurrent_ops(const moe_bound_model *model, moe_layer_range range,
                                 struct moe_rollback_log *rollback_log);

// The first layer of `range` that needs an op which `device` declines, with the reason in `why`;
// or else the end of the range.
size_t moe_pass_first_declined(const moe_bound_model *model, moe_layer_range range,
                               moe_backend *device, moe_error *why);
