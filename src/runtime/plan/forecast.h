// The speed to expect from a plan, before any weight is loaded.
#pragma once

#include "moestream.h"
#include "runtime/plan/roofline.h"

enum { MOE_FORECAST_CONTEXTS = 3 };

typedef struct {
    moe_rates rates; // the disk's is 0 where it was not needed
    moe_forecast contexts[MOE_FORECAST_CONTEXTS];
    size_t count;
    bool by_layer; // a long prompt would be prefilled layer by layer
} moe_forecasts;

// A `thorough` measurement takes seconds rather than a moment, and includes an unneeded disk. It
// is for the settings' prompt alone.
bool moe_forecast_speed(const moe_bound_model *model, const moe_memory_plan *plan,
                        const moe_machine *machine, const moe_settings *settings, bool thorough,
                        moe_forecasts *forecasts, moe_error *error);
