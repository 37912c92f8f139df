// The engine: a model that is loaded and ready to run. One thread at a time may use it.
#pragma once

#include "base/progress.h"
#include "kv/heap.h"
#include "runtime/plan/plan.h"
#include "runtime/sampler.h"
#include "runtime/traits.h"
#include "speculative/speculation.h"
#include "tables/table.h"

typedef struct {
    moe_backend *backend; // NULL for a tier that is not in use
    const moe_stage_plan *plan;
    char *block;
    float *scratch;
    moe_state_heap heap;

    // Under the ledger's lock.
    char *room;
    size_t room_bytes;
    size_t state_bytes;             // the heap's depth, as the ledger knows it
    size_t slot_reach, state_reach; // how far from either end the room may be resident
    size_t slot_end;                // how far the cache may use it
    size_t pinned_bytes;
    size_t most_pinned; // once the system has refused more; else 0
} moe_stage;

typedef struct {
    double experts, head, streamed_wait, all; // seconds; `all` includes the waits for the disk
} moe_step_times;

typedef struct {
    const moe_bound_model *model;
    moe_ring *ring; // NULL on one machine
    moe_machine machine;
    moe_memory_plan plan;
    moe_stage stage[MOE_TIERS];
    moe_grant grant;
    moe_shortage_hook on_shortage;
    struct moe_scheduler *scheduler; // or NULL
    moe_error room_error;            // why RAM could not be pinned

    moe_reader *reader;
    moe_io_method io;
    moe_arena mirror_paths;
    struct moe_integrity *integrity;
    struct moe_streamed *streamed;
    moe_table *embedding;   // NULL without the first layer or a draft head
    moe_table *draft_links; // or NULL
    moe_lookups *lookups;
    moe_expert_cache *expert_cache;
    struct moe_dispatch *dispatch;
    struct moe_prompt_cache *prompt_cache; // or NULL
    char *usage_path;                      // or NULL

    struct moe_layer_major *layer_major; // the span under way, or NULL
    moe_speculation speculation;
    moe_traits traits;
    struct moe_leader *leader; // on rank 0 of a cluster, while its scheduler runs

    // Host memory for a step.
    moe_sampler *sampler;
    float *residual;        // [chunk, moe_hidden_states_width]
    float *logits, *hidden; // one row of each
    bool residual_pinned, logits_pinned;
    struct moe_batch_sampler *batch_sampler; // or NULL
    moe_span *spans;
    moe_step_times times;
    size_t drafted_from, drafted; // the position of the head's latest drafts, and their count
} moe_engine;

// The model must outlive the engine, and serves no other meanwhile.
moe_engine *moe_engine_start(moe_bound_model *model, const moe_settings *settings,
                             const moe_watcher *progress, moe_error *error);
void moe_engine_stop(moe_engine *engine);

static inline char *moe_stage_workspace(const moe_stage *stage) {
    return (char *)stage->scratch + stage->plan->scratch;
}

static inline bool moe_engine_has_draft_head(const moe_engine *engine) {
    return engine->plan.stage[MOE_TIER_HOST].has_head ||
           engine->plan.stage[MOE_TIER_DEVICE].has_head;
}
