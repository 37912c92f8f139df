// Choosing a reply's next token. It keeps nothing from call to call, so it can be done wherever the
// logits are, and for a draft's position just as for any other.
#pragma once

#include "runtime/sampler.h"

// Restricts which tokens may come next. Zeroed, it allows all.
typedef struct {
    // Sets the logits of the forbidden tokens to -infinity. It may be asked again at one position.
    bool (*mask)(void *state, float *logits, size_t vocabulary, moe_error *error);
    // Moves on past an allowed token, and tells whether nothing more may follow.
    bool (*advance)(void *state, int32_t token, bool *complete, moe_error *error);
    void *state;
} moe_constraint;

enum { MOE_MAX_ALTERNATIVES = 20 };

// Plain data, which may travel to another machine.
typedef struct {
    moe_sampling_rules sampling;
    size_t prompt_count;
    size_t alternatives; // the likeliest tokens to note beside the chosen one
    bool logprobs;
    bool constrained; // only whoever holds the constraint can choose
} moe_choosing;

typedef struct {
    moe_likely chosen, alternatives[MOE_MAX_ALTERNATIVES];
} moe_choice;

// The logits that follow `position`, and the tokens up to it.
typedef struct {
    float *logits; // overwritten
    size_t vocabulary, position;
    const int32_t *tokens;
} moe_choice_input;

// Only the constraint, which may be NULL, can fail.
bool moe_choose(moe_sampler *sampler, const moe_choosing *how, const moe_constraint *constraint,
                moe_choice_input at, moe_choice *choice, moe_error *error);
