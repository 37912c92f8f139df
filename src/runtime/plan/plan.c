#include "runtime/plan/plan.h"

#include "runtime/plan/planner.h"

enum {
    LEAST_CHUNK = 16,
    // The least budget leaves room for this context, and for this reply after a known prompt.
    LEAST_CONTEXT = 512,
    LEAST_REPLY = 256,
};

static void take_budgets(moe_planner *self, size_t unloaded) {
    moe_budget *budgets = self->plan->budgets;
    moe_find_budgets(self->machine, self->settings, budgets);
    budgets[MOE_TIER_HOST].held += unloaded;
    for (moe_tier tier = 0; tier < MOE_TIERS; tier++)
        self->plan->stage[tier].budget = budgets[tier].bytes;
}

bool moe_plan_memory(moe_memory_plan *plan, moe_bound_model *model, moe_machine *machine,
                     const moe_settings *settings, size_t unloaded, moe_error *error) {
    *plan = (moe_memory_plan){0};
    moe_planner self = {.plan = plan, .model = model, .machine = machine, .settings = settings};
    self.context = settings->context ? settings->context : model->architecture.context;
    plan->context = self.context;
    plan->trained_context = model->architecture.context;
    plan->takes_yarn = model->yarn_base;
    plan->context_asked = settings->context;
    if (settings->prompt_tokens > self.context)
        return moe_fail_long_prompt(error, settings->prompt_tokens, plan);
    size_t useful = moe_max(LEAST_CONTEXT, settings->prompt_tokens + LEAST_REPLY);
    self.least_context = settings->context ? self.context : moe_min(self.context, useful);

    self.least_chunk = moe_plan_chunk_or(&self, LEAST_CHUNK);
    take_budgets(&self, unloaded);
    plan->shares_memory =
        machine->traits.shares_memory && !settings->vram && !settings->device_experts;

    // Where a layer runs decides its bits, so the head has no say in that.
    size_t split;
    moe_model_drop_draft_head(model);
    return moe_plan_split(&self, machine, &split, error) &&
           (settings->ring ? moe_plan_with_ranks : moe_plan_with_draft_head)(&self, model, split,
                                                                             error);
}
