// Pipeline parallelism. On one machine a microbatch is over as soon as it is launched. In a cluster
// it is then in flight through the other ranks, and more may be launched before it lands.
#pragma once

#include "runtime/step/forward.h"

typedef struct moe_microbatch {
    moe_step_part parts[MOE_MAX_SEQUENCES];
    size_t count;
    moe_step_hooks hooks; // they are called until it has landed, from within any call on the engine

    bool landed;
    moe_error error;
    bool torn; // it failed on a later rank, so its sequences are good only for clearing
    struct moe_microbatch *next;
} moe_microbatch;

// The most microbatches that are worth having in flight. They land in order.
size_t moe_pipeline_depth(const moe_engine *engine);

// How many tokens to take in the next step, with `left` to go of a prefill of `whole`.
size_t moe_pipeline_rows(const moe_engine *engine, size_t left, size_t whole);

// A sequence whose layer-major span is ready goes alone, with the whole span as its part.
void moe_pipeline_launch(moe_engine *engine, moe_microbatch *microbatch);
void moe_pipeline_await(moe_engine *engine, const moe_microbatch *microbatch);

// Appends any number of tokens to one sequence, a chunk at a time, with the logits of each. After a
// failure the sequence holds a prefix of them. Progress counts on from hooks.done.
bool moe_extend(moe_sequence *sequence, const int32_t *tokens, size_t count, int32_t following,
                moe_step_hooks hooks, moe_error *error);

// The logits for the final hidden states [count, hidden] of the positions from `first` on.
bool moe_logits_of_hidden(moe_engine *engine, const float *hidden, size_t first, size_t count,
                          const moe_step_hooks *hooks, moe_error *error);
