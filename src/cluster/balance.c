#include "cluster/balance.h"

#include <math.h>
#include <stdlib.h>

#include "models/range.h"

// A GPU's rates are not measured: weights in its memory count as so much faster.
static const double GPU_SPEEDUP = 10;

typedef struct {
    double dense, experts;
    double routed;   // the experts' bytes that one token picks
    double repeated; // the dense bytes that it passes again in a loop
} load;

typedef struct {
    size_t layers;
    moe_layer_loop loop;
    load before[MOE_MAX_LAYERS + 1]; // the sum of all earlier layers
    double head;
} profile;

static double bytes_of(const moe_stored *stored, size_t bits) {
    const moe_matrix *matrix = &stored->matrix;
    double bytes = bits ? (double)(matrix->rows * matrix->cols) * ((double)bits + 0.5) / 8
                        : (double)moe_matrix_bytes(matrix);
    return (double)stored->stack * bytes;
}

static void add(load *sum, load part, double times) {
    sum->dense += part.dense * times;
    sum->experts += part.experts * times;
    sum->routed += part.routed * times;
    sum->repeated += part.repeated * times;
}

// The layer after the last is the head.
static load load_of(const moe_bound_model *model, size_t layer, size_t bits) {
    load found = {0};
    for (size_t i = 0; i < model->resident_count; i++)
        if (model->residents[i].layer == layer)
            found.dense += bytes_of(&model->residents[i].stored, bits);
    size_t experts = layer < model->architecture.layers ? model->expert_locations[layer].count : 0;
    for (size_t m = 0; experts && m < MOE_EXPERT_MATRICES; m++) {
        double bytes = bytes_of(&model->expert_locations[layer].experts->matrix[m], bits);
        found.experts += bytes * (double)experts;
        found.routed += bytes * (double)model->limits.top_k;
    }
    return found;
}

static load mean_load(const moe_bound_model *model, size_t bits) {
    load mean = {0};
    for (size_t layer = model->layers.first; layer < model->layers.end; layer++)
        add(&mean, load_of(model, layer, bits),
            1 / (double)(model->layers.end - model->layers.first));
    return mean;
}

double moe_weight_bytes(const moe_bound_model *model, size_t bits) {
    load mean = mean_load(model, bits);
    return (mean.dense + mean.experts) * (double)model->architecture.layers;
}

static void draw_profile(profile *self, const moe_bound_model *model, size_t bits) {
    load mean = mean_load(model, bits);
    self->layers = model->architecture.layers;
    self->loop = model->architecture.loop;
    self->head = load_of(model, self->layers, bits).dense;
    for (size_t layer = 0; layer < self->layers; layer++) {
        load own = moe_range_has(model->layers, layer) ? load_of(model, layer, bits) : mean;
        double runs = (double)moe_loop_runs(self->loop, layer);
        own.routed *= runs;
        own.repeated = own.dense * (runs - 1);
        self->before[layer + 1] = self->before[layer];
        add(&self->before[layer + 1], own, 1);
    }
}

// The bytes that a token needs from beyond the first `room` bytes of memory, under uniform routing.
static double beyond(load share, double head, double room) {
    double spare = room - head - share.dense;
    if (spare < 0)
        return fmin(-spare, share.dense) + share.routed;
    return spare < share.experts ? share.routed * (1 - spare / share.experts) : 0;
}

// The head takes memory, but its time is left out: a prefill runs it once, and a reply waits for it
// as long wherever the cuts are.
static double token_seconds(const profile *self, const moe_capacity *rank, moe_layer_range range) {
    load share = self->before[range.end];
    add(&share, self->before[range.first], -1);
    double head = range.end == self->layers ? self->head : 0,
           all = share.dense + share.repeated + share.routed;
    double on_cpu = beyond(share, head, rank->vram);
    return (on_cpu + (all - on_cpu) / GPU_SPEEDUP) / rank->speed +
           beyond(share, head, rank->vram + rank->ram) / rank->disk_rate;
}

typedef struct {
    double cost;
    size_t first; // of the last rank's layers
} choice;

// One reply takes the sum of the ranks' times, and a full pipeline the longest. The sum of their
// squares serves both: alike ranks get equal times, and a slow one gets little.
static choice best_ending(const profile *self, const moe_capacity *rank, const choice *earlier,
                          size_t end) {
    choice best = {INFINITY, 0};
    for (size_t first = 0; first < end; first++) {
        moe_layer_range range = {first, end};
        if ((rank->fixed.end && !moe_same_range(range, rank->fixed)) ||
            moe_loop_spans(self->loop, first))
            continue;
        double seconds = token_seconds(self, rank, range);
        double cost = earlier[first].cost + seconds * seconds;
        // Of equals the later, which spares the last rank, since that has the head too.
        if (cost < INFINITY && cost <= best.cost * (1 + 1e-9))
            best = (choice){cost, first};
    }
    return best;
}

bool moe_balance(const moe_bound_model *model, size_t bits, const moe_capacity *capacities,
                 size_t ranks, moe_layer_range *ranges, moe_error *error) {
    size_t ends = model->architecture.layers + 1;
    profile *self = calloc(1, sizeof *self);
    choice *best = calloc((ranks + 1) * ends, sizeof *best); // by count of ranks and of layers
    bool ok = (self && best) || moe_fail_memory(error);
    if (ok) {
        draw_profile(self, model, bits);
        for (size_t end = 1; end < ends; end++)
            best[end].cost = INFINITY;
        for (size_t rank = 0; rank < ranks; rank++)
            for (size_t end = 0; end < ends; end++)
                best[(rank + 1) * ends + end] =
                    best_ending(self, &capacities[rank], best + rank * ends, end);
        ok = best[(ranks + 1) * ends - 1].cost < INFINITY || !self->loop.end ||
             moe_fail(error, MOE_ERROR_ARGUMENT,
                      "%s runs layers %s in a loop, which one rank must have whole; start fewer "
                      "ranks, or give them ranges that keep those layers together",
                      model->checkpoint->name,
                      moe_range_format((moe_layer_range){self->loop.first, self->loop.end}).text);
        for (size_t rank = ranks, end = ends - 1; ok && rank--; end = ranges[rank].first)
            ranges[rank] = (moe_layer_range){best[(rank + 1) * ends + end].first, end};
    }
    free(self);
    free(best);
    return ok;
}
