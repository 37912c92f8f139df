// What a loaded model is doing.
#include <stdlib.h>
#include <string.h>

#include "api/session.h"
#include "prompt_cache/prompt_cache.h"

typedef struct {
    moe_activity activity;
    moe_cost total;
    uint8_t experts[];
} snapshot;

moe_activity *moe_model_activity(moe_model *model, moe_error *error) {
    moe_error failure = {0};
    snapshot *taken = NULL;
    size_t width = model->scheduler ? model->bound->limits.experts : 0;
    size_t keys = model->report.plan.layers * width;
    if (!model->scheduler)
        moe_fail(&failure, MOE_ERROR_ARGUMENT,
                 "the model is not loaded; call moe_model_load first");
    else if (!(taken = malloc(sizeof *taken + keys)))
        moe_fail_memory(&failure);
    moe_conclude(&failure, error);
    if (!taken)
        return NULL;
    size_t memory = moe_resident_memory(), peak = moe_peak_memory();
    moe_scheduler_lock(model->scheduler);
    const moe_scheduler_status *status = moe_scheduler_status_of(model->scheduler);
    taken->total = moe_cost_of(status->meter, 0);
    taken->total.seconds = status->meter.times.all;
    taken->activity = (moe_activity){
        .total = &taken->total,
        .running = status->running,
        .waiting = status->waiting,
        .memory_bytes = memory,
        .peak_memory_bytes = peak,
        .ram_state_bytes = status->state_bytes[MOE_TIER_HOST],
        .vram_state_bytes = status->state_bytes[MOE_TIER_DEVICE],
        .prompt_cache_bytes = moe_prompt_cache_ram_bytes(model->engine->prompt_cache),
        .experts_per_layer = width,
        .experts = memcpy(taken->experts, status->experts, keys),
    };
    moe_scheduler_unlock(model->scheduler);
    return &taken->activity;
}
