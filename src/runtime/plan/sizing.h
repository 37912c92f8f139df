// What a stage's layers need of its memory. plan.c makes its choices with these sizes.
#pragma once

#include "runtime/plan/plan.h"

typedef struct {
    moe_memory_plan *plan;
    const moe_bound_model *model;
    const moe_machine *machine;
    const moe_settings *settings;
    size_t held[MOE_TIERS];   // before planning
    size_t usable[MOE_TIERS]; // the most that the machine could give
    size_t context, least_context;
    size_t least_chunk;
} moe_planner;

// Gives the stage its layers, and the model's draft head if the last is among them.
void moe_size_layers(const moe_planner *self, moe_tier tier, moe_layer_range layers);

// Streams the dense matrices of the stage's last `count` layers.
void moe_size_weights(const moe_planner *self, moe_tier tier, size_t count);

// The budget needed for steps of `rows` and a sequence of `context` positions.
size_t moe_size_need(const moe_planner *self, moe_tier tier, size_t rows, size_t context);

// What the stage would like besides, to run experts for the device.
size_t moe_size_cpu_offload(const moe_planner *self, moe_tier tier);

// Sizes the whole stage, for the plan's chunk and context.
void moe_size_room(const moe_planner *self, moe_tier tier);

// What the system takes for itself when a process uses so much.
size_t moe_kernel_share(moe_tier tier, size_t budget);
