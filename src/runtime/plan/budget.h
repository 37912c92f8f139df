// The budget that a model is planned in: what was asked or is free, and what is taken of it
// already.
#pragma once

#include "runtime/ledger.h"
#include "runtime/machine.h"

typedef struct {
    size_t bytes;
    bool asked;    // for this model, or for one that is loaded
    size_t usable; // the most that the machine could give
    size_t held;   // already, or promised: the three below, and any more that the planner knows of
    size_t process, reserve, other_models;
} moe_budget;

void moe_find_budgets(const moe_machine *machine, const moe_settings *settings,
                      moe_budget budgets[MOE_TIERS]);
