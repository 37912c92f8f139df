#include "runtime/step/pass.h"

#include <string.h>

#include "nn/rollback_log.h"

// One row comes from the host, and the rows that have it are doubled until all do.
static void start_carried(moe_step *step, const moe_bound_model *model, moe_view carried,
                          float *host_row) {
    memset(host_row, 0, carried.width * sizeof(float));
    if (model->family->start_carried)
        model->family->start_carried(step->architecture, host_row);
    MOE_OP(step, write, carried.data, host_row, carried.width * sizeof(float));
    for (size_t done = 1; done < carried.rows; done *= 2) {
        size_t rows = moe_min(done, carried.rows - done);
        MOE_OP(step, copy, moe_view_rows(carried, done, rows), moe_view_rows(carried, 0, rows));
    }
}

// The streams are copied where they lie, so that only the embeddings cross a GPU's bus.
void moe_pass_enter(moe_step *step, const moe_bound_model *model, moe_view hidden_states,
                    float *embeddings) {
    const moe_architecture *shape = step->architecture;
    size_t hidden = shape->hidden, found = step->scratch_used;
    bool wider = hidden_states.width > hidden;
    moe_view written = wider ? moe_step_scratch(step, hidden) : hidden_states;
    MOE_OP(step, write, written.data, embeddings, step->rows * hidden * sizeof(float));
    for (size_t stream = 0; wider && stream < shape->streams; stream++)
        MOE_OP(step, copy, moe_view_part(hidden_states, stream * hidden, hidden), written);
    if (shape->carried && step->backend)
        start_carried(step, model,
                      moe_view_part(hidden_states, shape->streams * hidden, shape->carried),
                      embeddings + step->rows * hidden);
    if (shape->embedding_scale != 1)
        MOE_OP(step, scale, hidden_states, shape->embedding_scale);
    step->scratch_used = found;
}

moe_view moe_pass_begin(moe_step *step, const moe_bound_model *model, const float *frequencies) {
    const moe_architecture *shape = step->architecture;
    step->page_start = model->states[step->layer].page_start[step->kv_type];
    moe_rope_begin(step, &model->ropes, frequencies);
    step->indexes = (uint32_t *)moe_step_scratch(step, shape->shared_indexes).data;
    step->nonfinite_layer = (uint32_t *)moe_step_scratch(step, 1).data;
    MOE_OP(step, write, step->nonfinite_layer, &(uint32_t){0}, sizeof(uint32_t));
    moe_view hidden_states = moe_step_scratch(step, moe_hidden_states_width(shape));
    step->handover = moe_view_part(hidden_states, shape->handover_at, shape->handover);
    return hidden_states;
}

static size_t aligned_floats(size_t count) {
    return moe_round_up(count, 256 / sizeof(float));
}

size_t moe_pass_kept_bytes(const moe_bound_model *model, size_t rows) {
    const moe_architecture *shape = &model->architecture;
    return sizeof(float) * (aligned_floats(rows * moe_hidden_states_width(shape)) +
                            aligned_floats(rows * shape->shared_indexes));
}

moe_view moe_pass_resume(moe_step *step, const moe_bound_model *model, const float *frequencies,
                         size_t layer, float *kept) {
    const moe_architecture *shape = step->architecture;
    moe_view hidden_states = moe_pass_begin(step, model, frequencies);
    hidden_states.data = kept;
    step->indexes = (uint32_t *)(kept + aligned_floats(step->rows * hidden_states.width));
    step->handover = moe_view_part(hidden_states, shape->handover_at, shape->handover);
    for (; step->layer < layer; step->layer++)
        moe_state_advance(&step->state, &model->states[step->layer], step->kv_type);
    return hidden_states;
}

void moe_pass_layer(moe_step *step, const moe_bound_model *model, moe_layer_range range,
                    moe_view hidden_states) {
    size_t layer = step->layer, found = step->scratch_used, rows = step->rows;
    // A prefetch for the last layer would read for rows that it drops.
    bool narrows = step->unread_rows && layer + 2 == step->architecture->layers;
    size_t following = moe_loop_next(step->architecture->loop, layer, step->iteration);
    const moe_layer *next = following < range.end && !narrows ? model->layer[following] : NULL;
    model->layer[layer]->run(step, model->layer[layer], next, hidden_states);
    step->rows = rows;
    moe_view streams =
        moe_view_part(hidden_states, 0, step->architecture->streams * step->architecture->hidden);
    MOE_OP(step, note_nonfinite, step->nonfinite_layer, streams, (uint32_t)layer + 1);
    moe_state_advance(&step->state, &model->states[layer], step->kv_type);
    for (size_t again = following; again <= layer; again++)
        moe_state_retreat(&step->state, &model->states[again], step->kv_type);
    step->scratch_used = found;
    moe_loop_advance(step->architecture->loop, &step->layer, &step->iteration);
}

void moe_pass_end(moe_step *step, const moe_bound_model *model, moe_view hidden,
                  moe_view hidden_states) {
    if (!model->family->run_end) {
        moe_step_norm(step, hidden, moe_view_part(hidden_states, 0, hidden.width),
                      model->final_norm, model->architecture.epsilon);
        return;
    }
    size_t found = step->scratch_used, rows = step->rows;
    step->rows = hidden_states.rows;
    model->family->run_end(step, model->end, hidden, hidden_states);
    if (!model->family->bind_end)
        moe_step_norm(step, hidden, hidden, model->final_norm, model->architecture.epsilon);
    step->rows = rows;
    step->scratch_used = found;
}

moe_outputs moe_pass_outputs(moe_step *step) {
    moe_outputs outputs = {.hidden = moe_step_scratch(step, step->architecture->hidden)};
    step->rows = moe_min(step->rows, MOE_LOGIT_ROWS);
    outputs.logits = moe_step_scratch(step, step->architecture->vocabulary);
    return outputs;
}

// Runs no op, in a step whose rows are set. Stops with step->layer at any that the candidate
// declines; the ops before the first layer and after the last count as theirs.
static void dry_run(moe_step *step, const moe_bound_model *model, moe_layer_range range) {
    step->architecture = &model->architecture;
    step->layer = range.first;
    if (range.first == range.end)
        return;
    moe_view hidden_states = moe_pass_begin(step, model, NULL);
    if (!range.first)
        moe_pass_enter(step, model, hidden_states, NULL);
    while (step->layer < range.end) {
        size_t layer = step->layer;
        moe_pass_layer(step, model, range, hidden_states);
        if (step->layer == model->architecture.layers)
            moe_pass_end(step, model, moe_pass_outputs(step).hidden, hidden_states);
        if (!moe_step_is_accepted(step)) {
            step->layer = layer;
            return;
        }
    }
}

size_t moe_pass_scratch_bytes(const moe_bound_model *model, moe_layer_range range, size_t rows) {
    moe_step step = {.rows = rows, .scratch = moe_dry_run_scratch()};
    dry_run(&step, model, range);
    return step.scratch_peak * sizeof(float);
}

void moe_pass_list_recurrent_ops(const moe_bound_model *model, moe_layer_range range,
                                 struct moe_rollback_log *rollback_log) {
    moe_step step = {.kv_type = rollback_log->kv_type,
                     .rows = 1,
                     .scratch = moe_dry_run_scratch(),
                     .rollback_log = rollback_log};
    dry_run(&step, model, range);
}

size_t moe_pass_first_declined(const moe_bound_model *model, moe_layer_range range,
                               moe_backend *device, moe_error *why) {
    moe_step step = {.candidate = device,
                     .kv_type = moe_kv_type_of(device),
                     .rows = 1,
                     .scratch = moe_dry_run_scratch(),
                     .error = why};
    dry_run(&step, model, range);
    return step.layer;
}
