#include "models/mtp.h"

#include <string.h>

static const moe_names STATE_NORM = {"hnorm", "nextn.hnorm"};

typedef struct {
    moe_mtp_norms norms;
    moe_matrix join;
    const float *output_norm;
} mtp_head;

bool moe_mtp_in_scope(const moe_binder *binder) {
    return moe_binder_has(binder, STATE_NORM);
}

bool moe_mtp_follows_trunk(const moe_bound_model *model, moe_binder *binder) {
    moe_model_enter_layer(model, binder, model->architecture.layers);
    return moe_mtp_in_scope(binder);
}

void moe_mtp_bind_layer(moe_bound_model *model, moe_binder *binder, const moe_config *config,
                        moe_mtp_norms *norms, moe_transform transform, const char *layer_scope) {
    moe_architecture *shape = &model->architecture;
    shape->draft = (moe_draft_config){.layers = 1, .most = MOE_MAX_DRAFTS, .block = 1};
    moe_bind_vector(binder, &norms->embedding, MOE_NAMES("enorm", "nextn.enorm"), 1, shape->hidden,
                    transform);
    moe_bind_vector(binder, &norms->state, STATE_NORM, 1,
                    (norms->by_stream ? shape->streams : 1) * shape->hidden, transform);
    char scope[sizeof binder->scope];
    memcpy(scope, binder->scope, sizeof scope);
    moe_binder_enter(binder, "%s%s", scope, layer_scope);
    moe_model_bind_layer(model, binder, config, shape->layers);
}

const void *moe_mtp_bind(moe_bound_model *model, moe_binder *binder, const moe_config *config,
                         moe_transform transform, const char *layer_scope) {
    size_t hidden = model->architecture.hidden;
    mtp_head *head = moe_binder_alloc(binder, 1, sizeof *head);
    if (!head)
        return NULL;
    moe_bind_matrix(binder, &head->join, MOE_NAMES("eh_proj", "nextn.eh_proj"), hidden, 2 * hidden);
    moe_bind_norm(binder, &head->output_norm,
                  MOE_NAMES("shared_head.norm", "nextn.shared_head_norm"), hidden);
    moe_mtp_bind_layer(model, binder, config, &head->norms, transform, layer_scope);
    return head;
}

// The head has one residual stream, whatever its trunk has.
static moe_view state_of(const moe_step *step, const moe_draft_head_run *run) {
    return moe_view_part(run->hidden_states, 0, step->architecture->hidden);
}

// Makes the state the trunk's final one, as the LM head would get it.
static void finish_trunk(moe_step *step, const moe_draft_head_run *run) {
    const moe_bound_model *model = run->model;
    size_t found = step->scratch_used;
    moe_view state = state_of(step, run), merged = state;
    if (model->family->run_end) {
        merged = moe_step_scratch(step, state.width);
        model->family->run_end(step, model->end, merged, run->hidden_states);
    }
    moe_step_norm(step, state, merged, model->final_norm, step->architecture->epsilon);
    step->scratch_used = found;
}

// Replaces the state, which has had its final norm, by the layer's input.
static void join(moe_step *step, const moe_draft_head_run *run) {
    const mtp_head *head = run->model->draft.weights;
    size_t hidden = step->architecture->hidden, found = step->scratch_used;
    float epsilon = step->architecture->epsilon;
    moe_view both = moe_step_scratch(step, 2 * hidden), state = state_of(step, run);
    moe_step_norm(step, moe_view_part(both, 0, hidden), run->embeddings, head->norms.embedding,
                  epsilon);
    moe_step_norm(step, moe_view_part(both, hidden, hidden), state, head->norms.state, epsilon);
    moe_step_project(step, state, both, &head->join);
    step->scratch_used = found;
}

void moe_mtp_observe(moe_step *step, const moe_draft_head_run *run) {
    const moe_layer *layer = run->model->layer[step->layer];
    finish_trunk(step, run);
    join(step, run);
    layer->store(step, layer, run->hidden_states);
}

moe_view moe_mtp_draft(moe_step *step, const moe_draft_head_run *run, size_t number) {
    const mtp_head *head = run->model->draft.weights;
    moe_view state = state_of(step, run);
    if (!number)
        finish_trunk(step, run);
    join(step, run);
    moe_draft_head_run_layers(step, run);
    moe_step_norm(step, state, state, head->output_norm, step->architecture->epsilon);
    moe_step_project(step, run->logits, state, &run->model->lm_head);
    return run->logits;
}

const void *moe_nextn_bind(moe_bound_model *model, moe_binder *binder, const moe_config *config) {
    return moe_mtp_follows_trunk(model, binder)
               ? moe_mtp_bind(model, binder, config, MOE_AS_STORED, "")
               : NULL;
}

const moe_draft_head_kind moe_nextn = {moe_nextn_bind, moe_mtp_observe, moe_mtp_draft,
                                       .drafts_ahead = false};
