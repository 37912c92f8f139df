// Planning in a cluster: each rank plans its own layers, and all agree on the chunk and context.
#include "runtime/plan/planner.h"

// Only the last rank knows whether there is a draft head, and what that adds to the hidden states.
static bool learn_of_head(moe_bound_model *model, moe_ring *ring, moe_error *error) {
    struct {
        moe_draft_config draft;
        size_t carried;
    } head = {model->architecture.draft, model->architecture.carried};
    if (!moe_ring_broadcast(ring, moe_ring_size(ring) - 1, &head, sizeof head, error))
        return false;
    if (head.draft.layers && !moe_model_has_end(model))
        moe_model_feed_draft_head(model, &head.draft, head.carried);
    return true;
}

// Of the ranks that lack memory only the one that needs most fails, so that the budget it names
// works for all. The others learn of it in their next exchange.
static bool refuse_together(const moe_memory_plan *plan, moe_ring *ring, const moe_error *own,
                            moe_error *error) {
    size_t mine = !moe_failed(own) ? SIZE_MAX : plan->wanted ? SIZE_MAX - plan->wanted : 0;
    size_t worst = mine;
    return moe_ring_least(ring, &worst, 1, error) &&
           (!moe_failed(own) || worst < mine || moe_fail(error, own->status, "%s", own->message));
}

bool moe_plan_with_ranks(const moe_planner *self, moe_bound_model *model, size_t split,
                         moe_error *error) {
    moe_memory_plan *plan = self->plan;
    moe_ring *ring = self->settings->ring;
    bool last = moe_model_has_end(model);
    moe_error own = {0};
    if (last && !moe_plan_with_draft_head(self, model, split, &own) && !plan->wanted)
        return moe_fail(error, own.status, "%s", own.message);
    if (!learn_of_head(model, ring, error))
        return false;
    if (!last)
        moe_plan_shares(*self, split, &own);
    size_t least[] = {plan->chunk, plan->context};
    if (!refuse_together(plan, ring, &own, error) ||
        !moe_ring_least(ring, least, MOE_COUNT(least), error))
        return false;
    plan->chunk = least[0];
    plan->context = least[1];
    return moe_plan_rooms(self, error);
}
