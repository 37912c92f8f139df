// What limits the context length: the model, the memory budget or the caller.
#include "runtime/plan/plan.h"

const char *moe_context_advice(const moe_memory_plan *plan) {
    if (plan->context > plan->trained_context)
        return "raise moe_options.context, which is the limit, though it is past the model's "
               "trained length";
    if (plan->context == plan->trained_context)
        return plan->takes_yarn
                   ? "extend the context with moe_options.yarn: the model's trained length is the "
                     "limit"
                   : "use a model with a longer context: its trained length is the limit";
    if (plan->context_asked)
        return "raise moe_options.context, which is the limit";
    return moe_stage_runs(&plan->stage[MOE_TIER_DEVICE])
               ? "raise moe_options.vram and moe_options.memory: the budget is the limit"
               : "raise moe_options.memory: the budget is the limit";
}

bool moe_fail_long_prompt(moe_error *error, size_t tokens, const moe_memory_plan *plan) {
    return moe_fail(error, MOE_ERROR_INPUT,
                    "the prompt has %zu tokens, but the context holds %zu; shorten it, or %s",
                    tokens, plan->context, moe_context_advice(plan));
}
