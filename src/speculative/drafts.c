#include "speculative/drafts.h"

#include <string.h>

#include "speculative/mtp_feed.h"

void moe_drafter_set_init(moe_drafter_set *drafter_set, const moe_engine *engine) {
    *drafter_set = (moe_drafter_set){0};
    moe_drafting mode = engine->speculation.mode;
    if (engine->traits.head_drafts)
        drafter_set->drafters[drafter_set->count++] = &moe_head_drafter;
    if (mode == MOE_DRAFT_AUTO || mode == MOE_DRAFT_LOOKUP)
        drafter_set->drafters[drafter_set->count++] = &moe_lookup_drafter;
}

void moe_drafts_drop(moe_drafts *drafts) {
    drafts->count = 0;
    for (size_t i = 0; i < MOE_MAX_DRAFTERS; i++)
        drafts->proposals[i].count = 0;
}

// How many drafts each drafter is to make, and whose are verified.
typedef struct {
    size_t lengths[MOE_MAX_DRAFTERS];
    size_t chosen, verified;
} assignment;

static assignment assign(moe_drafts *drafts, moe_drafter_set *drafter_set,
                         const moe_draft_outcome *outcome) {
    const moe_speculation *settings = &outcome->context.sequence->engine->speculation;
    const moe_step_costs *costs = &drafter_set->costs[outcome->replies];
    bool automatic = settings->mode == MOE_DRAFT_AUTO;
    bool resting = automatic && moe_plain_step_is_due(costs);
    assignment work = {0};
    double best = 0;
    for (size_t i = 0; i < drafter_set->count; i++) {
        const moe_drafter *drafter = drafter_set->drafters[i];
        moe_proposal *proposal = &drafts->proposals[i];
        drafter->propose(&outcome->context, moe_min(outcome->room, settings->most), proposal);
        size_t least = automatic ? 0 : settings->fixed_length ? proposal->count : 1;
        moe_draft_offer offer =
            moe_best_offer(drafter, &drafter_set->records[i], costs, proposal, least);
        if (!resting && offer.length && offer.gain > best) {
            best = offer.gain;
            work.chosen = i;
            work.verified = offer.length;
        }
        drafter_set->records[i].idle_steps++;
        if (!drafter->draft)
            work.lengths[i] = proposal->count;
        else if (proposal->count && moe_probe_is_due(&drafter_set->records[i], costs))
            work.lengths[i] = 1;
    }
    work.lengths[work.chosen] = moe_max(work.lengths[work.chosen], work.verified);
    return work;
}

static bool runs_head(const moe_drafter_set *drafter_set, const assignment *work) {
    return drafter_set->drafters[0] == &moe_head_drafter && work->lengths[0];
}

static void make(const moe_drafter *drafter, moe_draft_record *record, const moe_step_costs *costs,
                 const moe_draft_context *context, size_t length, moe_proposal *proposal) {
    size_t made = drafter->draft ? 0 : length;
    for (double start = moe_now(); made < length && drafter->draft(context, made, proposal);) {
        double end = moe_now();
        moe_record_drafting(record, costs, made++, end - start);
        start = end;
    }
    proposal->count = made;
}

void moe_drafts_renew(moe_drafts *drafts, moe_drafter_set *drafter_set,
                      const moe_draft_outcome *outcome) {
    const moe_draft_context *context = &outcome->context;
    moe_sequence *sequence = context->sequence;
    size_t kept = outcome->kept;
    const int32_t *chosen = context->tokens + context->count - kept;
    drafts->drafted += outcome->outputs - 1;
    drafts->accepted += kept - 1;
    for (size_t i = 0; i < drafter_set->count; i++)
        moe_record_outcome(&drafter_set->records[i], &drafts->proposals[i], chosen, kept);
    moe_drafts_drop(drafts);
    if (!drafter_set->count || !moe_sequence_retract(sequence, outcome->outputs, kept))
        return;

    assignment work = assign(drafts, drafter_set, outcome);
    size_t reach = work.verified;
    if (runs_head(drafter_set, &work))
        reach = moe_max(reach, sequence->engine->traits.head_block);
    if (reach && !moe_sequence_allow_drafts(sequence, context->count + reach))
        work = (assignment){0};
    moe_mtp_feed_aux_hidden(sequence, sequence->length - kept, kept - runs_head(drafter_set, &work),
                            chosen);
    for (size_t i = 0; i < drafter_set->count; i++)
        make(drafter_set->drafters[i], &drafter_set->records[i],
             &drafter_set->costs[outcome->replies], context, work.lengths[i],
             &drafts->proposals[i]);

    const moe_proposal *proposal = &drafts->proposals[work.chosen];
    drafts->count = moe_min(work.verified, proposal->count);
    drafts->tokens[0] = context->tokens[context->count - 1];
    memcpy(drafts->tokens + 1, proposal->tokens, drafts->count * sizeof(int32_t));
}
