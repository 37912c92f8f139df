// The memory planner's state, and its steps. plan.c takes them in order.
#pragma once

#include "runtime/plan/plan.h"

// The process's size when it plans varies a little from run to run.
enum { MOE_PLAN_JITTER = 2 << 20 };

typedef struct {
    moe_memory_plan *plan;
    const moe_bound_model *model;
    const moe_machine *machine;
    const moe_settings *settings;
    size_t context, least_context;
    size_t least_chunk;
} moe_planner;

// The chunk that was asked for, or else `fallback`; either way with a row for every sequence.
static inline size_t moe_plan_chunk_or(const moe_planner *self, size_t fallback) {
    const moe_settings *settings = self->settings;
    size_t chunk = settings->chunk ? moe_min(settings->chunk, self->context)
                                   : moe_max(fallback, settings->draft_tokens + 1);
    return moe_max(chunk, settings->sequences);
}

// placement.c: which layers run on the device, and which stream their dense weights.
// The first `split` layers go to the device, which is dropped if it gets none.
bool moe_plan_split(const moe_planner *self, moe_machine *machine, size_t *split, moe_error *error);
bool moe_plan_layers(moe_planner *self, size_t split, moe_error *error);

// shares.c: places the layers, and shares out what they leave among scratch, state and caches.
bool moe_plan_shares(moe_planner self, size_t split, moe_error *error);
// Its last part, for the plan's chunk and context as they stand.
bool moe_plan_rooms(const moe_planner *self, moe_error *error);

// draft_head.c: moe_plan_shares, with the model's draft head if that is asked for or comes cheap.
bool moe_plan_with_draft_head(const moe_planner *self, moe_bound_model *model, size_t split,
                              moe_error *error);

// ranks.c: the same on every rank of a cluster at once.
bool moe_plan_with_ranks(const moe_planner *self, moe_bound_model *model, size_t split,
                         moe_error *error);
