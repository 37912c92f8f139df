#include "runtime/step/pass.h"

#include <string.h>

void moe_pass_enter(const moe_bound_model *model, float *hidden_states, size_t rows) {
    const moe_architecture *shape = &model->architecture;
    size_t hidden = shape->hidden, width = moe_hidden_states_width(shape);
    while (width > hidden && rows--) {
        float *carried = hidden_states + rows * width + shape->streams * hidden;
        for (size_t stream = shape->streams; stream--;)
            memmove(hidden_states + rows * width + stream * hidden,
                    stream + 1 < shape->streams ? carried - hidden : hidden_states + rows * hidden,
                    hidden * sizeof(float));
        memset(carried, 0, shape->carried * sizeof(float));
        if (model->family->start_carried)
            model->family->start_carried(shape, carried);
    }
}

moe_view moe_pass_begin(moe_step *step, const moe_bound_model *model, const float *frequencies) {
    const moe_architecture *shape = step->architecture;
    step->page_start = model->states[step->layer].page_start[step->precision];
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
        moe_state_advance(&step->state, &model->states[step->layer], step->precision);
    return hidden_states;
}

void moe_pass_layer(moe_step *step, const moe_bound_model *model, moe_layer_range range,
                    moe_view hidden_states) {
    size_t layer = step->layer, found = step->scratch_used, rows = step->rows;
    // A prefetch for the last layer would read for rows that it drops.
    bool narrows = step->unread_rows && layer + 2 == step->architecture->layers;
    const moe_layer *next = layer + 1 < range.end && !narrows ? model->layer[layer + 1] : NULL;
    model->layer[layer]->run(step, model->layer[layer], next, hidden_states);
    step->rows = rows;
    moe_view streams =
        moe_view_part(hidden_states, 0, step->architecture->streams * step->architecture->hidden);
    MOE_OP(step, note_nonfinite, step->nonfinite_layer, streams, (uint32_t)layer + 1);
    moe_state_advance(&step->state, &model->states[layer], step->precision);
    step->scratch_used = found;
    step->layer++;
}

void moe_pass_end(moe_step *step, const moe_bound_model *model, moe_view hidden,
                  moe_view hidden_states) {
    if (!model->family->run_end) {
        MOE_OP(step, norm, hidden, hidden_states, model->final_norm, model->architecture.epsilon);
        return;
    }
    size_t found = step->scratch_used, rows = step->rows;
    step->rows = hidden_states.rows;
    model->family->run_end(step, model->end, hidden, hidden_states);
    step->rows = rows;
    step->scratch_used = found;
}

moe_outputs moe_pass_outputs(moe_step *step) {
    moe_outputs outputs = {.hidden = moe_step_scratch(step, step->architecture->hidden)};
    step->rows = moe_min(step->rows, MOE_LOGIT_ROWS);
    outputs.logits = moe_step_scratch(step, step->architecture->vocabulary);
    return outputs;
}

// Runs no op. Returns the scratch memory that a real step would take.
static size_t dry_run(const moe_bound_model *model, moe_layer_range range, size_t rows,
                      struct moe_rollback_log *rollback_log) {
    if (range.first == range.end)
        return 0;
    float never_touched = 0;
    moe_step step = {.architecture = &model->architecture,
                     .rows = rows,
                     .scratch = &never_touched,
                     .rollback_log = rollback_log,
                     .layer = range.first};
    moe_view hidden_states = moe_pass_begin(&step, model, &never_touched);
    while (step.layer < range.end)
        moe_pass_layer(&step, model, range, hidden_states);
    if (range.end == model->architecture.layers)
        moe_pass_end(&step, model, moe_pass_outputs(&step).hidden, hidden_states);
    return step.scratch_peak * sizeof(float);
}

size_t moe_pass_scratch_bytes(const moe_bound_model *model, moe_layer_range range, size_t rows) {
    return dry_run(model, range, rows, NULL);
}

void moe_pass_list_recurrent_ops(const moe_bound_model *model, moe_layer_range range,
                                 struct moe_rollback_log *rollback_log) {
    dry_run(model, range, 1, rollback_log);
}
