#include "nn/dispatch.h"

#include <stdlib.h>
#include <string.h>

#include "base/arena.h"
#include "experts/expert_cache.h"
#include "nn/cpu_offload.h"

typedef struct {
    uint32_t expert;
    float weight;
} candidate;

struct moe_dispatch {
    moe_expert_cache *expert_cache;
    moe_cpu_offload *cpu_offload; // or NULL
    bool prefetch;
    moe_selected_expert *selected; // [2, rows, top_k]: this layer's, then those to prefetch
    uint32_t *grouped;             // indexes into `selected`, by expert
    uint32_t *counts, *ends;       // [experts]: each one's share of `grouped`
    candidate *prefetches;         // [experts]
    uint32_t *ranked;              // [experts]
    moe_arena arena;
};

size_t moe_dispatch_bytes(const moe_limits *limits) {
    return limits->rows * limits->top_k * (2 * sizeof(moe_selected_expert) + sizeof(uint32_t)) +
           limits->experts * (3 * sizeof(uint32_t) + sizeof(candidate));
}

moe_dispatch *moe_dispatch_create(moe_expert_cache *expert_cache, moe_backend *offload_backend,
                                  const moe_limits *limits, bool prefetch, moe_error *error) {
    moe_dispatch *self = calloc(1, sizeof *self);
    size_t places = limits->rows * limits->top_k, experts = limits->experts;
    if (!self ||
        !(self->selected =
              moe_arena_alloc(&self->arena, 2 * places, sizeof(moe_selected_expert))) ||
        !(self->grouped = moe_arena_alloc(&self->arena, places, sizeof(uint32_t))) ||
        !(self->counts = moe_arena_alloc(&self->arena, experts, sizeof(uint32_t))) ||
        !(self->ends = moe_arena_alloc(&self->arena, experts, sizeof(uint32_t))) ||
        !(self->prefetches = moe_arena_alloc(&self->arena, experts, sizeof(candidate))) ||
        !(self->ranked = moe_arena_alloc(&self->arena, experts, sizeof(uint32_t)))) {
        moe_dispatch_destroy(self);
        moe_fail_memory(error);
        return NULL;
    }
    self->expert_cache = expert_cache;
    self->prefetch = prefetch;
    if (offload_backend &&
        !(self->cpu_offload = moe_cpu_offload_create(offload_backend, limits, error))) {
        moe_dispatch_destroy(self);
        return NULL;
    }
    return self;
}

void moe_dispatch_destroy(moe_dispatch *dispatch) {
    if (!dispatch)
        return;
    moe_cpu_offload_destroy(dispatch->cpu_offload);
    moe_arena_free(&dispatch->arena);
    free(dispatch);
}

bool moe_dispatch_prefetches(const moe_step *step, size_t layer) {
    const moe_dispatch *self = step->dispatch;
    return step->backend && self->prefetch &&
           !(self->expert_cache && moe_expert_cache_holds_layer(self->expert_cache, layer));
}

bool moe_dispatch_is_resident(moe_step *step, const moe_sparse_mlp_config *config,
                              moe_resident_experts *resident) {
    if (!step->backend || !step->backend->io || !step->dispatch->expert_cache)
        return false;
    moe_expert_cache_set_iteration(step->dispatch->expert_cache, step->iteration);
    return moe_expert_cache_resident(step->dispatch->expert_cache, step->layer, step->rows,
                                     config->routing.top_k, resident);
}

void moe_dispatch_run_resident(moe_step *step, const moe_sparse_mlp_config *config, moe_view parts,
                               moe_view in, const moe_resident_experts *resident) {
    step->backend->io->resident_experts(step->backend, parts, in, resident, config->activation);
}

// False if an expert is out of range, which means that the back end has failed.
static bool selection_is_sound(const moe_selected_expert *selected, size_t count, size_t experts) {
    for (size_t i = 0; i < count; i++)
        if (selected[i].expert >= experts)
            return false;
    return true;
}

static void group_by_expert(moe_dispatch *self, size_t places, size_t experts) {
    memset(self->counts, 0, experts * sizeof *self->counts);
    for (size_t i = 0; i < places; i++)
        self->counts[self->selected[i].expert]++;
    for (uint32_t e = 0, start = 0; e < experts; start += self->counts[e++])
        self->ends[e] = start;
    for (uint32_t i = 0; i < places; i++)
        self->grouped[self->ends[self->selected[i].expert]++] = i;
}

static int by_falling_weight(const void *left, const void *right) {
    const candidate *a = left, *b = right;
    return (a->weight < b->weight) - (a->weight > b->weight);
}

// A prediction with a high weight is far likelier to come true than one that was barely selected.
static size_t rank_prefetches(moe_dispatch *self, const moe_selected_expert *selected, size_t count,
                              size_t experts) {
    for (uint32_t e = 0; e < experts; e++)
        self->prefetches[e] = (candidate){e, 0};
    for (size_t i = 0; i < count; i++)
        self->prefetches[selected[i].expert].weight += selected[i].weight;
    size_t prefetched = 0;
    for (size_t e = 0; e < experts; e++)
        if (self->prefetches[e].weight > 0)
            self->prefetches[prefetched++] = self->prefetches[e];
    qsort(self->prefetches, prefetched, sizeof(candidate), by_falling_weight);
    for (size_t i = 0; i < prefetched; i++)
        self->ranked[i] = self->prefetches[i].expert;
    return prefetched;
}

void moe_dispatch_request(moe_step *step, const moe_sparse_mlp_config *config, moe_view in,
                          const moe_selected_expert *selected, const size_t *prefetched_layer) {
    if (!step->backend)
        return;
    moe_dispatch *self = step->dispatch;
    size_t count = step->rows * config->routing.top_k, total = prefetched_layer ? 2 * count : count;
    moe_transfer routing = {self->selected, selected, total * sizeof *selected};
    if (!self->expert_cache) {
        if (self->prefetch) // a stage that streams waits for the routing
            MOE_OP(step, read, routing.to, routing.from, routing.bytes);
        return;
    }
    if (moe_expert_cache_offloads(self->expert_cache, step->layer, step->rows))
        moe_cpu_offload_fetch(self->cpu_offload, step, in, routing);
    else
        MOE_OP(step, read, routing.to, routing.from, routing.bytes);
    if (!selection_is_sound(self->selected, total, config->experts)) {
        MOE_OP(step, join, step->error);
        moe_fail(step->error, MOE_ERROR_DEVICE, "%s gave no valid routing in layer %zu",
                 step->backend->name, step->layer);
        return;
    }
    group_by_expert(self, count, config->experts);
    moe_expert_cache_set_iteration(self->expert_cache, step->iteration);
    moe_expert_cache_request(self->expert_cache, step->layer, self->counts, step->rows);
    if (prefetched_layer)
        moe_expert_cache_prefetch(
            self->expert_cache, *prefetched_layer, self->ranked,
            rank_prefetches(self, self->selected + count, count, config->experts));
}

void moe_dispatch_prefetch(moe_step *step, const moe_sparse_mlp_config *config,
                           const moe_selected_expert *selected, size_t layer) {
    moe_dispatch *self = step->dispatch;
    size_t count = step->rows * config->routing.top_k;
    MOE_OP(step, read, self->selected, selected, count * sizeof *selected);
    if (self->expert_cache && selection_is_sound(self->selected, count, config->experts))
        moe_expert_cache_prefetch(self->expert_cache, layer, self->ranked,
                                  rank_prefetches(self, self->selected, count, config->experts));
}

void moe_dispatch_run(moe_step *step, const moe_sparse_mlp_config *config, moe_view parts,
                      moe_view in) {
    if (!step->backend)
        MOE_OP(step, experts, parts, in, NULL, 0, config->activation); // for a candidate to decline
    if (!step->backend || !step->dispatch->expert_cache || moe_failed(step->error))
        return;
    const moe_dispatch *self = step->dispatch;
    moe_lease leases[MOE_MAX_LEASES];
    moe_expert_job jobs[MOE_MAX_LEASES];
    for (size_t ready; (ready = moe_expert_cache_take(self->expert_cache, leases, step->error));) {
        for (size_t i = 0; i < ready; i++) {
            size_t expert = leases[i].expert, count = self->counts[expert];
            jobs[i] = (moe_expert_job){leases[i].weights,
                                       self->grouped + self->ends[expert] - count, count};
        }
        double start = moe_now();
        if (leases->for_cpu)
            moe_cpu_offload_run(self->cpu_offload, step, parts, jobs, ready, config->activation);
        else
            MOE_OP(step, experts, parts, in, jobs, ready, config->activation);
        step->expert_seconds += moe_now() - start;
    }
}
