// How well a model predicts a text, with fingerprints of all that it computed.
#pragma once

#include "runtime/meter.h"
#include "runtime/step/forward.h"

typedef struct {
    double perplexity; // of every token after the first; NaN if there is none
    char logits_sha256[65], hidden_sha256[65], state_sha256[65];
    size_t cached_tokens;
    moe_error cache_note;
    moe_meter cost;
} moe_scores;

// Runs the tokens from an empty sequence. `hooks.sink`, if any, sees every row of logits,
// with its hidden state in engine->hidden.
bool moe_score_tokens(moe_sequence *sequence, const int32_t *tokens, size_t count,
                      moe_step_hooks hooks, moe_scores *scores, moe_error *error);
