#include "runtime/pass.h"

moe_view moe_pass_begin(moe_step *step, const float *frequencies) {
    const moe_architecture *shape = step->architecture;
    step->angles = moe_step_scratch(step, shape->rope.width);
    MOE_OP(step, rope_angles, step->angles, frequencies, (float)shape->rope.magnitude);
    return moe_step_scratch(step, shape->hidden);
}

void moe_pass_layer(moe_step *step, const moe_bound_model *model, moe_layer_range range,
                    moe_view residual) {
    size_t layer = step->layer, found = step->scratch_used;
    const void *next = layer + 1 < range.end ? model->weights[layer + 1] : NULL;
    model->family->run_layer(step, model->weights[layer], next, residual);
    moe_state_advance(&step->state, &model->states[layer], step->precision);
    step->scratch_used = found;
    step->layer++;
}

moe_outputs moe_pass_outputs(moe_step *step) {
    moe_outputs outputs = {.hidden = moe_step_scratch(step, step->architecture->hidden)};
    step->rows = moe_min(step->rows, MOE_LOGIT_ROWS);
    outputs.logits = moe_step_scratch(step, step->architecture->vocabulary);
    return outputs;
}

size_t moe_pass_scratch_bytes(const moe_bound_model *model, moe_layer_range range, size_t rows) {
    if (range.first == range.end)
        return 0;
    float never_touched = 0;
    moe_step step = {.architecture = &model->architecture,
                     .rows = rows,
                     .scratch = &never_touched,
                     .layer = range.first};
    moe_view residual = moe_pass_begin(&step, NULL);
    while (step.layer < range.end)
        moe_pass_layer(&step, model, range, residual);
    if (range.end == model->architecture.layers)
        moe_pass_outputs(&step);
    return step.scratch_peak * sizeof(float);
}
