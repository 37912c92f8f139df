#include "cluster/leader.h"
#include "speculative/drafter.h"
#include "speculative/mtp_feed.h"

static void propose(const moe_draft_context *context, size_t most, moe_proposal *proposal) {
    const moe_engine *engine = context->sequence->engine;
    // Each draft goes round the ring, and would wait there for every other reply's step.
    bool crowded = engine->leader && !moe_leader_idle(engine->leader);
    proposal->count = crowded ? 0 : moe_min(most, engine->traits.head_drafts);
    for (size_t i = 0; i < proposal->count; i++)
        proposal->kinds[i] = (uint8_t)moe_min(i, MOE_DRAFT_KINDS - 1);
}

static bool draft(const moe_draft_context *context, size_t index, moe_proposal *proposal) {
    moe_draft_request draft_request = {.index = index,
                                       .aux_index = context->aux_index,
                                       .token = index ? proposal->tokens[index - 1]
                                                      : context->tokens[context->count - 1],
                                       .choosing = *context->choosing};
    bool answered = moe_mtp_request_draft(context->sequence, &draft_request);
    proposal->tokens[index] = draft_request.token;
    return answered;
}

const moe_drafter moe_head_drafter = {
    .propose = propose,
    .draft = draft,
    .chances = {0.75F, 0.7F, 0.65F, 0.6F, 0.6F, 0.6F, 0.6F, 0.6F}};
