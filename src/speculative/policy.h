// How many drafts pay. A draft's row may pull in experts that nothing else needs, so its cost is
// measured like its chance of coming true, and the length with most tokens a second is taken.
#pragma once

#include "speculative/drafter.h"

// What is known of one drafter. Zeroed, nothing is.
typedef struct {
    float right[MOE_DRAFT_KINDS], tried[MOE_DRAFT_KINDS]; // the old ones fade
    double seconds[2];                                    // to make a first draft, and a later one
    size_t idle_steps;
} moe_draft_record;

// What steps for one number of replies cost. Zeroed, nothing is known.
typedef struct {
    double plain;         // seconds for each reply, without drafts
    double row, expected; // what a draft adds, as a share of that: measured, and from a plain step
    size_t plain_steps, steps_since_plain;
} moe_step_costs;

// `tokens` came next, for a proposal that was verified or was only watched.
void moe_record_outcome(moe_draft_record *record, const moe_proposal *proposal,
                        const int32_t *tokens, size_t count);
void moe_record_drafting(moe_draft_record *record, const moe_step_costs *costs, size_t index,
                         double seconds);

// For each reply of a step: its time, the part of that spent on routed experts, and its drafts.
void moe_record_step(moe_step_costs *costs, double seconds, double expert_seconds, double drafts);

// Whether the next step should have no drafts, to learn what it costs now.
bool moe_plain_step_is_due(const moe_step_costs *costs);

typedef struct {
    size_t length;
    double gain; // tokens a second, over those without drafts
} moe_draft_offer;

// The best length from `least` on, within the proposal.
moe_draft_offer moe_best_offer(const moe_drafter *drafter, const moe_draft_record *record,
                               const moe_step_costs *costs, const moe_proposal *proposal,
                               size_t least);

// Whether a drafter that is not in use should make one draft to be watched, since texts change.
bool moe_probe_is_due(const moe_draft_record *record, const moe_step_costs *costs);
