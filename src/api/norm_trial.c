#include "api/norm_trial.h"

#include <math.h>
#include <stdio.h>

// On this machine alone, as every rank of a cluster comes to the same answer, and with nothing that
// only speeds up later requests.
static moe_settings trial_settings(const moe_settings *given) {
    return (moe_settings){.memory = given->memory,
                          .reserve = given->reserve,
                          .on_shortage = given->on_shortage,
                          .vram = given->vram,
                          .threads = given->threads,
                          .isa = given->isa,
                          .placement = given->placement,
                          .device = given->device,
                          .device_layers = given->device_layers,
                          .io = given->io,
                          .draft = MOE_DRAFT_OFF};
}

// The prose figure of `moe_check`, and its limit. The wrong reading may not even stay finite.
static double try_reading(moe_model *model, moe_norm_reading reading, const moe_settings *settings,
                          const moe_watcher *watcher, double *limit, moe_error *failure) {
    model->norms.reading = reading;
    if (moe_failed(failure) || !moe_load(model, settings, watcher, failure))
        return INFINITY;
    moe_error error;
    moe_session *session = moe_session_new(model, &error);
    const moe_check_result *found = session ? moe_check(session, watcher, &error) : NULL;
    double bits = found ? found->prose : INFINITY;
    if (found)
        *limit = found->prose_limit;
    else if (error.status != MOE_ERROR_INPUT)
        *failure = error;
    moe_session_free(session);
    moe_model_unload(model);
    return bits;
}

bool moe_settle_norms(moe_model *model, const moe_settings *settings, const moe_watcher *watcher,
                      moe_error *failure) {
    moe_norm_trial *trial = &model->norms;
    if (model->bound->architecture.norms_ground != MOE_NORMS_IN_DOUBT || trial->held ||
        !model->tokenizer)
        return true;
    moe_purpose purpose = model->purpose;
    bool follows = model->follows;
    model->purpose = MOE_FOR_RUNNING;
    model->follows = false;
    trial->held = true;
    moe_settings alone = trial_settings(settings);
    double limit = 0;
    trial->shifted_bits = try_reading(model, MOE_NORMS_SHIFTED, &alone, watcher, &limit, failure);
    trial->unshifted_bits =
        try_reading(model, MOE_NORMS_UNSHIFTED, &alone, watcher, &limit, failure);
    model->purpose = purpose;
    model->follows = follows;
    trial->held = !moe_failed(failure);
    // Between two kinds of nonsense, the lower figure only marks the smaller logits.
    trial->reading = !trial->held || !(fmin(trial->shifted_bits, trial->unshifted_bits) <= limit)
                         ? MOE_NORMS_AS_JUDGED
                     : trial->shifted_bits < trial->unshifted_bits ? MOE_NORMS_SHIFTED
                                                                   : MOE_NORMS_UNSHIFTED;
    return trial->held;
}

static void describe_doubt(const moe_norm_trial *trial, double mean, char *text, size_t size) {
    if (!trial->held)
        snprintf(text, size, "a guess, as their average of %.2f leaves doubt", mean);
    else
        snprintf(text, size,
                 "%s a built-in text, which takes %.2f bits a byte with them shifted and %.2f "
                 "without; their average is %.2f",
                 trial->reading ? "scoring" : "a guess, as neither reading makes sense of",
                 trial->shifted_bits, trial->unshifted_bits, mean);
}

void moe_report_norms(moe_model *model) {
    const moe_architecture *shape = &model->bound->architecture;
    moe_plan *plan = &model->report.plan;
    char *text = model->report.norms_ground;
    size_t size = sizeof model->report.norms_ground;
    plan->norms_ground = text;
    switch (shape->norms_ground) {
    case MOE_NORMS_PLAIN:
        plan->norms_ground = NULL;
        break;
    case MOE_NORMS_BY_CONFIG:
        plan->norms_ground = "norms_shifted in the config";
        break;
    case MOE_NORMS_BY_LAYOUT:
        plan->norms_ground = "the layout of the tensors";
        break;
    case MOE_NORMS_BY_PACKING:
        plan->norms_ground = "the whole model that this part was packed from";
        break;
    case MOE_NORMS_BY_AVERAGE:
        snprintf(text, size, "their average of %.2f", shape->norms_mean);
        break;
    case MOE_NORMS_IN_DOUBT:
        describe_doubt(&model->norms, shape->norms_mean, text, size);
        break;
    }
    plan->norms_shifted = plan->norms_ground && !shape->norms_add_one;
}
