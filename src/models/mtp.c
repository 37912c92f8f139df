#include "models/mtp.h"

#include <string.h>

#include "models/qwen4/norm_shift.h"

// Qwen's names, then DeepSeek's.
static const moe_names EMBEDDING_NORM = {"pre_fc_norm_embedding|enorm", "nextn.enorm"},
                       STATE_NORM = {"pre_fc_norm_hidden|hnorm", "nextn.hnorm"},
                       JOIN = {"fc|eh_proj", "nextn.eh_proj"},
                       OUTPUT_NORM = {"norm|shared_head.norm", "nextn.shared_head_norm"};

// A file that holds nothing but the head may leave the prefix out.
static const char *const QWEN_SCOPES[] = {"mtp.",
                                          "model.mtp.",
                                          "language_model.mtp.",
                                          "model.language_model.mtp.",
                                          "language_model.model.mtp.",
                                          ""};

typedef struct {
    moe_mtp_norms norms;
    moe_matrix join;
    const float *output_norm;
} head_weights;

static void add_layer(moe_architecture *shape, moe_mixer mixer) {
    shape->draft = (moe_draft_config){.layers = 1, .most = MOE_MAX_DRAFTS, .block = 1};
    shape->layer[shape->layers].mixer = mixer;
    shape->layer[shape->layers].sparse = shape->moe.experts > 0;
}

// Numbered on from the trunk's layers, as DeepSeek and every GGUF file store it.
static bool find_after_trunk(const moe_bound_model *model, moe_binder *binder) {
    moe_binder_enter(binder, "%s%s.%zu.", model->trunk, moe_layer_folder(model->checkpoint),
                     model->architecture.layers);
    return moe_binder_has(binder, STATE_NORM);
}

static bool find_deepseek(const moe_bound_model *model, moe_binder *binder,
                          const moe_config *config, moe_architecture *shape) {
    (void)config;
    add_layer(shape, MOE_MIXER_MLA);
    return find_after_trunk(model, binder);
}

bool moe_find_qwen_mtp(const moe_bound_model *model, moe_binder *binder, const moe_config *config,
                       moe_architecture *shape) {
    add_layer(shape, MOE_MIXER_GQA);
    if (model->checkpoint->gguf_tensors)
        return find_after_trunk(model, binder);
    for (size_t i = 0; i < MOE_COUNT(QWEN_SCOPES); i++) {
        moe_binder_enter(binder, "%s", QWEN_SCOPES[i]);
        if (moe_binder_has(binder, STATE_NORM)) {
            moe_judge_head_norms(config, binder, shape);
            return true;
        }
    }
    return false;
}

void moe_bind_mtp(moe_bound_model *model, moe_binder *binder, moe_mtp_norms *norms) {
    const moe_architecture *shape = binder->architecture;
    moe_transform transform = shape->draft.input_norms_add_one ? MOE_PLUS_ONE : MOE_AS_STORED;
    moe_bind_vector(binder, &norms->embedding, EMBEDDING_NORM, 1, shape->hidden, transform);
    moe_bind_vector(binder, &norms->state, STATE_NORM, 1, shape->streams * shape->hidden,
                    transform);
    if (moe_binder_has(binder, MOE_NAMES("pre_fc_norm_hidden", ""))) {
        char scope[sizeof binder->scope];
        memcpy(scope, binder->scope, sizeof scope);
        moe_binder_enter(binder, "%slayers.0.", scope);
    }
    moe_model_bind_layer(model, binder, shape->layers);
}

static void *bind(moe_bound_model *model, moe_binder *binder) {
    size_t hidden = binder->architecture->hidden;
    head_weights *head = moe_binder_alloc(binder, 1, sizeof *head);
    if (!head)
        return NULL;
    moe_bind_matrix(binder, &head->join, JOIN, hidden, 2 * hidden);
    moe_bind_norm(binder, &head->output_norm, OUTPUT_NORM, hidden);
    moe_bind_mtp(model, binder, &head->norms);
    return head;
}

// Replaces the flow, a state after its final norm, by the layer's input.
static void join(moe_step *step, const moe_draft_head_run *run) {
    const head_weights *head = run->model->draft.weights;
    size_t hidden = step->architecture->hidden, found = step->scratch_used;
    float epsilon = step->architecture->epsilon;
    moe_view both = moe_step_scratch(step, 2 * hidden);
    MOE_OP(step, norm, moe_view_part(both, 0, hidden), run->embeddings, head->norms.embedding,
           epsilon);
    MOE_OP(step, norm, moe_view_part(both, hidden, hidden), run->hidden_states, head->norms.state,
           epsilon);
    moe_step_project(step, run->hidden_states, both, &head->join);
    step->scratch_used = found;
}

static void norm_hidden_states(moe_step *step, const moe_draft_head_run *run, const float *weight) {
    MOE_OP(step, norm, run->hidden_states, run->hidden_states, weight, step->architecture->epsilon);
}

static void observe(moe_step *step, const moe_draft_head_run *run) {
    norm_hidden_states(step, run, run->model->final_norm);
    join(step, run);
    moe_decoder_layer_store(step, run->model->weights[step->layer], run->hidden_states);
}

static moe_view draft(moe_step *step, const moe_draft_head_run *run, size_t number) {
    const head_weights *head = run->model->draft.weights;
    if (!number)
        norm_hidden_states(step, run, run->model->final_norm);
    join(step, run);
    moe_draft_head_run_layers(step, run);
    norm_hidden_states(step, run, head->output_norm);
    moe_step_project(step, run->logits, run->hidden_states, &run->model->lm_head);
    return run->logits;
}

const moe_draft_head_kind moe_qwen_mtp = {moe_find_qwen_mtp, bind, observe, draft, false};
const moe_draft_head_kind moe_deepseek_mtp = {find_deepseek, bind, observe, draft, false};
