// One step: more tokens for one or several sequences, through every layer.
#pragma once

#include "runtime/sequence.h"

typedef struct {
    moe_sequence *sequence;
    const int32_t *tokens;
    size_t count;
    size_t outputs; // logits are wanted for so many of the last tokens
} moe_step_part;

// Receives the logits that follow the token at `position`; they are finite, and its to change.
// Returning false, with the fault set, fails the step.
typedef bool moe_logit_sink(void *context, size_t part, size_t position, float *logits,
                            moe_fault *fault);

typedef struct {
    moe_logit_sink *sink;
    void *context;
    bool hidden; // the sink also finds the token's final hidden state in engine->hidden
    // Told after every layer, as "prefill": `done` of `total` tokens came before this step.
    const moe_progress *progress;
    size_t done, total;
} moe_step_hooks;

// Refuses an id that the model cannot take.
bool moe_check_tokens(const moe_engine *engine, const int32_t *tokens, size_t count,
                      moe_fault *fault);

// The parts hold at most the plan's chunk of tokens together. A failed step leaves every sequence
// as it was.
bool moe_forward(moe_engine *engine, const moe_step_part *parts, size_t count,
                 const moe_step_hooks *hooks, moe_fault *fault);

// Runs only the head, on the final hidden states [count, hidden] of the positions from `first` on.
bool moe_forward_head(moe_engine *engine, const float *hidden, size_t first, size_t count,
                      const moe_step_hooks *hooks, moe_fault *fault);

// Appends any number of tokens to one sequence, a chunk at a time, with the logits of
// each. After a failure the chunks that were finished are kept. Progress counts on from
// hooks.done.
bool moe_extend(moe_sequence *sequence, const int32_t *tokens, size_t count, moe_step_hooks hooks,
                moe_fault *fault);
