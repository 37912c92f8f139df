// The forward pass: a step of more tokens for one or several sequences, through this rank's layers.
#pragma once

#include "runtime/choice.h"
#include "runtime/sequence.h"

typedef struct {
    moe_sequence *sequence;
    const int32_t *tokens;
    size_t count;
    size_t outputs; // logits are wanted for so many of the last tokens
    // If the outputs are for choosing tokens. All outputs but the first are then drafts, which
    // moe_sequence_retract can take back, and choosing ends at the first that is not confirmed.
    const moe_choosing *choosing;
    int32_t following; // without `choosing`: the token that will come next, for the draft head
    // If `tokens` lies within a whole prompt: how many of its tokens come after this part.
    size_t remaining;
} moe_step_part;

static inline size_t moe_part_drafts(const moe_step_part *part) {
    return part->choosing ? part->outputs - 1 : 0;
}

// Receives the logits that follow the token at `position`; they are finite, and its to change.
// Returning false, with the error set, fails the step.
typedef bool moe_logit_sink(void *context, size_t part, size_t position, float *logits,
                            moe_error *error);

typedef struct {
    moe_logit_sink *sink;
    // In place of the sink, for a part that chooses without a constraint.
    bool (*take)(void *context, size_t part, const moe_choice *choice, moe_error *error);
    void *context;
    bool hidden;    // the sink also finds the token's final hidden state in engine->hidden
    bool no_logits; // with `hidden`: the LM head is skipped, and the sink's logits mean nothing
    // Told after every layer, as "prefill": `done` of `total` tokens came before this step.
    const moe_watcher *progress;
    size_t done, total;
} moe_step_hooks;

// Refuses an id that the model cannot take.
bool moe_check_tokens(const moe_engine *engine, const int32_t *tokens, size_t count,
                      moe_error *error);

// Ends the reads of experts and dense layers that are still under way.
void moe_settle_reads(moe_engine *engine);

// The parts hold at most the plan's chunk of tokens together. A failed step leaves every sequence
// as it was. Where the model goes on before or after this machine's layers, hidden states come from
// or are left in engine->residual.
bool moe_forward(moe_engine *engine, const moe_step_part *parts, size_t count,
                 const moe_step_hooks *hooks, moe_error *error);
