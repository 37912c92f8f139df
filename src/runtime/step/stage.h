// The parts of a step on one stage, which ordinary steps and layer-major prefill share.
#pragma once

#include "runtime/step/outputs.h"

// At the stage's first layer.
moe_step moe_stage_step(moe_engine *engine, moe_tier tier, size_t rows, moe_error *error);

// Takes the hidden states from engine->residual, or in the first layer the embeddings.
void moe_enter_stage(const moe_engine *engine, moe_step *step, moe_view hidden_states);

// Runs step->layer, once its dense weights are there. False if the step has failed by then.
bool moe_stage_layer(moe_engine *engine, moe_step *step, moe_layer_range layers,
                     moe_view hidden_states);

// Fails the step if a layer has used a damaged expert, or left a NaN or an infinity.
void moe_check_layers(const moe_engine *engine, moe_step *step);

// Leaves the hidden states in engine->residual if anything follows, gives the outputs after the
// last layer, and waits for the back end.
void moe_leave_stage(const moe_step_job *job, moe_step *step, moe_tier tier,
                     moe_view hidden_states);

// Appends the parts to their sequences.
void moe_commit_step(const moe_step_job *job);
