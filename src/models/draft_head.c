#include "models/draft_head.h"

#include <string.h>

static void fail_absent(const moe_checkpoint *checkpoint, moe_fault *fault) {
    if (checkpoint->unread_draft_head)
        moe_fail(fault, MOE_FAULT_INPUT, "%s", checkpoint->unread_draft_head);
    else
        moe_fail(fault, MOE_FAULT_INPUT,
                 "%s has no draft head; put its mtp.safetensors or its mtp folder in the model's "
                 "folder, or use moe_options.draft = lookup",
                 checkpoint->name);
}

static bool find(moe_bound_model *model, moe_binder *binder) {
    const moe_draft_head_kind *kind = model->family->draft_head;
    const moe_checkpoint *checkpoint = model->checkpoint;
    if (!kind || model->architecture.layers + MOE_MAX_DRAFT_LAYERS > MOE_MAX_LAYERS)
        return moe_fail(binder->fault, MOE_FAULT_UNSUPPORTED,
                        "%s is a %s model, which has no draft head; use moe_options.draft = lookup",
                        checkpoint->name, model->family->model_type);
    json_object *values = moe_config_complete(checkpoint, model->family->defaults, binder->fault);
    moe_config config = {checkpoint, values, binder->fault};
    if (values && !kind->find(model, binder, &config, &model->draft.architecture))
        fail_absent(checkpoint, binder->fault);
    json_object_put(values);
    return !moe_failed(binder->fault);
}

static void set_trunk_aside(moe_bound_model *model) {
    moe_bound_draft_head *head = &model->draft;
    moe_model_drop_draft_head(model);
    head->architecture = model->architecture;
    head->trunk_carried = model->architecture.carried;
    head->trunk_limits = model->limits;
}

void moe_model_feed_draft_head(moe_bound_model *model, const moe_draft_config *draft,
                               size_t carried) {
    set_trunk_aside(model);
    model->architecture.draft = *draft;
    model->architecture.draft.layers = 0;
    model->architecture.carried = carried;
}

bool moe_model_bind_draft_head(moe_bound_model *model, moe_fault *fault) {
    moe_bound_draft_head *head = &model->draft;
    set_trunk_aside(model);
    moe_binder binder = {.checkpoint = model->checkpoint,
                         .architecture = &head->architecture,
                         .arena = &head->arena,
                         .fault = fault,
                         .layer = model->architecture.layers,
                         .layers_bound = model->weights,
                         .residents = model->residents,
                         .resident_count = model->resident_count,
                         .resident_capacity = model->resident_count,
                         .limits = model->limits};
    if (find(model, &binder))
        head->weights = model->family->draft_head->bind(model, &binder);
    model->residents = binder.residents;
    head->resident_count = binder.resident_count - model->resident_count;
    model->limits = binder.limits;
    model->architecture.draft = head->architecture.draft;
    model->architecture.carried = head->architecture.carried;
    if (moe_failed(fault))
        moe_model_drop_draft_head(model);
    return !moe_failed(fault);
}

void moe_model_drop_draft_head(moe_bound_model *model) {
    moe_bound_draft_head *head = &model->draft;
    if (!head->architecture.layers)
        return;
    for (size_t i = model->architecture.layers; i < moe_all_layers(&model->architecture); i++) {
        model->weights[i] = NULL;
        model->states[i] = (moe_layer_state){0};
        model->expert_locations[i] = (moe_expert_locations){0};
    }
    model->architecture.draft = (moe_draft_config){0};
    model->architecture.carried = head->trunk_carried;
    model->limits = head->trunk_limits;
    moe_arena_free(&head->arena);
    memset(head, 0, sizeof *head);
}

void moe_draft_head_run_layers(moe_step *step, const moe_draft_head_run *run) {
    const moe_bound_model *model = run->model;
    size_t found = step->scratch_used, end = moe_all_layers(step->architecture);
    for (; step->layer < end && !(step->fault && moe_failed(step->fault)); step->layer++) {
        model->family->run_layer(step, model->weights[step->layer],
                                 step->layer + 1 < end ? model->weights[step->layer + 1] : NULL,
                                 run->hidden_states);
        moe_state_advance(&step->state, &model->states[step->layer], step->precision);
        step->scratch_used = found;
    }
}
