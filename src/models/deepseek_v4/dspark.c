#include "models/deepseek_v4/dspark.h"

#include "format/gguf_head.h"
#include "nn/aux_hidden.h"

typedef struct {
    moe_matrix context, markov_output;
    const float *context_norm;
    const void *end;          // the family's own, if it binds one
    const float *output_norm; // otherwise
} dspark_head;

static moe_view stream_of(const moe_architecture *model, moe_view hidden_states, size_t stream) {
    return moe_view_part(hidden_states, stream * model->hidden, model->hidden);
}

static const moe_names CONTEXT = {"main_proj", "fc"},
                       MARKOV_INPUT = {"markov_head.embed|markov_head.markov_w1", "markov_w1"};

// A converter may have given the head the trunk's prefix.
static bool enter_stage(const moe_bound_model *model, moe_binder *binder, size_t stage) {
    const moe_names NORM = {"attn_norm", "attn_norm"};
    if (model->checkpoint->gguf_tensors) {
        moe_binder_enter(binder, MOE_GGUF_DSPARK_SCOPE "blk.%zu.", stage);
        return moe_binder_has(binder, NORM);
    }
    moe_binder_enter(binder, "%smtp.%zu.", model->trunk, stage);
    if (!moe_binder_has(binder, NORM))
        moe_binder_enter(binder, "mtp.%zu.", stage);
    return moe_binder_has(binder, NORM);
}

// For what leads into or out of the stages, which safetensors keep with the first and the last.
static void enter_beside(const moe_bound_model *model, moe_binder *binder, size_t stage) {
    if (model->checkpoint->gguf_tensors)
        moe_binder_enter(binder, MOE_GGUF_DSPARK_SCOPE);
    else
        enter_stage(model, binder, stage);
}

static void read_target_layers(const moe_bound_model *model, const moe_config *config,
                               moe_architecture *shape) {
    const char *key = "dspark_target_layer_ids";
    // A GGUF file names the layers whose inputs are read. So does V4.1's config, but V4, which is
    // the one with a last mix to bind, reads the outputs of the layers before those.
    size_t shift = model->checkpoint->gguf_tensors && model->family->bind_end;
    moe_config_aux_hidden(config, key, shape->layers + shift, shape);
    if (shape->draft.aux_depths[0] < shift)
        moe_config_refuse(config, key);
    for (size_t i = 0; i < shape->draft.aux_hidden; i++)
        shape->draft.aux_depths[i] -= shift;
}

// V4's num_nextn_predict_layers need not count the stages.
static void read_shape(moe_bound_model *model, moe_binder *binder, const moe_config *config) {
    moe_architecture *shape = &model->architecture;
    moe_draft_config *draft = &shape->draft;
    while (draft->layers < MOE_MAX_DRAFT_LAYERS && enter_stage(model, binder, draft->layers))
        draft->layers++;
    draft->most = draft->block = moe_config_size_up_to(config, "dspark_block_size", MOE_MAX_DRAFTS);
    draft->has_noise_token = true;
    draft->noise_token = moe_config_count(config, "dspark_noise_token_id", shape->vocabulary);
    moe_config_require(config, draft->noise_token < shape->vocabulary,
                       "dspark_noise_token_id must be a token");
    read_target_layers(model, config, shape);
}

// A GGUF file states it by its tensors alone.
static size_t markov_rank(const moe_binder *binder, const moe_config *config) {
    const moe_tensor *table = moe_binder_find(binder, MARKOV_INPUT);
    return binder->checkpoint->gguf_tensors && table
               ? table->shape[1]
               : moe_config_size_up_to(config, "dspark_markov_rank",
                                       binder->architecture->vocabulary);
}

static const void *bind_with(moe_bound_model *model, moe_binder *binder, const moe_config *config) {
    moe_architecture *shape = &model->architecture;
    read_shape(model, binder, config);
    dspark_head *head = moe_binder_alloc(binder, 1, sizeof *head);
    if (!head)
        return NULL;
    enter_beside(model, binder, 0);
    moe_bind_matrix(binder, &head->context, CONTEXT, shape->hidden,
                    shape->draft.aux_hidden * shape->hidden);
    moe_bind_norm(binder, &head->context_norm, MOE_NAMES("main_norm", "enc.output_norm"),
                  shape->hidden);
    for (size_t stage = 0; stage < shape->draft.layers; stage++) {
        enter_stage(model, binder, stage);
        moe_model_bind_layer(model, binder, config, shape->layers + stage);
    }
    enter_beside(model, binder, shape->draft.layers - 1);
    if (model->family->bind_end)
        head->end = model->family->bind_end(binder, config);
    else
        moe_bind_norm(binder, &head->output_norm, MOE_NAMES("norm", "output_norm"), shape->hidden);
    size_t rank = markov_rank(binder, config);
    moe_binder_locate(binder, MARKOV_INPUT, 1, shape->vocabulary, rank, &model->draft.links);
    moe_bind_matrix(binder, &head->markov_output,
                    MOE_NAMES("markov_head.head|markov_head.markov_w2", "markov_w2"),
                    shape->vocabulary, rank);
    return head;
}

static const void *bind(moe_bound_model *model, moe_binder *binder, const moe_config *config) {
    if (!enter_stage(model, binder, 0))
        return NULL;
    enter_beside(model, binder, 0);
    if (!moe_binder_has(binder, CONTEXT))
        return NULL;
    if (!model->checkpoint->gguf_tensors)
        return bind_with(model, binder, config);
    json_object *values = NULL;
    if (json_object_deep_copy(model->text_config, &values, NULL) != 0)
        moe_fail_memory(binder->error);
    else
        moe_gguf_read_dspark_settings(model->checkpoint, values, binder->error);
    moe_config with_settings = moe_config_at(config, values);
    const void *head = bind_with(model, binder, &with_settings);
    json_object_put(values);
    return head;
}

static void observe(moe_step *step, const moe_draft_head_run *run) {
    const moe_architecture *shape = step->architecture;
    const dspark_head *head = run->model->draft.weights;
    moe_view context = moe_step_scratch(step, shape->hidden);
    moe_view first = moe_aux_hidden_at(shape, run->hidden_states, 0);
    moe_step_project(step, context, moe_view_part(first, 0, shape->draft.aux_hidden * first.width),
                     &head->context);
    moe_step_norm(step, context, context, head->context_norm, shape->epsilon);
    for (; step->layer < moe_all_layers(shape); step->layer++) {
        const moe_layer *stage = run->model->layer[step->layer];
        stage->store(step, stage, context);
        moe_state_advance(&step->state, &run->model->states[step->layer], step->kv_type);
    }
}

// The first row is the next token's, and the others are the noise token's.
static void enter_block(moe_step *step, const moe_draft_head_run *run) {
    const moe_architecture *shape = step->architecture;
    float shares[MOE_MAX_STREAMS] = {0};
    bool carries_shares = run->model->family->start_carried;
    if (carries_shares)
        run->model->family->start_carried(shape, shares);
    for (size_t row = 0; carries_shares && row < step->rows; row++)
        MOE_OP(step, write,
               moe_view_at(run->hidden_states, row, 0) + shape->streams * shape->hidden, shares,
               shape->streams * sizeof(float));
    for (size_t row = 0; row < step->rows; row++)
        for (size_t i = 0; i < shape->streams; i++)
            MOE_OP(step, copy, stream_of(shape, moe_view_rows(run->hidden_states, row, 1), i),
                   moe_view_rows(run->embeddings, row > 0, 1));
}

static void run_block(moe_step *step, const moe_draft_head_run *run) {
    const dspark_head *head = run->model->draft.weights;
    enter_block(step, run);
    moe_draft_head_run_layers(step, run);
    moe_view hidden = moe_step_scratch(step, step->architecture->hidden);
    run->model->family->run_end(step, head->end, hidden, run->hidden_states);
    if (!head->end)
        moe_step_norm(step, hidden, hidden, head->output_norm, step->architecture->epsilon);
    moe_step_project(step, run->logits, hidden, &run->model->lm_head);
}

static moe_view draft(moe_step *step, const moe_draft_head_run *run, size_t number) {
    const dspark_head *head = run->model->draft.weights;
    if (!number)
        run_block(step, run);
    step->rows = 1;
    moe_view logits = moe_step_scratch(step, run->logits.width);
    moe_step_project(step, logits, run->markov_row, &head->markov_output);
    MOE_OP(step, add, logits, moe_view_rows(run->logits, number, 1), 1);
    return logits;
}

const moe_draft_head_kind moe_dspark = {bind, observe, draft, .drafts_ahead = true};
