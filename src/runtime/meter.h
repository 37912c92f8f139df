// The engine's running totals, whose differences tell what a piece of work cost.
#pragma once

#include "runtime/engine.h"

typedef struct {
    double clock;
    uint64_t bytes_read;
    moe_expert_cache_counts expert_cache;
    moe_step_times times;
    double disk_seconds;
} moe_meter;

// On rank 0 of a cluster, those of all ranks together.
moe_meter moe_meter_read(const moe_engine *engine);
moe_meter moe_meter_since(const moe_engine *engine, moe_meter start);
// All but the clock.
void moe_meter_add(moe_meter *sum, const moe_meter *more);
