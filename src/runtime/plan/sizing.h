// Memory sizing: what a stage's layers need, from which the planner makes its choices.
#pragma once

#include "runtime/plan/planner.h"

// On shared memory the device's state cannot evict the host's experts, so it is set aside at the
// start. Unless a context was asked for, that may take one part in so many of the spare memory.
enum { MOE_SHARED_STATE_SHARE = 8 };

// Gives the stage its layers, and the model's draft head if the last is among them.
void moe_size_layers(const moe_planner *self, moe_tier tier, moe_layer_range layers);

// Streams the dense matrices of the stage's last `count` layers.
void moe_size_weights(const moe_planner *self, moe_tier tier, size_t count);

// The budget needed for steps of `rows` and a sequence of `context` positions.
size_t moe_size_need(const moe_planner *self, moe_tier tier, size_t rows, size_t context);

// The same for the shortest chunk and context that will do.
static inline size_t moe_size_least_need(const moe_planner *self, moe_tier tier) {
    return moe_size_need(self, tier, self->least_chunk, self->least_context);
}

// What the stage would like besides, to run experts for the device.
size_t moe_size_cpu_offload(const moe_planner *self, moe_tier tier);

// Sizes the whole stage, for the plan's chunk and context.
void moe_size_room(const moe_planner *self, moe_tier tier);
