#include "runtime/plan/stage_timing.h"

#include <xxhash.h>

#include "runtime/plan/mock_stage.h"

enum {
    FEWEST_ROWS = 32,
    HOST_ROWS = 512, // beyond which a processor is no faster for each
    USUAL_PROMPT = 512,
    // Sparse attention and sliding windows stop growing before this.
    FIRST_POSITION = 2560,
};

// No larger sample follows one that took so long. The fewest rows say little of a long step, so
// only the widest layers stop at those.
static const double LONG_SECONDS = 0.04, VERY_LONG_SECONDS = 0.2;

static void add_point(moe_curve *curve, size_t at, double seconds) {
    curve->at[curve->count] = (double)at;
    curve->seconds[curve->count++] = fmax(seconds, 0);
}

// Past the last point, the last line goes on.
static double read_curve(const moe_curve *curve, double at) {
    if (curve->count < 2)
        return curve->seconds[0];
    size_t i = 1;
    while (i + 1 < curve->count && curve->at[i] < at)
        i++;
    double slope = (curve->seconds[i] - curve->seconds[i - 1]) / (curve->at[i] - curve->at[i - 1]);
    return curve->seconds[i] + (at > curve->at[i] ? fmax(slope, 0) : slope) * (at - curve->at[i]);
}

static double last_of(const double *values, const moe_curve *curve) {
    return values[curve->count - 1];
}

static uint64_t add_matrix(uint64_t hash, const moe_stored *stored) {
    const moe_matrix *matrix = &stored->matrix;
    size_t shape[] = {stored->stack * matrix->rows, matrix->cols, matrix->encoding, matrix->bits,
                      matrix->group};
    return XXH3_64bits_withSeed(shape, sizeof shape, hash);
}

// Layers with the same weights' shapes and the same state are taken to do the same work.
static uint64_t kind_of(const moe_bound_model *model, size_t layer) {
    const moe_layer_state *state = &model->states[layer];
    size_t sizes[] = {state->page_bytes[0], moe_recurrent_bytes(state, 0),
                      model->architecture.joined[layer]};
    uint64_t hash = XXH3_64bits(sizes, sizeof sizes);
    for (size_t i = 0; i < model->resident_count; i++)
        if (model->residents[i].layer == layer)
            hash = add_matrix(hash, &model->residents[i].stored);
    for (size_t m = 0; model->expert_locations[layer].count && m < MOE_EXPERT_MATRICES; m++)
        hash = add_matrix(hash, &model->expert_locations[layer].experts->matrix[m]);
    return hash;
}

typedef struct {
    moe_mock_stage *stage;
    size_t most_rows, context;
    size_t layers[MOE_MAX_LAYERS], count; // of one kind
} sampler;

static double time_layer(const sampler *self, size_t rows, size_t position) {
    return moe_time_layer(self->stage, self->layers, self->count, rows, position);
}

// The line's slope is carried far, so sampling goes on until it stands well clear of the noise.
static void time_context(const sampler *self, moe_curve *curve, size_t rows, double at_start) {
    static const double CLEAR_RISE = 1.3;
    size_t last = self->context - rows;
    double before = at_start;
    add_point(curve, 0, 0);
    for (size_t position = FIRST_POSITION; last_of(curve->at, curve) < (double)last;
         position *= 3) {
        double seconds = time_layer(self, rows, moe_min(position, last));
        add_point(curve, moe_min(position, last), (seconds - at_start) / (double)rows);
        if (position > FIRST_POSITION && seconds > LONG_SECONDS && seconds > CLEAR_RISE * before)
            break;
        before = seconds;
    }
}

static void time_kind(const sampler *self, moe_layer_timing *timing, bool attends, bool device) {
    moe_curve *dense = &timing->dense;
    size_t most = device ? self->most_rows : moe_min(self->most_rows, HOST_ROWS);
    add_point(dense, 1, time_layer(self, 1, 0));
    for (size_t rows = FEWEST_ROWS; last_of(dense->at, dense) < (double)most; rows *= 4) {
        add_point(dense, moe_min(rows, most), time_layer(self, moe_min(rows, most), 0));
        if (last_of(dense->seconds, dense) >
            (rows > FEWEST_ROWS ? LONG_SECONDS : VERY_LONG_SECONDS))
            break;
    }
    size_t sizes[] = {1, FEWEST_ROWS, USUAL_PROMPT, self->most_rows};
    for (size_t i = 0, before = 0, rows; i < MOE_COUNT(sizes); i++, before = rows)
        if ((rows = moe_min(sizes[i], self->most_rows)) > before)
            add_point(&timing->experts, rows, moe_time_experts(self->stage, *self->layers, rows));
    if (!attends)
        return;
    // Attention is faster for each row of a long step, so this is the longest that is cheap.
    size_t point = dense->count - 1;
    while (!device && point > 1 && dense->seconds[point] > LONG_SECONDS / 2)
        point--;
    time_context(self, &timing->decode_context, 1, dense->seconds[0]);
    time_context(self, &timing->prefill_context, (size_t)dense->at[point], dense->seconds[point]);
}

static bool attends(const moe_bound_model *model, size_t layer) {
    return model->states[layer].cache_count || model->architecture.joined[layer];
}

bool moe_time_stage(moe_stage_timing *timing, const moe_bound_model *model,
                    const moe_stage_plan *plan, moe_backend *backend, size_t context, bool streams,
                    moe_error *error) {
    sampler self = {moe_mock_stage_open(model, plan, backend, streams, error),
                    moe_min(plan->limits.rows, context), .context = context};
    if (!self.stage)
        return false;
    uint64_t kinds[MOE_MAX_LAYERS];
    bool timed[MOE_MAX_LAYERS] = {0};
    for (size_t layer = plan->layers.first; layer < plan->layers.end; layer++)
        kinds[layer] = kind_of(model, layer);
    for (size_t layer = plan->layers.first; layer < plan->layers.end && !moe_failed(error);
         layer++) {
        if (timed[layer])
            continue;
        // The last kind takes in all that are left.
        moe_layer_timing *kind = &timing->kinds[timing->kind_count++];
        self.count = 0;
        for (size_t other = layer; other < plan->layers.end; other++)
            if (!timed[other] &&
                (kinds[other] == kinds[layer] || timing->kind_count == MOE_LAYER_KINDS))
                timed[self.layers[self.count++] = other] = true;
        for (size_t i = 0; i < self.count; i++)
            kind->layers += moe_loop_runs(model->architecture.loop, self.layers[i]);
        self.count = timing->kind_count == MOE_LAYER_KINDS ? 1 : self.count;
        time_kind(&self, kind, attends(model, layer), backend->queues_ops);
    }
    timing->head = moe_time_head(self.stage);
    timing->upload = backend->io && streams ? moe_time_upload(self.stage) : 0;
    moe_mock_stage_close(self.stage);
    return !moe_failed(error);
}

moe_step_seconds moe_stage_seconds(const moe_stage_timing *timing, double rows, double position) {
    moe_step_seconds seconds = {0};
    for (const moe_layer_timing *kind = timing->kinds; kind < timing->kinds + timing->kind_count;
         kind++) {
        // The sample's rows attended to each other, but a longer step's have more to attend to.
        double beyond = fmax(rows - last_of(kind->dense.at, &kind->dense), 0) / 2;
        const moe_curve *context = rows > 1 ? &kind->prefill_context : &kind->decode_context;
        seconds.dense += (double)kind->layers * (read_curve(&kind->dense, rows) +
                                                 rows * read_curve(context, position + beyond));
        seconds.experts += (double)kind->layers * read_curve(&kind->experts, rows);
    }
    return seconds;
}
