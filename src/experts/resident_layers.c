#include "experts/resident_layers.h"

#include <stdlib.h>
#include <string.h>

#include "base/arena.h"

typedef struct {
    bool alike; // its experts have one encoding, and so one layout
    moe_expert first;
} resident_layer;

typedef struct {
    size_t layer, iteration, rows, top_k;
} visit;

struct moe_resident_layers {
    moe_device_tier *tier;
    size_t layers, experts, most_selected, most_visits;
    resident_layer *layer;
    int32_t *sent; // [layers, experts]: the slots that the device's table names

    int64_t *shifts, *device_shifts;       // [experts], [layers, experts]
    moe_selected_expert *log, *device_log; // [most_visits, most_selected], filled from the start
    size_t device_bytes, logged;
    visit *visits; // [most_visits]
    size_t visit_count;
    uint32_t *counts; // [experts]
    moe_arena arena;
};

static bool same_form(const moe_matrix *a, const moe_matrix *b) {
    return a->encoding == b->encoding && a->scale_type == b->scale_type && a->bits == b->bits &&
           a->group == b->group && a->tile_rows == b->tile_rows && a->tile_phase == b->tile_phase &&
           a->has_factor == b->has_factor && a->has_divisor == b->has_divisor;
}

static bool all_alike(const moe_expert_locations *locations) {
    for (size_t e = 1; e < locations->count; e++)
        for (size_t m = 0; m < MOE_EXPERT_MATRICES; m++)
            if (!same_form(&locations->experts[e].matrix[m].matrix,
                           &locations->experts->matrix[m].matrix))
                return false;
    return locations->count > 0;
}

moe_resident_layers *moe_resident_layers_create(moe_device_tier *tier) {
    moe_backend *backend = tier->backend;
    moe_resident_layers *self =
        backend && backend->io->resident_experts ? calloc(1, sizeof *self) : NULL;
    if (!self)
        return NULL;
    size_t layers = tier->slots.usage->layers, experts = tier->slots.usage->experts;
    // The device takes an expert's picks a few at a time, which pays until most are picked twice.
    size_t most_selected = moe_min(2 * experts, MOE_MAX_RESIDENT_SELECTED), keys = layers * experts;
    size_t visits = moe_loop_depth(tier->slots.usage->loop, layers, 0);
    *self = (moe_resident_layers){
        tier,          layers, experts,
        most_selected, visits, .device_bytes = (keys + visits * most_selected) * sizeof(int64_t)};
    _Static_assert(sizeof(moe_selected_expert) == sizeof(int64_t), "the two tables share a block");
    if (!(self->layer = moe_arena_alloc(&self->arena, layers, sizeof *self->layer)) ||
        !(self->sent = moe_arena_alloc(&self->arena, keys, sizeof *self->sent)) ||
        !(self->shifts = moe_arena_alloc(&self->arena, experts, sizeof *self->shifts)) ||
        !(self->log = moe_arena_alloc(&self->arena, visits * most_selected, sizeof *self->log)) ||
        !(self->visits = moe_arena_alloc(&self->arena, visits, sizeof *self->visits)) ||
        !(self->counts = moe_arena_alloc(&self->arena, experts, sizeof *self->counts)) ||
        !(self->device_shifts = backend->ops->allocate(backend, self->device_bytes))) {
        moe_resident_layers_destroy(self);
        return NULL;
    }
    self->device_log = (moe_selected_expert *)(self->device_shifts + keys);
    moe_resident_layers_forget(self);
    for (size_t layer = 0; layer < layers; layer++)
        self->layer[layer].alike = all_alike(&tier->expert_locations[layer]);
    return self;
}

void moe_resident_layers_destroy(moe_resident_layers *self) {
    if (!self)
        return;
    moe_backend *backend = self->tier->backend;
    if (self->device_shifts)
        backend->ops->release(backend, self->device_shifts, self->device_bytes);
    moe_arena_free(&self->arena);
    free(self);
}

void moe_resident_layers_forget(moe_resident_layers *self) {
    for (size_t key = 0; self && key < self->layers * self->experts; key++)
        self->sent[key] = MOE_NO_KEY;
}

static void send_table(moe_resident_layers *self, size_t layer) {
    const moe_device_tier *tier = self->tier;
    const moe_expert_locations *locations = &tier->expert_locations[layer];
    size_t first_key = layer * self->experts;
    const char *first = moe_slots_find(&tier->slots, first_key)->memory;
    for (size_t e = 0; e < locations->count; e++) {
        self->sent[first_key + e] = tier->slots.by_key[first_key + e];
        self->shifts[e] = moe_slots_find(&tier->slots, first_key + e)->memory - first;
    }
    moe_expert_layout layout = moe_device_layout(locations->experts);
    self->layer[layer].first = moe_expert_at(locations->experts, &layout, first);
    tier->backend->ops->write(tier->backend, self->device_shifts + first_key, self->shifts,
                              locations->count * sizeof *self->shifts);
}

bool moe_resident_layers_find(moe_resident_layers *self, size_t layer, size_t rows, size_t top_k,
                              moe_resident_experts *resident) {
    if (!self || !self->layer[layer].alike || rows * top_k > self->most_selected ||
        self->visit_count == self->most_visits)
        return false;
    const moe_device_tier *tier = self->tier;
    size_t count = tier->expert_locations[layer].count, first_key = layer * self->experts;
    if (tier->slots.held[layer] != count)
        return false;
    if (memcmp(self->sent + first_key, tier->slots.by_key + first_key, count * sizeof(int32_t)) !=
        0)
        send_table(self, layer);
    tier->backend->io->await(tier->backend, tier->latest);
    *resident = (moe_resident_experts){self->device_log + self->logged, &self->layer[layer].first,
                                       self->device_shifts + first_key};
    self->visits[self->visit_count++] = (visit){layer, tier->slots.usage->iteration, rows, top_k};
    self->logged += rows * top_k;
    return true;
}

size_t moe_resident_layers_settle(moe_resident_layers *self, moe_usage *usage) {
    if (!self || !self->visit_count)
        return 0;
    moe_backend *backend = self->tier->backend;
    backend->ops->read(backend, self->log, self->device_log, self->logged * sizeof *self->log);
    const moe_selected_expert *pick = self->log;
    size_t picked = 0;
    for (const visit *next = self->visits; next < self->visits + self->visit_count; next++) {
        memset(self->counts, 0, self->experts * sizeof *self->counts);
        for (size_t i = 0; i < next->rows * next->top_k; i++, pick++)
            if (pick->expert < self->experts) // after a failure, the log may hold anything
                picked += !self->counts[pick->expert]++;
        usage->iteration = next->iteration;
        moe_usage_record(usage, next->layer, self->counts, next->rows);
    }
    self->visit_count = self->logged = 0;
    return picked;
}
