#include "nn/dispatch.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/arena.h"
#include "experts/expert_cache.h"
#include "nn/cpu_offload.h"

typedef struct {
    uint32_t expert;
    float weight;
} guess;

struct moe_dispatch {
    moe_store *store;
    moe_stand_in *stand_in; // or NULL
    bool look_ahead;
    moe_pick *picks;         // [2, rows, picks]: this layer's, then the guesses
    uint32_t *grouped;       // indexes into `picks`, by expert
    uint32_t *counts, *ends; // [experts]: each one's share of `grouped`
    guess *guesses;          // [experts]
    uint32_t *ranked;        // [experts]
    moe_arena arena;
};

size_t moe_dispatch_bytes(const moe_limits *limits) {
    return limits->rows * limits->picks * (2 * sizeof(moe_pick) + sizeof(uint32_t)) +
           limits->experts * (3 * sizeof(uint32_t) + sizeof(guess));
}

moe_dispatch *moe_dispatch_create(moe_store *store, moe_backend *mirror, const moe_limits *limits,
                                  bool look_ahead, moe_fault *fault) {
    moe_dispatch *self = calloc(1, sizeof *self);
    size_t picks = limits->rows * limits->picks, experts = limits->experts;
    if (!self || !(self->picks = moe_arena_alloc(&self->arena, 2 * picks, sizeof(moe_pick))) ||
        !(self->grouped = moe_arena_alloc(&self->arena, picks, sizeof(uint32_t))) ||
        !(self->counts = moe_arena_alloc(&self->arena, experts, sizeof(uint32_t))) ||
        !(self->ends = moe_arena_alloc(&self->arena, experts, sizeof(uint32_t))) ||
        !(self->guesses = moe_arena_alloc(&self->arena, experts, sizeof(guess))) ||
        !(self->ranked = moe_arena_alloc(&self->arena, experts, sizeof(uint32_t)))) {
        moe_dispatch_destroy(self);
        moe_fail_memory(fault);
        return NULL;
    }
    self->store = store;
    self->look_ahead = look_ahead;
    if (mirror && !(self->stand_in = moe_stand_in_create(mirror, limits, fault))) {
        moe_dispatch_destroy(self);
        return NULL;
    }
    return self;
}

void moe_dispatch_destroy(moe_dispatch *dispatch) {
    if (!dispatch)
        return;
    moe_stand_in_destroy(dispatch->stand_in);
    moe_arena_free(&dispatch->arena);
    free(dispatch);
}

bool moe_dispatch_wants_guesses(const moe_step *step, size_t layer) {
    return step->backend && step->dispatch->look_ahead &&
           !moe_store_holds_layer(step->dispatch->store, layer);
}

static float limit_of(const moe_step *step) {
    float limit = step->architecture->mixture.limit;
    return limit > 0 ? limit : INFINITY;
}

bool moe_dispatch_place(moe_step *step, moe_placed *placed) {
    return step->backend && step->backend->link &&
           moe_store_placed(step->dispatch->store, step->layer, step->rows,
                            step->architecture->mixture.routing.picks, placed);
}

void moe_dispatch_run_placed(moe_step *step, moe_view parts, moe_view in,
                             const moe_placed *placed) {
    step->backend->link->placed_experts(step->backend, parts, in, placed, limit_of(step));
}

// False if a pick is out of range, which means that the back end has failed.
static bool picks_are_sound(const moe_pick *picks, size_t count, size_t experts) {
    for (size_t i = 0; i < count; i++)
        if (picks[i].expert >= experts)
            return false;
    return true;
}

static void group_by_expert(moe_dispatch *self, size_t picks, size_t experts) {
    memset(self->counts, 0, experts * sizeof *self->counts);
    for (size_t i = 0; i < picks; i++)
        self->counts[self->picks[i].expert]++;
    for (uint32_t e = 0, start = 0; e < experts; start += self->counts[e++])
        self->ends[e] = start;
    for (uint32_t i = 0; i < picks; i++)
        self->grouped[self->ends[self->picks[i].expert]++] = i;
}

static int by_falling_weight(const void *left, const void *right) {
    const guess *a = left, *b = right;
    return (a->weight < b->weight) - (a->weight > b->weight);
}

// A guess with a high weight is far likelier to come true than one that was barely picked.
static size_t rank_guesses(moe_dispatch *self, const moe_pick *picks, size_t count,
                           size_t experts) {
    for (uint32_t e = 0; e < experts; e++)
        self->guesses[e] = (guess){e, 0};
    for (size_t i = 0; i < count; i++)
        self->guesses[picks[i].expert].weight += picks[i].weight;
    size_t guessed = 0;
    for (size_t e = 0; e < experts; e++)
        if (self->guesses[e].weight > 0)
            self->guesses[guessed++] = self->guesses[e];
    qsort(self->guesses, guessed, sizeof(guess), by_falling_weight);
    for (size_t i = 0; i < guessed; i++)
        self->ranked[i] = self->guesses[i].expert;
    return guessed;
}

void moe_dispatch_request(moe_step *step, moe_view in, const moe_pick *picks,
                          const size_t *guessed_layer) {
    if (!step->backend)
        return;
    moe_dispatch *self = step->dispatch;
    const moe_mixture_config *config = &step->architecture->mixture;
    size_t count = step->rows * config->routing.picks, total = guessed_layer ? 2 * count : count;
    moe_transfer routing = {self->picks, picks, total * sizeof *picks};
    if (moe_store_divides(self->store, step->layer, step->rows))
        moe_stand_in_fetch(self->stand_in, step, in, routing);
    else
        MOE_OP(step, read, routing.to, routing.from, routing.bytes);
    if (!picks_are_sound(self->picks, total, config->experts)) {
        MOE_OP(step, join, step->fault);
        moe_fail(step->fault, MOE_FAULT_DEVICE, "%s gave no valid routing in layer %zu",
                 step->backend->name, step->layer);
        return;
    }
    group_by_expert(self, count, config->experts);
    moe_store_request(self->store, step->layer, self->counts, step->rows);
    if (guessed_layer)
        moe_store_guess(self->store, *guessed_layer, self->ranked,
                        rank_guesses(self, self->picks + count, count, config->experts));
}

void moe_dispatch_guess(moe_step *step, const moe_pick *picks, size_t layer) {
    moe_dispatch *self = step->dispatch;
    const moe_mixture_config *config = &step->architecture->mixture;
    size_t count = step->rows * config->routing.picks;
    MOE_OP(step, read, self->picks, picks, count * sizeof *picks);
    if (picks_are_sound(self->picks, count, config->experts))
        moe_store_guess(self->store, layer, self->ranked,
                        rank_guesses(self, self->picks, count, config->experts));
}

void moe_dispatch_run(moe_step *step, moe_view parts, moe_view in) {
    if (!step->backend || moe_failed(step->fault))
        return;
    const moe_dispatch *self = step->dispatch;
    moe_lease leases[MOE_MAX_LEASES];
    moe_expert_job jobs[MOE_MAX_LEASES];
    for (size_t ready; (ready = moe_store_take(self->store, leases, step->fault));) {
        for (size_t i = 0; i < ready; i++) {
            size_t expert = leases[i].expert, count = self->counts[expert];
            jobs[i] = (moe_expert_job){leases[i].weights,
                                       self->grouped + self->ends[expert] - count, count};
        }
        double start = moe_now();
        if (leases->for_cpu)
            moe_stand_in_run(self->stand_in, step, parts, jobs, ready, limit_of(step));
        else
            MOE_OP(step, experts, parts, in, jobs, ready, limit_of(step));
        step->expert_seconds += moe_now() - start;
    }
}
