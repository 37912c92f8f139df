#include "runtime/forward.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "runtime/streamed.h"

typedef struct {
    moe_engine *engine;
    const moe_step_part *parts;
    size_t count, rows;
    const moe_step_hooks *hooks;
    moe_fault *fault;
} job;

static bool in_vocabulary(const moe_engine *engine, const int32_t *tokens, size_t count,
                          moe_fault *fault) {
    size_t vocabulary = engine->model->architecture.vocabulary;
    for (size_t i = 0; i < count; i++)
        if (tokens[i] < 0 || (size_t)tokens[i] >= vocabulary)
            return moe_fail(fault, MOE_FAULT_INPUT,
                            "token id %" PRId32 " is not in the model's vocabulary, 0 to %zu",
                            tokens[i], vocabulary - 1);
    return true;
}

// Only what a caller gives stands for an image. Should the model itself pick that token, it is
// embedded like any other.
bool moe_check_tokens(const moe_engine *engine, const int32_t *tokens, size_t count,
                      moe_fault *fault) {
    const moe_architecture *shape = &engine->model->architecture;
    for (size_t i = 0; shape->has_image_token && i < count; i++)
        if ((size_t)tokens[i] == shape->image_token)
            return moe_fail(
                fault, MOE_FAULT_UNSUPPORTED,
                "token id %zu, at position %zu, stands for an image, but moestream runs "
                "only text; leave the image out",
                shape->image_token, i);
    return in_vocabulary(engine, tokens, count, fault);
}

static bool embed(job *self) {
    moe_engine *engine = self->engine;
    const moe_architecture *shape = &engine->model->architecture;
    for (const moe_step_part *part = self->parts; part < self->parts + self->count; part++) {
        if (!in_vocabulary(engine, part->tokens, part->count, self->fault) ||
            !moe_sequence_reserve(part->sequence, part->sequence->length + part->count,
                                  self->fault) ||
            !moe_table_read(engine->embedding, part->tokens, part->count,
                            engine->residual + self->rows * shape->hidden, self->fault))
            return false;
        self->rows += part->count;
    }
    moe_pass_enter(engine->model, engine->residual, self->rows);
    // The tokens lie past the sequence's end until the step has succeeded.
    for (const moe_step_part *part = self->parts; part < self->parts + self->count; part++) {
        moe_sequence *sequence = part->sequence;
        memmove(sequence->tokens + sequence->length, part->tokens, part->count * sizeof(int32_t));
        moe_lookups_add(engine->lookups, sequence->tokens, sequence->length, part->count);
    }
    moe_lookups_start(engine->lookups);
    return true;
}

static bool all_finite(const float *values, size_t count) {
    bool finite = true;
    for (size_t i = 0; i < count; i++)
        finite &= fabsf(values[i]) < INFINITY;
    return finite;
}

static void deliver(const job *self, moe_step *step, const float *hidden, const float *logits,
                    size_t part, size_t position) {
    moe_engine *engine = self->engine;
    size_t vocabulary = step->architecture->vocabulary;
    if (self->hooks->hidden)
        MOE_OP(step, read, engine->hidden, hidden, step->architecture->hidden * sizeof(float));
    MOE_OP(step, read, engine->logits, logits, vocabulary * sizeof(float));
    if (!step->backend->ops->join(step->backend, self->fault))
        return;
    if (all_finite(engine->logits, vocabulary))
        self->hooks->sink(self->hooks->context, part, position, engine->logits, self->fault);
    else
        moe_fail(self->fault, MOE_FAULT_INPUT,
                 "%s gives logits that are not finite at position %zu; its weights are probably "
                 "damaged, so download it again",
                 engine->model->checkpoint->name, position);
}

static void project_logits(const job *self, moe_step *step, moe_outputs outputs, size_t wanted) {
    const moe_bound_model *model = self->engine->model;
    size_t row = 0, tile_rows = outputs.logits.rows;
    for (size_t index = 0; index < self->count; index++) {
        const moe_step_part *part = &self->parts[index];
        size_t position = part->sequence->length + part->count - part->outputs;
        for (size_t i = 0; i < part->outputs && !moe_failed(self->fault); i++, row++) {
            if (row % tile_rows == 0) {
                moe_view tile = moe_view_rows(outputs.logits, 0, moe_min(tile_rows, wanted - row));
                moe_step_project(step, tile, moe_view_rows(outputs.hidden, row, tile.rows),
                                 &model->head);
                if (model->architecture.logit_scale != 1)
                    MOE_OP(step, scale, tile, model->architecture.logit_scale);
            }
            deliver(self, step, moe_view_at(outputs.hidden, row, 0),
                    moe_view_at(outputs.logits, row % tile_rows, 0), index, position + i);
        }
    }
}

static void run_head(const job *self, moe_step *step, moe_view residual) {
    const moe_bound_model *model = self->engine->model;
    moe_outputs outputs = moe_pass_outputs(step);
    size_t wanted = 0, end = 0;
    for (const moe_step_part *part = self->parts; part < self->parts + self->count; part++) {
        end += part->count;
        if (part->outputs)
            moe_pass_end(step, model, moe_view_rows(outputs.hidden, wanted, part->outputs),
                         moe_view_rows(residual, end - part->outputs, part->outputs));
        wanted += part->outputs;
    }
    project_logits(self, step, outputs, wanted);
}

static void begin_spans(const job *self, moe_step *step, moe_tier tier) {
    moe_span *spans = self->engine->spans;
    for (size_t i = 0, row = 0; i < self->count; row += self->parts[i++].count) {
        const moe_sequence *sequence = self->parts[i].sequence;
        spans[i] =
            moe_holding_span(&sequence->holding[tier], row, self->parts[i].count, sequence->length);
    }
    MOE_OP(step, begin, spans, self->count);
}

static void check_finite(const job *self, moe_step *step) {
    uint32_t layer = 0;
    MOE_OP(step, read, &layer, step->nonfinite_layer, sizeof layer);
    if (layer)
        moe_fail(self->fault, MOE_FAULT_INPUT,
                 "%s gives a hidden state that is not finite in layer %" PRIu32 "; its weights are "
                 "probably damaged, so download it again",
                 self->engine->model->checkpoint->name, layer - 1);
}

// The residual stream enters and leaves a stage in host memory.
static void run_stage(const job *self, moe_tier tier) {
    moe_engine *engine = self->engine;
    const moe_stage *stage = &engine->stage[tier];
    const moe_architecture *shape = &engine->model->architecture;
    const moe_step_hooks *hooks = self->hooks;
    moe_layer_range layers = stage->plan->layers;
    moe_step step = {.architecture = shape,
                     .backend = stage->backend,
                     .precision = stage->backend->precision,
                     .rows = self->rows,
                     .scratch = stage->scratch,
                     .layer = layers.first,
                     .dispatch = engine->dispatch,
                     .lookups = engine->lookups,
                     .fault = self->fault};
    begin_spans(self, &step, tier);
    moe_view residual = moe_pass_begin(&step, engine->model, (const float *)stage->block);
    size_t bytes = self->rows * residual.width * sizeof(float);
    MOE_OP(&step, write, residual.data, engine->residual, bytes);
    if (layers.first == 0 && shape->embedding_scale != 1)
        MOE_OP(&step, scale, residual, shape->embedding_scale);

    while (step.layer < layers.end && !moe_failed(self->fault)) {
        engine->times.streamed_wait +=
            moe_streamed_await(engine->streamed, step.layer, self->fault);
        if (moe_failed(self->fault))
            break;
        moe_pass_layer(&step, engine->model, layers, residual);
        moe_progress_report(hooks->progress, "prefill",
                            hooks->done + self->rows * step.layer / shape->layers, hooks->total,
                            self->fault);
    }
    check_finite(self, &step);
    double start = moe_now();
    if (layers.end < shape->layers)
        MOE_OP(&step, read, engine->residual, residual.data, bytes);
    else if (!moe_failed(self->fault))
        run_head(self, &step, residual);
    MOE_OP(&step, join, self->fault);
    engine->times.head += moe_now() - start;
    engine->times.experts += step.expert_seconds;
}

static void commit(const moe_step_part *part) {
    moe_sequence *sequence = part->sequence;
    sequence->length += part->count;
    for (moe_tier tier = 0; tier < MOE_TIERS; tier++)
        moe_holding_commit(&sequence->holding[tier]);
}

bool moe_forward(moe_engine *engine, const moe_step_part *parts, size_t count,
                 const moe_step_hooks *hooks, moe_fault *fault) {
    double start = moe_now();
    job self = {.engine = engine, .parts = parts, .count = count, .hooks = hooks, .fault = fault};
    if (!embed(&self))
        return false;
    for (moe_tier tier = MOE_TIERS; tier-- && !moe_failed(fault);)
        if (moe_stage_runs(&engine->plan.stage[tier]))
            run_stage(&self, tier);
    moe_lookups_settle(engine->lookups);
    moe_streamed_settle(engine->streamed);
    moe_store_settle(engine->store);
    engine->times.all += moe_now() - start;
    for (size_t i = 0; i < count && !moe_failed(fault); i++)
        commit(&parts[i]);
    return !moe_failed(fault);
}

bool moe_forward_head(moe_engine *engine, const float *hidden, size_t first, size_t count,
                      const moe_step_hooks *hooks, moe_fault *fault) {
    const moe_architecture *shape = &engine->model->architecture;
    bool on_host = moe_stage_runs(&engine->plan.stage[MOE_TIER_HOST]);
    const moe_stage *stage = &engine->stage[on_host ? MOE_TIER_HOST : MOE_TIER_DEVICE];
    for (size_t done = 0, rows; done < count && !moe_failed(fault); done += rows) {
        rows = moe_min(count - done, engine->plan.chunk);
        moe_sequence before = {.length = first + done};
        moe_step_part part = {&before, NULL, rows, rows};
        moe_step step = {.architecture = shape,
                         .backend = stage->backend,
                         .rows = rows,
                         .scratch = stage->scratch};
        moe_outputs outputs = moe_pass_outputs(&step);
        MOE_OP(&step, write, outputs.hidden.data, hidden + done * shape->hidden,
               rows * shape->hidden * sizeof(float));
        project_logits(&(job){engine, &part, 1, rows, hooks, fault}, &step, outputs, rows);
    }
    return !moe_failed(fault);
}

bool moe_extend(moe_sequence *sequence, const int32_t *tokens, size_t count, moe_step_hooks hooks,
                moe_fault *fault) {
    moe_engine *engine = sequence->engine;
    if (!moe_check_tokens(engine, tokens, count, fault) ||
        !moe_sequence_reserve(sequence, sequence->length + count, fault))
        return false;
    // Chunks of one size: a short last one would read most experts again for a few tokens.
    size_t steps = moe_ceil_div(count, engine->plan.chunk);
    for (size_t done = 0; done < count; steps--) {
        size_t rows = moe_ceil_div(count - done, steps), end = done + rows;
        moe_step_part part = {sequence, tokens + done, rows, rows};
        if (!moe_forward(engine, &part, 1, &hooks, fault))
            return false;
        hooks.done += rows;
        done = end;
    }
    return true;
}
