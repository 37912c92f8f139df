// What an engine holds for drafts and for taking them back.
#pragma once

#include "nn/rollback_log.h"
#include "runtime/plan/plan.h"

// A part with its drafts fills one tile of logits at most.
enum { MOE_MOST_DRAFTS = MOE_LOGIT_ROWS - 1, MOE_USUAL_DRAFTS = 7, MOE_MTP_UPDATE_ROWS = 128 };

typedef struct {
    moe_drafting mode;
    size_t most;       // drafts in a step; 0 when there are never any
    bool fixed_length; // always draft that many, whatever it costs
    moe_rollback_log rollback_log[MOE_TIERS];
    float *embeddings; // on their way to the draft head: [MOE_MTP_UPDATE_ROWS, hidden], or NULL
} moe_speculation;

static inline size_t moe_mtp_update_bytes(const moe_architecture *shape) {
    return MOE_MTP_UPDATE_ROWS * shape->hidden * sizeof(float);
}

// The host memory that it takes, with that of every sequence of a step.
size_t moe_speculation_bytes(const moe_bound_model *model, const moe_settings *settings);

// What a sequence takes from the state of these layers, if there is room, to have drafts.
size_t moe_rollback_log_bytes(const moe_bound_model *model, moe_layer_range layers,
                              const moe_settings *settings);

// The weights must be loaded.
bool moe_speculation_open(moe_speculation *speculation, const moe_bound_model *model,
                          const moe_memory_plan *plan, const moe_settings *settings,
                          moe_error *error);
void moe_speculation_close(moe_speculation *speculation);
