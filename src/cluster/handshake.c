#include "cluster/handshake.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "cluster/balance.h"
#include "cluster/ring.h"
#include "cluster/split.h"
#include "models/fingerprint.h"
#include "models/range.h"
#include "runtime/plan/roofline.h"

enum {
    WORTH_MEASURING = 64 << 20, // a smaller model has run before the machines are measured
    PROBE_BYTES = 128 << 20,
    EXPERT_BYTES = 4 << 20,
    // Scratch and state take about one part in so many of a budget.
    WORKING_SHARE = 16,
};

static const double PROBE_SECONDS = 0.25;
static const double PLAIN_SPEED = 1e10, PLAIN_DISK_RATE = 1e9; // where nothing is measured

typedef struct {
    uint64_t config, weights;
    uint64_t precision, int8_kv;
    double yarn;
    moe_layer_range fixed;
    uint64_t means; // a hash of the host and of what it was told to use
} offer;

typedef struct {
    const moe_rank_info *rank_info;
    moe_ring *ring;
    size_t rank, ranks, layers;
    // For each rank.
    offer *offers;
    moe_capacity *capacities;
    moe_layer_range *ranges;
} meeting;

static bool find_fixed(const meeting *self, moe_layer_range *fixed, moe_error *error) {
    const moe_bound_model *model = self->rank_info->model;
    const char *split = self->rank_info->settings->split;
    *fixed = moe_model_is_part(model) ? model->layers : self->rank_info->begun;
    if (!split)
        return true;
    size_t ranks;
    moe_layer_range *ranges = moe_split_parse(split, self->layers, &ranks, error);
    if (ranges && ranks != self->ranks)
        moe_fail(error, MOE_ERROR_ARGUMENT,
                 "moe_options.split = %s is for %zu ranks, but the job has %zu", split, ranks,
                 self->ranks);
    else if (ranges)
        *fixed = ranges[self->rank];
    free(ranges);
    return !moe_failed(error);
}

static bool make_offer(const meeting *self, offer *mine, moe_error *error) {
    const moe_settings *settings = self->rank_info->settings;
    const moe_bound_model *model = self->rank_info->model;

    const char *host = moe_ring_host(self->ring, self->rank);
    size_t means[] = {settings->memory, settings->vram, settings->threads, settings->placement};
    *mine = (offer){
        .config = moe_config_fingerprint(model),
        .precision = settings->precision,
        .int8_kv = settings->int8_kv,
        .yarn = model->overrides.yarn,
        .means = XXH3_64bits_withSeed(means, sizeof means, XXH3_64bits(host, strlen(host))),
    };
    return find_fixed(self, &mine->fixed, error) &&
           moe_weights_fingerprint(model, self->rank_info->bits, &mine->weights, error);
}

static bool check_offers(const meeting *self, moe_error *error) {
    const offer *ours = self->offers;
    for (size_t rank = 0; rank < self->ranks; rank++) {
        const offer *theirs = &self->offers[rank];
        const char *host = moe_ring_host(self->ring, rank);
        if (theirs->config != ours->config || theirs->weights != ours->weights)
            return moe_fail(error, MOE_ERROR_INPUT,
                            "rank %zu (%s) has another model than rank 0's %s: the %s; give every "
                            "rank the same model",
                            rank, host, self->rank_info->model->checkpoint->name,
                            theirs->config != ours->config ? "configs differ"
                                                           : "weights or their widths differ");
        if (theirs->precision != ours->precision)
            return moe_fail(error, MOE_ERROR_ARGUMENT,
                            "rank %zu (%s) has another precision than rank 0; give every rank the "
                            "same moe_options.precision",
                            rank, host);
        if (theirs->int8_kv != ours->int8_kv)
            return moe_fail(error, MOE_ERROR_ARGUMENT,
                            "rank %zu (%s) has a KV cache of another width than rank 0; give every "
                            "rank the same moe_options.kv_bits",
                            rank, host);
        if (theirs->yarn != ours->yarn)
            return moe_fail(error, MOE_ERROR_ARGUMENT,
                            "rank %zu (%s) has another YaRN factor than rank 0; give every rank "
                            "the same moe_options.yarn",
                            rank, host);
        self->ranges[rank] = theirs->fixed;
    }
    return moe_split_check(self->ranges, self->ranks, self->layers, error);
}

static bool any_free(const meeting *self) {
    bool found = false;
    for (size_t rank = 0; rank < self->ranks; rank++)
        found |= !self->offers[rank].fixed.end;
    return found;
}

static double room_in(const moe_budget *budget) {
    size_t working = budget->bytes / WORKING_SHARE;
    return fmax((double)budget->bytes - (double)budget->held - (double)working, 0);
}

static bool measure_rates(const moe_rank_info *rank_info, const moe_machine *machine, size_t budget,
                          moe_capacity *mine, moe_error *error) {
    moe_trial trial = {.method = rank_info->settings->io,
                       .mirrors = rank_info->settings->mirrors,
                       .mirror_count = rank_info->settings->mirror_count,
                       .read_bytes = EXPERT_BYTES,
                       .seconds = PROBE_SECONDS};
    if (!moe_trial_open(&trial, moe_min(PROBE_BYTES, budget / 4), error))
        return false;
    moe_rates rates;
    moe_measure_processor(machine, &trial, &rates);
    bool ok = moe_measure_disk(rank_info->model->checkpoint, &trial, &mine->disk_rate, error);
    moe_trial_close(&trial);
    // A byte holds about two weights.
    mine->speed = 1 / (1 / rates.memory + 2 / rates.multiply_adds);
    return ok;
}

static bool measure(const meeting *self, bool rates_too, moe_capacity *mine, moe_error *error) {
    const moe_settings *settings = self->rank_info->settings;
    moe_machine machine;
    if (moe_machine_open(&machine, settings, error)) {
        moe_budget budgets[MOE_TIERS];
        moe_find_budgets(&machine, settings, budgets);
        *mine = (moe_capacity){self->offers[self->rank].fixed, room_in(&budgets[MOE_TIER_HOST]),
                               room_in(&budgets[MOE_TIER_DEVICE]), PLAIN_SPEED, PLAIN_DISK_RATE};
        if (rates_too)
            measure_rates(self->rank_info, &machine, budgets[MOE_TIER_HOST].bytes, mine, error);
    }
    moe_machine_close(&machine);
    return !moe_failed(error);
}

// So brief a measurement is rough. A rate counts as the best one, halved as often as leaves it no
// lower than measured, so that machines which are alike come out equal.
static double evened(double rate, double best) {
    return best * exp2(ceil(log2(rate / best)));
}

static void take_best(moe_capacity *best, const moe_capacity *other) {
    best->speed = fmax(best->speed, other->speed);
    best->disk_rate = fmax(best->disk_rate, other->disk_rate);
}

// Ranks with the same means on one host differ only in how they hindered each other.
static void even_out(const meeting *self) {
    moe_capacity *all = self->capacities, best = {0};
    for (size_t rank = 0; rank < self->ranks; rank++) {
        take_best(&best, &all[rank]);
        for (size_t other = 0; other < self->ranks; other++)
            if (self->offers[other].means == self->offers[rank].means)
                take_best(&all[rank], &all[other]);
    }
    for (size_t rank = 0; rank < self->ranks; rank++) {
        all[rank].speed = evened(all[rank].speed, best.speed);
        all[rank].disk_rate = evened(all[rank].disk_rate, best.disk_rate);
    }
}

static bool announce(const meeting *self, void *bytes, size_t size, moe_error *error) {
    return moe_ring_broadcast(self->ring, 0, bytes, size, error);
}

// Other cuts would void the prompt cache on disk, so with one a measured split is kept.
static bool choose_ranges(const meeting *self, moe_error *error) {
    const moe_rank_info *rank_info = self->rank_info;
    uint64_t key = XXH3_64bits(self->offers, self->ranks * sizeof *self->offers);
    bool large = moe_weight_bytes(rank_info->model, rank_info->bits) >= WORTH_MEASURING;
    bool kept = !self->rank && large && rank_info->settings->prompt_cache == MOE_CACHE_ON_DISK;
    bool recalled = kept && moe_split_remembered(key, self->layers, self->ranks, self->ranges);
    if (!announce(self, &recalled, sizeof recalled, error) || recalled)
        return !moe_failed(error);
    moe_capacity mine;
    if (!announce(self, &large, sizeof large, error) || !measure(self, large, &mine, error) ||
        !moe_ring_gather(self->ring, &mine, sizeof mine, self->capacities, error) || self->rank)
        return !moe_failed(error);
    even_out(self);
    if (!moe_balance(rank_info->model, rank_info->bits, self->capacities, self->ranks, self->ranges,
                     error))
        return false;
    if (kept)
        moe_split_remember(key, self->ranges, self->ranks);
    return true;
}

static bool meet(const meeting *self, moe_error *error) {
    offer mine;
    return make_offer(self, &mine, error) &&
           moe_ring_gather(self->ring, &mine, sizeof mine, self->offers, error) &&
           (self->rank || check_offers(self, error)) &&
           (!any_free(self) || choose_ranges(self, error)) &&
           announce(self, self->ranges, self->ranks * sizeof *self->ranges, error);
}

bool moe_handshake(const moe_rank_info *rank_info, moe_layer_range *mine, moe_error *error) {
    moe_ring *ring = rank_info->settings->ring;
    size_t ranks = moe_ring_size(ring);
    meeting self = {rank_info,
                    ring,
                    moe_ring_rank(ring),
                    ranks,
                    rank_info->model->architecture.layers,
                    calloc(ranks, sizeof *self.offers),
                    calloc(ranks, sizeof *self.capacities),
                    calloc(ranks, sizeof *self.ranges)};
    bool ok =
        self.offers && self.capacities && self.ranges ? meet(&self, error) : moe_fail_memory(error);
    if (ok)
        *mine = self.ranges[self.rank];
    free(self.offers);
    free(self.capacities);
    free(self.ranges);
    return ok;
}
