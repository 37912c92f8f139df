// The memory plan. Everything is decided here, before anything large is allocated.
#pragma once

#include "runtime/plan/budget.h"
#include "runtime/step/pass.h"

// What one back end runs and holds. Its block is laid out in this order: weights, scratch and
// workspace. Then comes the room, which cached experts fill from below and state from above.
typedef struct {
    moe_layer_range layers;
    moe_layer_range streamed; // the last of the host's, when their dense matrices do not fit
    bool has_head;            // the draft head goes with the last layer
    moe_limits limits;
    moe_kv_type kv_type;
    moe_state_offset state; // the size of a page and of the recurrent block

    size_t segment_bytes; // of its blocks, as in base/segment.h
    size_t budget;
    size_t overhead; // what the process or the GPU's context holds outside the block
    size_t weights, scratch, workspace, room;
    size_t stream_buffers; // the end of `weights`
    size_t least;          // the smallest budget that works

    size_t slot_bytes[MOE_MAX_LAYERS];
    moe_slot_plan slots;
    bool streams_from_host;  // it has no cache, and the host's, which it reads, lacks some experts
    size_t least_slot_bytes; // state never takes these
    size_t least_room;       // and no other model takes these
} moe_stage_plan;

typedef struct {
    // The device runs the first layers, and the host the rest; either may have none.
    moe_stage_plan stage[MOE_TIERS];
    moe_budget budgets[MOE_TIERS];
    size_t context, chunk;
    size_t trained_context;
    bool takes_yarn;
    bool context_asked;           // by the caller, who then gets exactly that
    size_t prompt_cache_ram;      // part of the host's overhead
    bool holds_embedding;         // and so is that
    moe_held_planes held_lookups; // and so are these
    size_t sampled_rows;          // and so are the samplers for so many rows at once, unless 0
    bool has_cpu_offload;         // and so is the room in which the CPU runs experts for the device
    // And so is all that the device holds. It then has no expert cache, and reads the host's.
    bool shares_memory;
    size_t wanted;         // after a refusal, the --memory that it names, or 0
    char device_note[384]; // as in moe_plan, or empty
} moe_memory_plan;

// In a cluster all ranks plan together, and end with the same chunk, context and hidden states.
// `unloaded` is memory that a real run would hold by now and this process does not. If the budget
// is too small, the error names the least that works. The plan must then stay where it is.
// The model is left with its draft head bound if the plan holds it, and otherwise without.
bool moe_plan_memory(moe_memory_plan *plan, moe_bound_model *model, moe_machine *machine,
                     const moe_settings *settings, size_t unloaded, moe_error *error);

static inline size_t moe_stage_block_bytes(const moe_stage_plan *stage) {
    return stage->weights + stage->scratch + stage->workspace;
}

static inline bool moe_stage_runs(const moe_stage_plan *stage) {
    return stage->layers.first < stage->layers.end;
}

// As in moe_plan.
const char *moe_context_advice(const moe_memory_plan *plan);
bool moe_fail_long_prompt(moe_error *error, size_t tokens, const moe_memory_plan *plan);
