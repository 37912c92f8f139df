#include "runtime/plan/forecast.h"

#include <stdlib.h>

#include "kv/sequence_state.h"
#include "runtime/plan/mock_stage.h"
#include "runtime/plan/stage_timing.h"
#include "runtime/step/tiles.h"

enum {
    SHORT_CONTEXT = 512,
    AGENT_CONTEXT = 16000,
    QUICK_BLOCK = 192 << 20,
    THOROUGH_BLOCK = 1 << 30,
    NEGLIGIBLE_BYTES = 32 << 20, // of experts that are read only once
};
static const double QUICK_SECONDS = 0.4, THOROUGH_SECONDS = 2;

// The share of its best rate at which the disk delivers experts, and the share of the shorter of
// reading and computing that the longer fails to hide; see docs/performance.md.
static const double STREAMING_SHARE = 0.95, NOT_OVERLAPPED = 0.15;

typedef struct {
    const moe_bound_model *model;
    const moe_memory_plan *plan;
    const moe_settings *settings;
    moe_demand demand;
    moe_rates rates;
    moe_stage_timing timing[MOE_TIERS];
} forecaster;

// One tier's cache beside the state of a sequence.
typedef struct {
    size_t unused; // bytes
    moe_slot_count slots;
    double bytes; // of all the experts that it serves
} cache;

static cache cache_at(const forecaster *self, moe_tier tier, size_t tokens) {
    const moe_stage_plan *stage = &self->plan->stage[tier];
    moe_slot_plan slots = stage->slots;
    size_t state = moe_stage_runs(stage) ? moe_sequence_state_bytes(stage->state, tokens) : 0;
    slots.room = stage->room - moe_min(state, stage->room);
    cache found = {slots.room, .slots = moe_slots_count(&slots)};
    for (size_t layer = 0; layer < slots.layers; layer++)
        found.bytes +=
            (double)(stage->slot_bytes[layer] * self->model->expert_locations[layer].count);
    return found;
}

static double share_held(cache tier) {
    return tier.slots.complete || !tier.bytes ? 1 : (double)tier.slots.bytes / tier.bytes;
}

// RAM keeps no copy of what the device will keep.
static double share_in_memory(const forecaster *self, size_t tokens) {
    cache host = cache_at(self, MOE_TIER_HOST, tokens);
    cache device = cache_at(self, MOE_TIER_DEVICE, tokens);
    double on_device = host.bytes > 0 ? (double)device.slots.bytes / host.bytes : 0;
    bool all_on_device = device.bytes > 0 && device.slots.complete &&
                         !moe_stage_runs(&self->plan->stage[MOE_TIER_HOST]);
    return all_on_device ? 1 : fmin(share_held(host) + on_device, 1);
}

static double disk_seconds(const forecaster *self, double bytes) {
    return self->rates.disk > 0 ? bytes / self->rates.disk / STREAMING_SHARE : 0;
}

static double overlap(double a, double b) {
    return fmax(a, b) + NOT_OVERLAPPED * fmin(a, b);
}

// The layers that a token passes through, with each turn of a loop.
static double depth_of(const forecaster *self) {
    moe_layer_loop loop = self->model->architecture.loop;
    return (double)(moe_loop_depth(loop, self->model->layers.end, 0) -
                    moe_loop_depth(loop, self->model->layers.first, 0));
}

static double head_seconds(const forecaster *self) {
    return self->timing[MOE_TIER_HOST].head + self->timing[MOE_TIER_DEVICE].head;
}

static double share_picked(const forecaster *self, double rows) {
    const moe_demand *demand = &self->demand;
    return demand->experts ? moe_share_selected(demand->routed_bytes / demand->expert_bytes, rows)
                           : 0;
}

// A short step waits for the experts that the device lacks, which the bus and the CPU share.
static double device_miss_seconds(const forecaster *self, size_t tokens) {
    cache device = cache_at(self, MOE_TIER_DEVICE, tokens);
    double bytes = device.bytes * share_picked(self, 1) * (1 - share_held(device));
    double cpu_rate = self->plan->has_cpu_offload ? self->rates.memory / 2 : 0;
    return bytes > 0 ? bytes / (1 / self->timing[MOE_TIER_DEVICE].upload + cpu_rate) : 0;
}

// Nothing is read during the LM head, nor on the way to the first router.
static double token_seconds(const forecaster *self, size_t tokens) {
    double dense = 0, experts = device_miss_seconds(self, tokens);
    for (moe_tier tier = 0; tier < MOE_TIERS; tier++) {
        moe_step_seconds step = moe_stage_seconds(&self->timing[tier], 1, (double)tokens);
        dense += step.dense;
        experts += step.experts;
    }
    double first = dense / depth_of(self);
    double bytes = self->demand.routed_bytes * (1 - share_in_memory(self, tokens)) +
                   self->demand.streamed_bytes;
    return head_seconds(self) + first + overlap(disk_seconds(self, bytes), dense - first + experts);
}

// How a prompt goes through the model: `passes` of it, in each of which every expert that is wanted
// is fetched once, as long as a layer's fit the cache.
typedef struct {
    double passes, tiles;
    double layer_held[MOE_TIERS];
    bool by_layer;
} schedule;

static schedule schedule_of(const forecaster *self, size_t tokens) {
    const moe_memory_plan *plan = self->plan;
    size_t span = MOE_MAX_SPAN, row_bytes = moe_pass_kept_bytes(self->model, 64) / 64;
    schedule found = {.tiles = (double)moe_ceil_div(tokens, plan->chunk), .layer_held = {1, 1}};
    for (moe_tier tier = 0; tier < MOE_TIERS; tier++) {
        if (!moe_stage_runs(&plan->stage[tier]))
            continue;
        cache held = cache_at(self, tier, tokens);
        moe_span_room room = moe_span_room_of(self->model, &plan->stage[tier], held.unused,
                                              self->settings->ring || self->settings->split);
        span = moe_min(span, moe_max(room.allowed / row_bytes, plan->chunk));
        size_t left = held.unused - moe_min(moe_min(span, tokens) * row_bytes, held.unused);
        if (room.layer)
            found.layer_held[tier] =
                fmin((double)moe_min(left, held.slots.bytes) / (double)room.layer, 1);
        found.by_layer |= room.streams && plan->chunk > 1;
    }
    found.passes = found.by_layer ? (double)moe_ceil_div(tokens, span) : found.tiles;
    return found;
}

// How many times over a prompt fetches the experts into a cache that will hold a share of them.
static double times_fetched(const forecaster *self, const schedule *how, moe_tier tier,
                            size_t tokens, double held) {
    double once = share_picked(self, (double)tokens / how->passes);
    double again = share_picked(self, (double)tokens / how->tiles) * (1 - how->layer_held[tier]);
    double first = self->settings->preload ? 1 - held : 1;
    double turns = depth_of(self) / (double)(self->model->layers.end - self->model->layers.first);
    return once * (first + (turns * how->passes - 1) * (1 - held)) +
           turns * again * (how->tiles - how->passes);
}

// The last layer's experts run only for the last row. The caches start empty, so their pages are
// fresh too.
static double prompt_seconds(const forecaster *self, size_t tokens) {
    schedule how = schedule_of(self, tokens);
    double rows = (double)tokens / how.tiles, computing = 0;
    double needed = moe_model_has_end(self->model) ? 1 - 1 / depth_of(self) : 1;
    for (moe_tier tier = 0; tier < MOE_TIERS; tier++)
        for (size_t tile = 0; tile < (size_t)how.tiles; tile++) {
            moe_step_seconds step =
                moe_stage_seconds(&self->timing[tier], rows, (double)tile * rows);
            computing += step.dense + needed * step.experts;
        }
    cache host = cache_at(self, MOE_TIER_HOST, tokens);
    cache device = cache_at(self, MOE_TIER_DEVICE, tokens);
    double uploads = times_fetched(self, &how, MOE_TIER_DEVICE, tokens, share_held(device));
    computing =
        overlap(computing, needed * uploads * device.bytes * self->timing[MOE_TIER_DEVICE].upload);
    moe_tier slowest = how.layer_held[MOE_TIER_HOST] < 1 ? MOE_TIER_HOST : MOE_TIER_DEVICE;
    double read = needed * self->demand.expert_bytes *
                  times_fetched(self, &how, slowest, tokens, share_in_memory(self, tokens));
    double fresh = self->settings->preload || device.bytes > 0
                       ? 0
                       : fmin(read, (double)host.slots.bytes) / self->rates.fresh_pages;
    double reading = disk_seconds(self, read + how.passes * self->demand.streamed_bytes);
    return head_seconds(self) + overlap(reading, computing + fresh);
}

static moe_forecast forecast_at(const forecaster *self, size_t tokens) {
    return (moe_forecast){.tokens = tokens,
                          .cached_experts = cache_at(self, MOE_TIER_HOST, tokens).slots.slots,
                          .vram_experts = cache_at(self, MOE_TIER_DEVICE, tokens).slots.slots,
                          .hit_rate = share_in_memory(self, tokens),
                          .decode_tok_s = 1 / token_seconds(self, tokens),
                          .first_token_s = prompt_seconds(self, tokens)};
}

static bool measure_rates(forecaster *self, const moe_machine *machine, bool thorough,
                          size_t tokens, moe_error *error) {
    const moe_settings *settings = self->settings;
    const moe_demand *demand = &self->demand;
    const moe_stage_plan *host = &self->plan->stage[MOE_TIER_HOST];
    bool reads = share_in_memory(self, tokens) < 1 || demand->streamed_bytes > 0 ||
                 (!settings->preload && demand->expert_bytes > NEGLIGIBLE_BYTES);
    moe_trial trial = {.method = settings->io,
                       .mirrors = settings->mirrors,
                       .mirror_count = settings->mirror_count,
                       .read_bytes = demand->experts
                                         ? (size_t)demand->expert_bytes / demand->experts
                                         : MOE_HUGE_PAGE,
                       .seconds = thorough ? THOROUGH_SECONDS : QUICK_SECONDS};
    size_t block = moe_min(thorough ? THOROUGH_BLOCK : QUICK_BLOCK, host->weights + host->room);
    if (!moe_trial_open(&trial, block, error))
        return false;
    moe_measure_processor(machine, &trial, &self->rates);
    if (thorough || reads)
        moe_measure_disk(self->model->checkpoint, &trial, &self->rates.disk, error);
    moe_trial_close(&trial);
    return !moe_failed(error);
}

static bool time_stages(forecaster *self, const moe_machine *machine, size_t tokens,
                        moe_error *error) {
    for (moe_tier tier = 0; tier < MOE_TIERS && !moe_failed(error); tier++)
        if (moe_stage_runs(&self->plan->stage[tier]))
            moe_time_stage(&self->timing[tier], self->model, &self->plan->stage[tier],
                           machine->backend[tier], tokens,
                           share_held(cache_at(self, tier, tokens)) < 1, error);
    return !moe_failed(error);
}

bool moe_forecast_speed(const moe_bound_model *model, const moe_memory_plan *plan,
                        const moe_machine *machine, const moe_settings *settings, bool thorough,
                        moe_forecasts *forecasts, moe_error *error) {
    *forecasts = (moe_forecasts){0};
    if (settings->no_forecast && !thorough)
        return true;
    forecaster *self = calloc(1, sizeof *self);
    if (!self)
        return moe_fail_memory(error);
    *self = (forecaster){model, plan, settings, .demand = moe_model_demand(model, plan)};
    size_t first = settings->prompt_tokens ? settings->prompt_tokens : SHORT_CONTEXT;
    size_t lengths[] = {first, AGENT_CONTEXT, plan->context};
    size_t longest = thorough ? moe_min(first, plan->context) : plan->context;
    if (measure_rates(self, machine, thorough, longest, error) &&
        time_stages(self, machine, longest, error)) {
        for (size_t i = 0, before = 0; i < MOE_COUNT(lengths); i++)
            if (moe_min(lengths[i], longest) > before)
                forecasts->contexts[forecasts->count++] =
                    forecast_at(self, before = moe_min(lengths[i], longest));
        forecasts->by_layer = schedule_of(self, forecasts->contexts->tokens).by_layer;
    }
    forecasts->rates = self->rates;
    free(self);
    return !moe_failed(error);
}
