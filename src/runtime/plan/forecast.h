// The speed to expect from a plan, before any weight is loaded.
#pragma once

#include "runtime/plan/roofline.h"

typedef struct {
    moe_rates rates; // the disk's is 0 where it was not needed
    // For routing that is uniform, which is a cache's worst case. 0 where layers run on a GPU,
    // whose rates are not measured.
    double hit_rate, decode_rate, prefill_rate;
} moe_forecast;

// A `thorough` measurement takes seconds rather than a moment, and includes an unneeded disk.
bool moe_forecast_speed(const moe_bound_model *model, const moe_memory_plan *plan,
                        const moe_machine *machine, const moe_settings *settings, bool thorough,
                        moe_forecast *forecast, moe_error *error);
