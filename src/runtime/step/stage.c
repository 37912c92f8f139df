#include "runtime/step/stage.h"

#include <inttypes.h>
#include <string.h>

#include "cluster/ring.h"
#include "models/range.h"
#include "runtime/step/streamed_layers.h"
#include "speculative/draft_head.h"

moe_step moe_stage_step(moe_engine *engine, moe_tier tier, size_t rows, moe_error *error) {
    const moe_stage *stage = &engine->stage[tier];
    return (moe_step){.architecture = &engine->model->architecture,
                      .backend = stage->backend,
                      .kv_type = stage->plan->kv_type,
                      .rows = rows,
                      .scratch = stage->scratch,
                      .layer = stage->plan->layers.first,
                      .dispatch = engine->dispatch,
                      .lookups = engine->lookups,
                      .error = error};
}

void moe_enter_stage(const moe_engine *engine, moe_step *step, moe_view hidden_states) {
    size_t bytes = step->rows * hidden_states.width * sizeof(float);
    if (step->layer)
        MOE_OP(step, write, hidden_states.data, engine->residual, bytes);
    else
        moe_pass_enter(step, engine->model, hidden_states, engine->residual);
}

bool moe_stage_layer(moe_engine *engine, moe_step *step, moe_layer_range layers,
                     moe_view hidden_states) {
    engine->times.streamed_wait += moe_streamed_await(engine->streamed, step->layer, step->error);
    if (moe_failed(step->error))
        return false;
    size_t next = moe_loop_next(step->architecture->loop, step->layer, step->iteration);
    step->next_is_streamed = moe_range_has(engine->plan.stage[MOE_TIER_HOST].streamed, next);
    moe_pass_layer(step, engine->model, layers, hidden_states);
    return true;
}

void moe_check_layers(const moe_engine *engine, moe_step *step) {
    moe_expert_cache_verify(engine->expert_cache, step->error);
    uint32_t layer = 0;
    MOE_OP(step, read, &layer, step->nonfinite_layer, sizeof layer);
    if (layer)
        moe_fail(step->error, MOE_ERROR_INPUT,
                 "%s gives a hidden state that is not finite in layer %" PRIu32 "; its weights are "
                 "probably damaged; check them with `moestream verify`, or use another copy",
                 engine->model->checkpoint->name, layer - 1);
}

void moe_leave_stage(const moe_step_job *job, moe_step *step, moe_tier tier,
                     moe_view hidden_states) {
    moe_engine *engine = job->engine;
    const moe_stage *stage = &engine->stage[tier];
    const moe_architecture *shape = step->architecture;
    moe_layer_range layers = stage->plan->layers;
    size_t bytes = step->rows * hidden_states.width * sizeof(float);
    double start = moe_now();
    if (layers.end < shape->layers || stage->plan->has_head)
        MOE_OP(step, read, engine->residual, hidden_states.data, bytes);
    if (layers.end == shape->layers && !moe_failed(job->error)) {
        moe_ring_note_progress(engine->ring, false); // whoever takes the outputs may take long
        moe_give_outputs(job, step, hidden_states);
    }
    MOE_OP(step, join, job->error);
    engine->times.head += moe_now() - start;
    engine->times.experts += step->expert_seconds;
}

void moe_commit_step(const moe_step_job *job) {
    const moe_engine *engine = job->engine;
    size_t width = moe_hidden_states_width(&engine->model->architecture), end = 0;
    for (const moe_step_part *part = job->parts; part < job->parts + job->count; part++) {
        moe_sequence *sequence = part->sequence;
        end += part->count;
        if (part->choosing && sequence->aux_hidden)
            memcpy(sequence->aux_hidden, engine->residual + (end - part->outputs) * width,
                   part->outputs * width * sizeof(float));
        moe_draft_head_carry(sequence);
        for (moe_tier tier = 0; tier < MOE_TIERS; tier++)
            moe_sequence_state_commit(&sequence->sequence_state[tier], part->count,
                                      sequence->length);
        sequence->length += part->count;
    }
}
