#include "runtime/step/outputs.h"

#include "runtime/step/batch_sampler.h"

// Output `index` of a part, without its logits. Only whoever holds a constraint can choose under
// it.
static moe_sampled_row row_of(const moe_step_job *job, const moe_step_part *part, size_t index) {
    return (moe_sampled_row){part->choosing && !part->choosing->constrained ? part->choosing : NULL,
                             .at = {NULL, job->engine->model->architecture.vocabulary,
                                    part->sequence->length + part->count - part->outputs + index,
                                    part->sequence->tokens}};
}

static bool sample_alone(const moe_step_job *job, moe_step *step, const float *hidden,
                         const float *logits, moe_sampled_row *row) {
    moe_engine *engine = job->engine;
    row->at.logits = engine->logits;
    row->finite = true;
    if (job->hooks->hidden)
        MOE_OP(step, read, engine->hidden, hidden, step->architecture->hidden * sizeof(float));
    if (!job->hooks->no_logits)
        MOE_OP(step, read, engine->logits, logits, row->at.vocabulary * sizeof(float));
    if (!step->backend->ops->join(step->backend, job->error))
        return false;
    if (!job->hooks->no_logits)
        moe_sample_row(engine->sampler, row);
    return true;
}

// For the outputs from number `index` of `part` on. A draft's is sampled before it is confirmed.
static bool sample_together(const moe_step_job *job, moe_step *step, moe_view logits,
                            const moe_step_part *part, size_t index, moe_sampled_row *rows) {
    for (size_t i = 0; i < logits.rows; i++) {
        for (; index == part->outputs; part++)
            index = 0;
        rows[i] = row_of(job, part, index++);
    }
    return moe_batch_sampler_run(job->engine->batch_sampler, step->backend, logits, rows,
                                 job->error);
}

// False if the part's later outputs are of no use.
static bool deliver(const moe_step_job *job, size_t index, const moe_sampled_row *row) {
    const moe_step_part *part = &job->parts[index];
    const moe_step_hooks *hooks = job->hooks;
    size_t position = row->at.position;
    if (!row->finite)
        return moe_fail(job->error, MOE_ERROR_INPUT,
                        "%s gives logits that are not finite at position %zu; its weights are "
                        "probably damaged; check them with `moestream verify`, or use another copy",
                        job->engine->model->checkpoint->name, position);
    if (!row->how)
        return hooks->sink(hooks->context, index, position, row->at.logits, job->error);
    return hooks->take(hooks->context, index, &row->choice, job->error) &&
           position + 1 < part->sequence->length + part->count &&
           row->choice.chosen.token == part->sequence->tokens[position + 1];
}

static void make_logits(const moe_bound_model *model, moe_step *step, moe_view logits,
                        moe_view hidden) {
    moe_step_project(step, logits, hidden, &model->lm_head);
    if (model->architecture.logit_scale != 1)
        MOE_OP(step, scale, logits, model->architecture.logit_scale);
    if (model->architecture.logit_cap > 0)
        MOE_OP(step, activate, logits, moe_soft_cap(model->architecture.logit_cap));
}

static void project(const moe_step_job *job, moe_step *step, moe_outputs outputs, size_t wanted) {
    bool batched = job->count > 1 && !job->hooks->hidden && !job->hooks->no_logits;
    size_t together = batched ? job->engine->plan.sampled_rows : 0;
    moe_sampled_row sampled[MOE_MAX_SAMPLED_ROWS];
    size_t first = 0, tile_start = 0, tile_end = 0, sampled_start = 0, sampled_end = 0;
    for (size_t index = 0; index < job->count; first += job->parts[index++].outputs) {
        const moe_step_part *part = &job->parts[index];
        for (size_t row = first; row < first + part->outputs && !moe_failed(job->error); row++) {
            if (row >= tile_end) {
                tile_start = row;
                tile_end = moe_min(row + outputs.logits.rows, wanted);
                if (!job->hooks->no_logits)
                    make_logits(job->engine->model, step,
                                moe_view_rows(outputs.logits, 0, tile_end - row),
                                moe_view_rows(outputs.hidden, row, tile_end - row));
            }
            if (row >= sampled_end) {
                sampled_start = row;
                sampled_end = moe_min(row + moe_max(together, 1), tile_end);
                moe_view logits =
                    moe_view_rows(outputs.logits, row - tile_start, sampled_end - row);
                sampled[0] = row_of(job, part, row - first);
                if (together ? !sample_together(job, step, logits, part, row - first, sampled)
                             : !sample_alone(job, step, moe_view_at(outputs.hidden, row, 0),
                                             logits.data, sampled))
                    return;
            }
            if (!deliver(job, index, &sampled[row - sampled_start]))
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
