#include "speculative/draft_head_pass.h"

moe_draft_head_run moe_draft_head_pass_begin(moe_step *step, const moe_bound_model *model,
                                             const float *frequencies, bool drafting) {
    const moe_architecture *shape = step->architecture = &model->architecture;
    moe_draft_head_run run = {.model = model,
                              .hidden_states = moe_pass_begin(step, model, frequencies)};
    for (; step->layer < shape->layers; step->layer++)
        moe_state_advance(&step->state, &model->states[step->layer], step->kv_type);
    size_t rows = step->rows;
    if (drafting) {
        run.logits = moe_step_scratch(step, shape->vocabulary);
        step->rows = 1;
        run.markov_row = moe_step_scratch(step, model->draft.links.matrix.cols);
        step->rows += shape->draft.has_noise_token;
    }
    run.embeddings = moe_step_scratch(step, shape->hidden);
    step->rows = rows;
    return run;
}

static size_t dry_run(moe_step step, const moe_bound_model *model, size_t rows, bool drafting) {
    const moe_draft_head_kind *kind = model->draft.kind;
    moe_span span = {.rows = rows};
    step.rows = rows;
    step.span = &span;
    step.scratch = moe_dry_run_scratch();
    moe_draft_head_run run = moe_draft_head_pass_begin(&step, model, NULL, drafting);
    if (drafting)
        kind->draft(&step, &run, 0);
    else
        kind->observe(&step, &run);
    return step.scratch_peak * sizeof(float);
}

size_t moe_draft_head_scratch_bytes(const moe_bound_model *model, size_t rows) {
    return moe_max(dry_run((moe_step){0}, model, rows, false),
                   dry_run((moe_step){0}, model, model->architecture.draft.block, true));
}

bool moe_draft_head_runs_on(const moe_bound_model *model, moe_backend *device, moe_error *why) {
    moe_step step = {.candidate = device, .kv_type = moe_kv_type_of(device), .error = why};
    dry_run(step, model, 1, false);
    dry_run(step, model, model->architecture.draft.block, true);
    return moe_step_is_accepted(&step);
}
