// The budget that a model is planned in: what was asked or is free, and what is taken of it
// already.
#pragma once

#include "runtime/ledger.h"
#include "runtime/machine.h"

typedef struct {
    size_t bytes;
    bool asked;    // for this model, or for one that is loaded
    size_t usable; // the most that the machine could give
    size_t held;   // already, or promised: the two below, and any more that the planner knows of
    size_t process, reserve;
    // What the loaded models keep. It is not part of `held`: they may be unloaded, and a model's
    // layout decides its bits and its speed, so it must not depend on them.
    size_t other_models;
} moe_budget;

void moe_find_budgets(const moe_machine *machine, const moe_settings *settings,
                      moe_budget budgets[MOE_TIERS]);
