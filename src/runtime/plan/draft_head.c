// Whether a plan holds the model's draft head, which speeds decoding but takes memory from experts.
#include "runtime/plan/planner.h"

// A draft head that was not asked for may shorten only a context longer than this, and take one
// part in so many of the room for experts.
enum { AMPLE_CONTEXT = 32768, HEAD_SHARE = 4 };

// What a head that nobody asked for must leave.
typedef struct {
    size_t resident_layers, context, room[MOE_TIERS];
} comfort;

static bool is_comfortable(const moe_memory_plan *plan, const comfort *least) {
    bool enough = plan->stage[MOE_TIER_HOST].streamed.first >= least->resident_layers &&
                  plan->context >= least->context;
    for (moe_tier tier = 0; tier < MOE_TIERS; tier++)
        enough &= plan->stage[tier].room >= least->room[tier];
    return enough;
}

static bool try_head(const moe_planner *self, moe_bound_model *model, size_t split,
                     moe_error *error) {
    moe_stage_plan *stage = self->plan->stage;
    comfort wanted = {
        stage[MOE_TIER_HOST].streamed.first, moe_min(self->plan->context, AMPLE_CONTEXT), {0}};
    size_t least[MOE_TIERS];
    for (moe_tier tier = 0; tier < MOE_TIERS; tier++) {
        wanted.room[tier] = stage[tier].room - stage[tier].room / HEAD_SHARE;
        least[tier] = stage[tier].least;
    }
    moe_error ignored = {0};
    if (!moe_model_bind_draft_head(model, &ignored))
        return true;
    if (moe_plan_shares(*self, split, &ignored) && is_comfortable(self->plan, &wanted)) {
        for (moe_tier tier = 0; tier < MOE_TIERS; tier++)
            stage[tier].least = least[tier]; // a smaller budget works without the head
        return true;
    }
    moe_model_drop_draft_head(model);
    return moe_plan_shares(*self, split, error);
}

bool moe_plan_with_draft_head(const moe_planner *self, moe_bound_model *model, size_t split,
                              moe_error *error) {
    moe_drafting draft = moe_model_has_end(model) ? self->settings->draft : MOE_DRAFT_OFF;
    return (draft != MOE_DRAFT_HEAD || moe_model_bind_draft_head(model, error)) &&
           moe_plan_shares(*self, split, error) &&
           (draft != MOE_DRAFT_AUTO || try_head(self, model, split, error));
}
