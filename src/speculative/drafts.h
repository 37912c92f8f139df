// A reply's drafts from one step to the next.
#pragma once

#include "speculative/policy.h"

enum { MOE_MAX_DRAFTERS = 2 };

// The drafters of an engine, and what all its replies have shown of them.
typedef struct {
    const moe_drafter *drafters[MOE_MAX_DRAFTERS];
    size_t count;
    moe_draft_record records[MOE_MAX_DRAFTERS];
    moe_step_costs costs[MOE_MAX_SEQUENCES + 1]; // by the number of replies in a step
} moe_drafter_set;

typedef struct {
    moe_proposal proposals[MOE_MAX_DRAFTERS]; // all are scored, though one at most is verified
    int32_t tokens[1 + MOE_MOST_DRAFTS];      // for the next step: the latest token, then drafts
    size_t count;                             // of those drafts
    size_t drafted, accepted;
} moe_drafts;

void moe_drafter_set_init(moe_drafter_set *drafter_set, const moe_engine *engine);

// A step whose outputs have been turned into tokens.
typedef struct {
    moe_draft_context context; // as it will be, once the rejected drafts are taken back
    size_t outputs, kept;      // a kept row has given a token
    size_t room;               // for drafts in the next step
    size_t replies;            // in the step
} moe_draft_outcome;

// Takes back the rejected drafts, learns from the outcome, and drafts again.
void moe_drafts_renew(moe_drafts *drafts, moe_drafter_set *drafter_set,
                      const moe_draft_outcome *outcome);

// When the sequence has gone another way.
void moe_drafts_drop(moe_drafts *drafts);
