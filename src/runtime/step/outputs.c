#include "runtime/step/outputs.h"

#include <string.h>

// In integers and without an early exit, so that it is vectorized: a GPU's token waits for it.
static bool all_finite(const float *values, size_t count) {
    uint32_t overflow = 0;
    for (size_t i = 0; i < count; i++) {
        uint32_t bits;
        memcpy(&bits, &values[i], sizeof bits);
        overflow |= (bits & 0x7F800000) + 0x00800000;
    }
    return !(overflow >> 31);
}

static bool fetch(const moe_step_job *job, moe_step *step, const float *hidden, const float *logits,
                  size_t position) {
    moe_engine *engine = job->engine;
    size_t vocabulary = step->architecture->vocabulary;
    if (job->hooks->hidden)
        MOE_OP(step, read, engine->hidden, hidden, step->architecture->hidden * sizeof(float));
    if (job->hooks->no_logits)
        return step->backend->ops->join(step->backend, job->error);
    MOE_OP(step, read, engine->logits, logits, vocabulary * sizeof(float));
    return step->backend->ops->join(step->backend, job->error) &&
           (all_finite(engine->logits, vocabulary) ||
            moe_fail(job->error, MOE_ERROR_INPUT,
                     "%s gives logits that are not finite at position %zu; its weights are "
                     "probably damaged; check them with `moestream verify`, or use another copy",
                     engine->model->checkpoint->name, position));
}

// False if the part's later outputs are of no use.
static bool deliver(const moe_step_job *job, size_t index, size_t position) {
    moe_engine *engine = job->engine;
    const moe_step_part *part = &job->parts[index];
    const moe_step_hooks *hooks = job->hooks;
    if (!part->choosing || part->choosing->constrained)
        return hooks->sink(hooks->context, index, position, engine->logits, job->error);
    const moe_sequence *sequence = part->sequence;
    moe_choice_input at = {engine->logits, engine->model->architecture.vocabulary, position,
                           sequence->tokens};
    moe_choice choice;
    moe_choose(engine->sampler, part->choosing, NULL, at, &choice, job->error);
    return hooks->take(hooks->context, index, &choice, job->error) &&
           position + 1 < sequence->length + part->count &&
           choice.chosen.token == sequence->tokens[position + 1];
}

static void project(const moe_step_job *job, moe_step *step, moe_outputs outputs, size_t wanted) {
    const moe_bound_model *model = job->engine->model;
    size_t first = 0, tile_start = 0, tile_end = 0;
    for (size_t index = 0; index < job->count; first += job->parts[index++].outputs) {
        const moe_step_part *part = &job->parts[index];
        size_t position = part->sequence->length + part->count - part->outputs;
        for (size_t row = first; row < first + part->outputs && !moe_failed(job->error); row++) {
            if (row >= tile_end && !job->hooks->no_logits) {
                tile_start = row;
                tile_end = moe_min(row + outputs.logits.rows, wanted);
                moe_view tile = moe_view_rows(outputs.logits, 0, tile_end - row);
                moe_step_project(step, tile, moe_view_rows(outputs.hidden, row, tile.rows),
                                 &model->lm_head);
                if (model->architecture.logit_scale != 1)
                    MOE_OP(step, scale, tile, model->architecture.logit_scale);
                if (model->architecture.logit_cap > 0)
                    MOE_OP(step, activate, tile, moe_soft_cap(model->architecture.logit_cap));
            }
            if (!fetch(job, step, moe_view_at(outputs.hidden, row, 0),
                       moe_view_at(outputs.logits, row < tile_end ? row - tile_start : 0, 0),
                       position) ||
                !deliver(job, index, position++))
                break;
        }
    }
}

void moe_give_outputs(const moe_step_job *job, moe_step *step, moe_view hidden_states) {
    moe_outputs outputs = moe_pass_outputs(step);
    size_t wanted = 0, end = 0;
    for (const moe_step_part *part = job->parts; part < job->parts + job->count; part++) {
        end += part->count;
        if (part->outputs)
            moe_pass_end(step, job->engine->model,
                         moe_view_rows(outputs.hidden, wanted, part->outputs),
                         moe_view_rows(hidden_states, end - part->outputs, part->outputs));
        wanted += part->outputs;
    }
    project(job, step, outputs, wanted);
}

bool moe_project_hidden(moe_engine *engine, const float *hidden, size_t first, size_t count,
                        const moe_step_hooks *hooks, moe_error *error) {
    const moe_architecture *shape = &engine->model->architecture;
    bool on_host = moe_stage_runs(&engine->plan.stage[MOE_TIER_HOST]);
    const moe_stage *stage = &engine->stage[on_host ? MOE_TIER_HOST : MOE_TIER_DEVICE];
    moe_sequence before = {.length = first};
    moe_step_part part = {.sequence = &before, .count = count, .outputs = count};
    moe_step step = {
        .architecture = shape, .backend = stage->backend, .rows = count, .scratch = stage->scratch};
    moe_outputs outputs = moe_pass_outputs(&step);
    MOE_OP(&step, write, outputs.hidden.data, hidden, count * shape->hidden * sizeof(float));
    project(&(moe_step_job){engine, &part, 1, hooks, error}, &step, outputs, count);
    return !moe_failed(error);
}
