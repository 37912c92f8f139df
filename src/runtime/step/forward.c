#include "runtime/step/forward.h"

#include <inttypes.h>
#include <string.h>

#include "cluster/ring.h"
#include "nn/image_tokens.h"
#include "nn/mrope.h"
#include "runtime/room.h"
#include "runtime/step/stage.h"
#include "runtime/step/streamed_layers.h"
#include "runtime/vision/prompt_images.h"

static bool in_vocabulary(const moe_engine *engine, int32_t token, moe_error *error) {
    size_t vocabulary = engine->model->architecture.vocabulary;
    return (token >= 0 && (size_t)token < vocabulary) ||
           moe_fail(error, MOE_ERROR_INPUT,
                    "token id %" PRId32 " is not in the model's vocabulary, 0 to %zu", token,
                    vocabulary - 1);
}

// Only what a caller gives stands for an image. Should the model itself pick that token, it is
// embedded like any other.
bool moe_check_tokens(const moe_engine *engine, const int32_t *tokens, size_t count,
                      moe_error *error) {
    const moe_architecture *shape = &engine->model->architecture;
    for (size_t i = 0; i < count; i++) {
        if (shape->has_image_token && (size_t)tokens[i] == shape->image_token)
            return moe_fail(
                error, MOE_ERROR_UNSUPPORTED,
                "token id %zu stands for an image, but %s; leave it out", shape->image_token,
                engine->model->family->tower ? "none is given for it"
                                             : "moestream runs this model on text only");
        if (!in_vocabulary(engine, tokens[i], error))
            return false;
    }
    return true;
}

static bool check_part(const moe_engine *engine, const moe_step_part *part, moe_error *error) {
    bool has_images =
        part->sequence->images || engine->model->layers.first; // a later rank has none
    for (size_t i = 0; i < part->count; i++)
        if (!(has_images && moe_is_image_token(part->tokens[i])) &&
            !in_vocabulary(engine, part->tokens[i], error))
            return false;
    return true;
}

static size_t count_rows(const moe_step_job *job) {
    size_t rows = 0;
    for (size_t i = 0; i < job->count; i++)
        rows += job->parts[i].count;
    return rows;
}

// The rows before the first output, unless a draft head reads them all.
static size_t count_unread_rows(const moe_step_job *job) {
    size_t rows = 0;
    for (size_t i = 0; i < job->count && !moe_engine_has_draft_head(job->engine); i++) {
        rows += job->parts[i].count - job->parts[i].outputs;
        if (job->parts[i].outputs)
            break;
    }
    return rows;
}

static bool enter(const moe_step_job *job) {
    moe_engine *engine = job->engine;
    size_t hidden = engine->model->architecture.hidden, rows = 0;
    for (const moe_step_part *part = job->parts; part < job->parts + job->count; part++) {
        if (!check_part(engine, part, job->error) ||
            !moe_sequence_reserve(part->sequence, part->sequence->length + part->count,
                                  job->error) ||
            (engine->embedding &&
             !moe_embed_tokens(engine, part->sequence->images, part->tokens, part->sequence->length,
                               part->count, engine->residual + rows * hidden, job->error)))
            return false;
        rows += part->count;
    }
    // The tokens lie past the sequence's end until the step has succeeded.
    for (const moe_step_part *part = job->parts; part < job->parts + job->count; part++) {
        moe_sequence *sequence = part->sequence;
        memmove(sequence->tokens + sequence->length, part->tokens, part->count * sizeof(int32_t));
        moe_lookups_add(engine->lookups, sequence->tokens, sequence->length, part->count);
    }
    const moe_step_part *first = job->parts;
    size_t before = first->sequence->length;
    if (first->remaining)
        moe_lookups_add_next(engine->lookups, first->tokens - before, before + first->count,
                             moe_min(first->remaining, first->count));
    moe_lookups_start(engine->lookups);
    return true;
}

// `drafting` receives the parts whose rows the rollback log must keep, and `after_images` those
// whose positions an image has changed.
static void begin(const moe_step_job *job, moe_step *step, moe_tier tier,
                  moe_rollback_log_part *drafting, moe_mrope_span *after_images) {
    moe_span *spans = job->engine->spans;
    moe_rollback_log *rollback_log = &job->engine->speculation.rollback_log[tier];
    rollback_log->parts = drafting;
    rollback_log->part_count = rollback_log->next_entry = 0;
    for (size_t i = 0, row = 0; i < job->count; row += job->parts[i++].count) {
        const moe_step_part *part = &job->parts[i];
        moe_sequence_state *sequence_state = &part->sequence->sequence_state[tier];
        spans[i] =
            moe_sequence_state_begin(sequence_state, row, part->count, part->sequence->length);
        moe_mrope_add_span(step, after_images, &spans[i], part->sequence->tokens, SIZE_MAX);
        if (moe_part_drafts(part))
            drafting[rollback_log->part_count++] =
                (moe_rollback_log_part){row, part->count, sequence_state->rollback_log};
    }
    step->rollback_log = rollback_log->part_count ? rollback_log : NULL;
    MOE_OP(step, begin, spans, job->count);
}

// The host is far ahead of a device by now, and would only wait.
static void prefetch_noise(const moe_step_job *job) {
    size_t most = MOE_PREFETCHED_CHOICES;
    for (const moe_step_part *part = job->parts; part < job->parts + job->count; part++)
        for (size_t i = 0; part->choosing && i < part->outputs && most; i++, most--)
            moe_sampler_prefetch_noise(job->engine->sampler, &part->choosing->sampling,
                                       part->sequence->length + part->count - part->outputs + i);
}

static void run_layers(const moe_step_job *job, moe_step *step, moe_layer_range layers,
                       moe_view hidden_states) {
    moe_engine *engine = job->engine;
    const moe_step_hooks *hooks = job->hooks;
    moe_layer_loop loop = step->architecture->loop;
    size_t end = moe_loop_depth(loop, engine->plan.stage[MOE_TIER_HOST].layers.end, 0);
    while (step->layer < layers.end && !moe_failed(job->error)) {
        if (!moe_stage_layer(engine, step, layers, hidden_states))
            break;
        moe_ring_note_progress(engine->ring, true);
        size_t depth = moe_loop_depth(loop, step->layer, step->iteration);
        moe_progress_report(hooks->progress, "prefill", hooks->done + step->rows * depth / end,
                            hooks->total, job->error);
    }
    if (step->backend->io && layers.end == step->architecture->layers)
        prefetch_noise(job);
    moe_check_layers(engine, step);
}

// Hidden states enter and leave a stage in host memory.
static void run_stage(const moe_step_job *job, moe_tier tier) {
    moe_engine *engine = job->engine;
    const moe_stage *stage = &engine->stage[tier];
    moe_step step = moe_stage_step(engine, tier, count_rows(job), job->error);
    step.unread_rows = count_unread_rows(job);
    moe_rollback_log_part drafting[MOE_MAX_SEQUENCES];
    moe_mrope_span after_images[MOE_MAX_SEQUENCES];
    begin(job, &step, tier, drafting, after_images);
    moe_view hidden_states = moe_pass_begin(&step, engine->model, (const float *)stage->block);
    moe_enter_stage(engine, &step, hidden_states);
    run_layers(job, &step, stage->plan->layers, hidden_states);
    moe_leave_stage(job, &step, tier, hidden_states);
}

void moe_settle_reads(moe_engine *engine) {
    moe_streamed_settle(engine->streamed);
    moe_expert_cache_settle(engine->expert_cache);
}

bool moe_forward(moe_engine *engine, const moe_step_part *parts, size_t count,
                 const moe_step_hooks *hooks, moe_error *error) {
    double start = moe_now();
    moe_step_job job = {engine, parts, count, hooks, error};
    moe_ring_note_progress(engine->ring, true);
    if (!enter(&job)) {
        moe_ring_note_progress(engine->ring, false);
        return false;
    }
    if (engine->layer_major)
        moe_settle_reads(engine);
    moe_room_note_use(engine);
    moe_pool_take_turn(engine->machine.pool);
    for (moe_tier tier = MOE_TIERS; tier-- && !moe_failed(error);)
        if (moe_stage_runs(&engine->plan.stage[tier]))
            run_stage(&job, tier);
    moe_pool_end_turn(engine->machine.pool);
    moe_lookups_settle(engine->lookups);
    moe_settle_reads(engine);
    moe_ring_note_progress(engine->ring, false);
    engine->times.all += moe_now() - start;
    if (!moe_failed(error))
        moe_commit_step(&job);
    return !moe_failed(error);
}
