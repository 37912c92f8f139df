#include "runtime/plan/sizing.h"

#include <string.h>

#include "experts/expert_layout.h"
#include "grammar/matcher.h"
#include "kv/sequence_state.h"
#include "nn/cpu_offload.h"
#include "nn/dispatch.h"
#include "prompt_cache/prompt_cache.h"
#include "runtime/sampler.h"
#include "runtime/step/batch_sampler.h"
#include "runtime/step/layer_major.h"
#include "runtime/step/streamed_layers.h"
#include "runtime/text_memory.h"
#include "runtime/weights.h"
#include "speculative/draft_head_pass.h"
#include "speculative/speculation.h"
#include "tables/table.h"

enum {
    // Code not yet paged in, stacks, small allocations and the pages of buffered reads; also the
    // fixed allowance of a chat template (2 MiB), and the tool-call cache (4 MiB).
    HOST_MARGIN = 10 << 20,
    THREAD_MARGIN = 128 << 10,
    TOKEN_TRIE_BYTES_PER_TOKEN = 48, // while it is sorted
    MOST_SPARE = 96 << 20,
    DEVICE_MARGIN = 16 << 20, // the driver rounds allocations up
};

static size_t aligned(size_t bytes) {
    return moe_round_up(bytes, MOE_DIRECT_ALIGNMENT);
}

void moe_size_weights(const moe_planner *self, moe_tier tier, size_t count) {
    moe_stage_plan *stage = &self->plan->stage[tier];
    stage->streamed = (moe_layer_range){stage->layers.end - count, stage->layers.end};
    stage->stream_buffers = moe_streamed_bytes(self->model, stage->streamed);
    moe_share share = {stage->layers, stage->streamed, stage->segment_bytes};
    stage->weights = aligned(moe_weights_bytes(self->model, share, tier == MOE_TIER_DEVICE)) +
                     stage->stream_buffers;
}

void moe_size_layers(const moe_planner *self, moe_tier tier, moe_layer_range layers) {
    const moe_bound_model *model = self->model;
    moe_stage_plan *stage = &self->plan->stage[tier];
    bool device = tier == MOE_TIER_DEVICE;
    size_t most = device ? self->settings->device_experts : self->settings->host_experts;
    const moe_architecture *shape = &model->architecture;
    size_t end = layers.end == shape->layers ? moe_all_layers(shape) : layers.end;
    stage->layers = layers;
    stage->segment_bytes = device ? self->machine->traits.segment_bytes : 0;
    stage->has_head = moe_stage_runs(stage) && end > layers.end;
    moe_size_weights(self, tier, 0);
    stage->kv_type = moe_kv_type_of(self->machine->backend[tier]);
    stage->state = (moe_state_offset){0};
    for (size_t layer = layers.first; moe_stage_runs(stage) && layer < end; layer++)
        moe_state_advance(&stage->state, &model->states[layer], stage->kv_type);

    // Every expert passes through RAM, wherever its layer runs.
    memset(stage->slot_bytes, 0, sizeof stage->slot_bytes);
    bool shared = self->plan->shares_memory, has_cache = !device || !shared;
    moe_slot_sizes(model->expert_locations, has_cache ? end : 0, device, stage->slot_bytes);
    stage->slots =
        (moe_slot_plan){.layer_bytes = stage->slot_bytes,
                        .layers = moe_all_layers(shape),
                        .experts = model->limits.experts,
                        .top_k = model->limits.top_k,
                        .most_slots = model->limits.top_k,
                        .room = SIZE_MAX,
                        .segment_bytes = device || shared ? self->machine->traits.segment_bytes : 0,
                        .head_layers = shape->draft.layers,
                        .head_experts = model->expert_locations[shape->layers].count};
    stage->least_slot_bytes = moe_slots_count(&stage->slots).bytes;
    stage->slots.most_slots = most ? most : SIZE_MAX;
}

// A known prompt's turn was made before the plan, and is resident. A server reserves memory for its
// prompts, but its first schema may come at any time.
static size_t turn_bytes(const moe_planner *self, size_t positions) {
    size_t sequences = self->settings->sequences;
    if (sequences)
        return self->model->architecture.vocabulary * TOKEN_TRIE_BYTES_PER_TOKEN +
               sequences * MOE_MATCHER_BYTES;
    return self->settings->prompt_tokens ? 0 : positions * MOE_PROMPT_BYTES_PER_POSITION;
}

// What the engine allocates on the heap for a step, a sequence and the caches' bookkeeping.
static size_t host_arrays(const moe_planner *self, const moe_limits *limits) {
    const moe_architecture *shape = &self->model->architecture;
    size_t keys = moe_all_layers(shape) * limits->experts;
    const moe_stored *links = &self->model->draft.links;
    size_t tokens = 4 * limits->positions * sizeof(int32_t) * limits->spans;
    return limits->rows * moe_hidden_states_width(shape) * sizeof(float) +
           (shape->vocabulary + (MOE_PAGE_POSITIONS + 1) * shape->hidden) * sizeof(float) +
           (self->settings->prompt_cache ? moe_prompt_cache_overhead() : 0) +
           self->plan->prompt_cache_ram + moe_sampler_bytes(shape->vocabulary) +
           moe_speculation_bytes(self->model, self->settings) +
           turn_bytes(self, limits->positions) + moe_dispatch_bytes(limits) +
           (self->model->embedding.stack ? moe_table_bytes(&self->model->embedding) : 0) +
           (self->settings->ring ? MOE_RING_BYTES : 0) +
           (links->stack ? moe_table_bytes(links) : 0) + tokens +
           moe_lookups_bytes(self->model->lookups, shape->layers,
                             moe_lookup_tokens(self->machine, limits->rows)) +
           keys * (5 * sizeof(float) + MOE_TIERS * (sizeof(moe_slot) + sizeof(int32_t)));
}

// The device maps the experts pinned in RAM, with 8 bytes of its own memory for every 4 KiB.
static size_t pinned_page_tables(const moe_planner *self) {
    const moe_bound_model *model = self->model;
    size_t slot_bytes[MOE_COUNT(self->plan->stage->slot_bytes)] = {0}, bytes = 0;
    size_t layers = moe_all_layers(&model->architecture);
    moe_slot_sizes(model->expert_locations, layers, false, slot_bytes);
    for (size_t layer = 0; layer < layers; layer++)
        bytes += slot_bytes[layer] * model->expert_locations[layer].count;
    return moe_min(bytes, self->plan->stage[MOE_TIER_HOST].budget) / 512;
}

// Sizes all but the room, for steps of `rows`.
static void size_stage(const moe_planner *self, moe_tier tier, size_t rows, size_t context) {
    moe_stage_plan *stage = &self->plan->stage[tier];
    const moe_backend *backend = self->machine->backend[tier];
    stage->limits = self->model->limits;
    stage->limits.rows = moe_max(rows, self->model->architecture.draft.block);
    stage->limits.spans = moe_max(self->settings->sequences, 1);
    stage->limits.positions = context;
    stage->scratch = aligned(moe_pass_scratch_bytes(self->model, stage->layers, rows));
    if (stage->has_head)
        stage->scratch =
            moe_max(stage->scratch, aligned(moe_draft_head_scratch_bytes(self->model, rows)));
    stage->workspace =
        moe_stage_runs(stage) ? aligned(backend->ops->workspace_bytes(backend, &stage->limits)) : 0;
    if (tier == MOE_TIER_DEVICE) {
        stage->overhead = self->plan->budgets[tier].held + DEVICE_MARGIN + pinned_page_tables(self);
        return;
    }
    bool staging = moe_stage_runs(&self->plan->stage[MOE_TIER_DEVICE]);
    stage->overhead = self->plan->budgets[tier].held + HOST_MARGIN +
                      host_arrays(self, &stage->limits) +
                      moe_pool_threads(self->machine->pool) * THREAD_MARGIN +
                      (staging ? MOE_LOADING_BYTES + self->machine->traits.compiler_bytes : 0);
}

static size_t fixed_bytes(const moe_stage_plan *stage) {
    return stage->overhead + stage->weights + stage->scratch + stage->workspace;
}

// A piece of state is left unused wherever two segments meet.
static size_t state_room(const moe_stage_plan *stage, size_t context) {
    size_t bytes = moe_sequence_state_bytes(stage->state, context), segment = stage->segment_bytes;
    size_t seams = segment && stage->budget > segment ? bytes / segment + 1 : 0;
    size_t unit = moe_sequence_state_unit(stage->state);
    return aligned(bytes + seams * (unit + moe_round_up(stage->state.recurrent, unit)));
}

size_t moe_size_need(const moe_planner *self, moe_tier tier, size_t rows, size_t context) {
    const moe_stage_plan *stage = &self->plan->stage[tier];
    size_stage(self, tier, rows, context);
    size_t bytes =
        fixed_bytes(stage) + aligned(stage->least_slot_bytes) + state_room(stage, context);
    if (tier == MOE_TIER_HOST && self->plan->shares_memory)
        bytes += moe_size_need(self, MOE_TIER_DEVICE, rows, context);
    return bytes + moe_kernel_share(tier, bytes + moe_kernel_share(tier, bytes)) +
           MOE_DIRECT_ALIGNMENT;
}

// A prompt's rows take so many small reads that a GPU waits for them. Returns the bytes taken.
static size_t hold_lookups(const moe_planner *self, size_t left) {
    const moe_bound_model *model = self->model;
    moe_held_planes *held = &self->plan->held_lookups;
    for (*held = self->settings->preload ? MOE_HOLD_ALL : MOE_HOLD_NONE;; --*held) {
        size_t bytes = moe_lookups_held_bytes(model->lookups, model->architecture.layers, *held);
        if (bytes <= left)
            return bytes;
    }
}

// What is left over when the caches have all they can use goes to what only a GPU notices: the
// read of the embedding's row, the launches, the sampling of a batch, and the lookup tables.
static void use_leftover(const moe_planner *self, moe_tier tier, size_t left) {
    moe_memory_plan *plan = self->plan;
    size_t *spare = &plan->stage[MOE_TIER_DEVICE].limits.spare_bytes;
    if (tier == MOE_TIER_DEVICE) {
        *spare = moe_min(left, MOST_SPARE / 4) * 4;
        plan->stage[tier].overhead += *spare / 4;
        return;
    }
    size_t embedding = moe_table_held_bytes(&self->model->embedding);
    plan->holds_embedding = !self->model->layers.first && embedding <= left;
    embedding *= plan->holds_embedding;
    *spare = moe_min(*spare, left - embedding);
    size_t rows = moe_min(moe_min(plan->stage[tier].limits.spans, MOE_MAX_SAMPLED_ROWS),
                          moe_pool_threads(self->machine->pool));
    size_t samplers = moe_batch_sampler_bytes(self->model->architecture.vocabulary, rows);
    bool samples = rows > 1 && moe_stage_runs(&plan->stage[MOE_TIER_DEVICE]) &&
                   embedding + *spare + samplers <= left;
    plan->sampled_rows = samples ? rows : 0;
    size_t used = embedding + *spare + (samples ? samplers : 0);
    plan->stage[tier].overhead += used + hold_lookups(self, left - used);
}

size_t moe_size_cpu_offload(const moe_planner *self, moe_tier tier) {
    const moe_backend *cpu_offload = self->machine->cpu_offload;
    if (tier != MOE_TIER_HOST || !cpu_offload ||
        !moe_stage_runs(&self->plan->stage[MOE_TIER_DEVICE]))
        return 0;
    size_t bytes = aligned(moe_cpu_offload_bytes(cpu_offload, &self->model->limits));
    return bytes + aligned(moe_kernel_share(tier, bytes));
}

// A device that will hold every expert is better off with each uploaded once. The least budget
// does without.
static size_t add_cpu_offload(const moe_planner *self, size_t spare) {
    moe_stage_plan *host = &self->plan->stage[MOE_TIER_HOST];
    size_t bytes = moe_size_cpu_offload(self, MOE_TIER_HOST);
    size_t slots =
        self->settings->preload ? moe_slots_count(&host->slots).bytes : host->least_slot_bytes;
    size_t state = moe_sequence_state_bytes(host->state, self->plan->context);
    self->plan->has_cpu_offload =
        bytes && aligned(slots) + aligned(state) + bytes <= spare &&
        !moe_slots_count(&self->plan->stage[MOE_TIER_DEVICE].slots).complete;
    bytes *= self->plan->has_cpu_offload;
    host->overhead += bytes;
    return bytes;
}

// A layer-major prefill borrows from the cache, and so needs room of its own only beside a cache
// that was limited by hand, or beside streamed dense layers.
static size_t layer_major_bytes(const moe_planner *self, const moe_stage_plan *stage) {
    enum { CHECKPOINTS = 8 };
    bool streams = self->plan->shares_memory || stage->streamed.first < stage->streamed.end ||
                   !moe_slots_count(&stage->slots).complete;
    if (!streams || !moe_stage_runs(stage))
        return 0;
    size_t rows = moe_min(self->plan->context, MOE_MAX_SPAN);
    return aligned(2 * moe_pass_kept_bytes(self->model, rows) +
                   CHECKPOINTS * stage->state.recurrent);
}

// Sizes all but the room, and returns the most that the room may have.
static size_t size_beside_room(const moe_planner *self, moe_tier tier) {
    moe_memory_plan *plan = self->plan;
    moe_stage_plan *stage = &plan->stage[tier], *host = &plan->stage[MOE_TIER_HOST];
    const moe_stage_plan *device = &plan->stage[MOE_TIER_DEVICE];
    size_t most = SIZE_MAX;
    if (plan->shares_memory && tier == MOE_TIER_DEVICE) {
        size_t needed = moe_size_need(self, MOE_TIER_HOST, plan->chunk, plan->context);
        most = state_room(stage, plan->context) +
               (host->budget - moe_min(host->budget, needed)) / MOE_SHARED_STATE_SHARE;
    }
    size_stage(self, tier, plan->chunk, plan->context);
    if (plan->shares_memory && tier == MOE_TIER_HOST)
        host->overhead += fixed_bytes(device) + device->room;
    return moe_min(most,
                   stage->budget - moe_kernel_share(tier, stage->budget) - fixed_bytes(stage));
}

// No more than could be used: a device's memory, and host memory pinned for it, is taken at once.
void moe_size_room(const moe_planner *self, moe_tier tier) {
    moe_stage_plan *stage = &self->plan->stage[tier];
    size_t spare = size_beside_room(self, tier);
    size_t rollback_log = moe_rollback_log_bytes(self->model, stage->layers, self->settings);
    size_t state = aligned(state_room(stage, self->plan->context) +
                           moe_round_up(rollback_log, moe_sequence_state_unit(stage->state)));
    if (tier == MOE_TIER_HOST)
        spare -= add_cpu_offload(self, spare);
    size_t useful = aligned(moe_slots_count(&stage->slots).bytes) + state * stage->limits.spans +
                    layer_major_bytes(self, stage);
    stage->room = moe_min(moe_round_down(spare, MOE_DIRECT_ALIGNMENT), useful);
    stage->slots.room = stage->room;
    stage->least_room = moe_min(
        stage->room, aligned(stage->least_slot_bytes) +
                         state_room(stage, moe_min(self->least_context, self->plan->context)));
    if (moe_stage_runs(&self->plan->stage[MOE_TIER_DEVICE]))
        use_leftover(self, tier, spare - stage->room);
}
