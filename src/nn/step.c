#include "nn/step.h"

static bool has_entry(const moe_ops *table, size_t offset) {
    void (*entry)(void) = NULL;
    if (table)
        memcpy(&entry, (const char *)table + offset, sizeof entry);
    return entry;
}

bool moe_step_checks_op(const moe_step *step, size_t offset, const char *name) {
    const moe_backend *candidate = step->candidate;
    if (!candidate)
        return false;
    if (!has_entry(candidate->ops, offset))
        return moe_fail(step->error, MOE_ERROR_UNSUPPORTED, "it needs the op %s, which %s lacks",
                        name, candidate->name);
    return has_entry(candidate->shape_checks, offset);
}

bool moe_step_is_accepted(moe_step *step) {
    moe_backend *candidate = step->candidate;
    return !candidate || (candidate->ops->join(candidate, step->error) && !moe_failed(step->error));
}

float *moe_dry_run_scratch(void) {
    static float never_touched;
    return &never_touched;
}
