#include "models/draft_head.h"

#include <string.h>

static void fail_absent(const moe_checkpoint *checkpoint, moe_error *error) {
    if (checkpoint->unread_draft_head)
        moe_fail(error, MOE_ERROR_INPUT, "%s", checkpoint->unread_draft_head);
    else
        moe_fail(error, MOE_ERROR_INPUT,
                 "%s has no draft head; put %s, or use moe_options.draft = lookup",
                 checkpoint->name,
                 !checkpoint->gguf_tensors
                     ? "its mtp.safetensors or its mtp folder in the model's folder"
                 : checkpoint->container == MOE_PACKED
                     ? "its mtp-*.gguf beside the GGUF file and pack that anew"
                     : "its mtp-*.gguf beside it");
}

static void set_trunk_aside(moe_bound_model *model) {
    moe_bound_draft_head *head = &model->draft;
    moe_model_drop_draft_head(model);
    head->attached = true;
    head->trunk_ropes = model->ropes;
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

bool moe_model_bind_draft_head(moe_bound_model *model, moe_error *error) {
    moe_bound_draft_head *head = &model->draft;
    const moe_draft_head_kind *kind = model->family->draft_head;
    if (!kind || model->architecture.layers + MOE_MAX_DRAFT_LAYERS > MOE_MAX_LAYERS)
        return moe_fail(error, MOE_ERROR_UNSUPPORTED,
                        "%s is a %s model, which has no draft head; use moe_options.draft = lookup",
                        model->checkpoint->name, model->family->model_type);
    set_trunk_aside(model);
    moe_config config = moe_model_config(model, error);
    moe_binder binder = moe_model_binder(model, &head->arena, error);
    binder.layer = model->architecture.layers;
    for (; kind && !head->weights && !moe_failed(error); kind = kind->otherwise) {
        head->kind = kind;
        head->weights = kind->bind(model, &binder, &config);
    }
    if (!head->weights)
        fail_absent(model->checkpoint, error);
    model->residents = binder.residents;
    head->resident_count = binder.resident_count - model->resident_count;
    model->limits = binder.limits;
    if (moe_failed(error))
        moe_model_drop_draft_head(model);
    return !moe_failed(error);
}

void moe_model_drop_draft_head(moe_bound_model *model) {
    moe_bound_draft_head *head = &model->draft;
    if (!head->attached)
        return;
    for (size_t i = model->architecture.layers; i < moe_all_layers(&model->architecture); i++) {
        model->layer[i] = NULL;
        model->states[i] = (moe_layer_state){0};
        model->expert_locations[i] = (moe_expert_locations){0};
    }
    model->architecture.draft = (moe_draft_config){0};
    model->architecture.carried = head->trunk_carried;
    model->limits = head->trunk_limits;
    model->ropes = head->trunk_ropes;
    moe_arena_free(&head->arena);
    memset(head, 0, sizeof *head);
}

void moe_config_aux_hidden(const moe_config *config, const char *key, size_t limit,
                           moe_architecture *shape) {
    moe_draft_config *draft = &shape->draft;
    size_t count = moe_config_list(config, key, draft->aux_depths, MOE_MAX_AUX_HIDDEN, limit);
    if (!count || count > MOE_MAX_AUX_HIDDEN)
        moe_config_refuse(config, key);
    draft->aux_hidden = moe_min(count, MOE_MAX_AUX_HIDDEN);
    for (size_t i = 1; i < draft->aux_hidden; i++)
        if (draft->aux_depths[i] <= draft->aux_depths[i - 1])
            moe_config_refuse(config, key);
    shape->carried += draft->aux_hidden * shape->hidden;
}

void moe_draft_head_run_layers(moe_step *step, const moe_draft_head_run *run) {
    const moe_bound_model *model = run->model;
    size_t found = step->scratch_used, end = moe_all_layers(step->architecture);
    for (; step->layer < end && !(step->error && moe_failed(step->error)); step->layer++) {
        const moe_layer *layer = model->layer[step->layer];
        layer->run(step, layer, step->layer + 1 < end ? model->layer[step->layer + 1] : NULL,
                   run->hidden_states);
        moe_state_advance(&step->state, &model->states[step->layer], step->kv_type);
        step->scratch_used = found;
    }
}
