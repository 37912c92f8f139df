#include "models/deepseek_v41/dspark.h"

#include "models/deepseek_v41/config.h"
#include "models/deepseek_v41/deepseek_v41.h"
#include "nn/hyper_connection.h"

typedef struct {
    moe_matrix context, markov_output;
    const float *context_norm, *output_norm;
} dspark_head;

static moe_view aux_hidden_of(const moe_architecture *model, moe_view hidden_states) {
    size_t width = model->draft.aux_hidden * model->hidden;
    return moe_view_part(hidden_states, model->streams * model->hidden + model->carried - width,
                         width);
}

static moe_view stream_of(const moe_architecture *model, moe_view hidden_states, size_t stream) {
    return moe_view_part(hidden_states, stream * model->hidden, model->hidden);
}

// Carried numbers start as zeros.
void moe_dspark_keep_aux_hidden(moe_step *step, moe_view hidden_states) {
    const moe_architecture *model = step->architecture;
    for (size_t taken = 0; taken < model->draft.aux_hidden; taken++)
        for (size_t i = 0; model->draft.aux_layers[taken] == step->layer && i < model->streams; i++)
            MOE_OP(step, add, stream_of(model, aux_hidden_of(model, hidden_states), taken),
                   stream_of(model, hidden_states, i), 1 / (float)model->streams);
}

static void enter_stage(const moe_bound_model *model, moe_binder *binder, size_t stage) {
    moe_binder_enter(binder, "%smtp.%zu.", model->trunk, stage);
}

static const void *bind(moe_bound_model *model, moe_binder *binder, const moe_config *config) {
    moe_architecture *shape = &model->architecture;
    enter_stage(model, binder, 0);
    if (!moe_binder_has(binder, MOE_NAMES("main_proj", "")))
        return NULL;
    moe_dspark_read_shape(config, shape);
    size_t markov_rank = moe_config_size_up_to(config, "dspark_markov_rank", shape->vocabulary);
    dspark_head *head = moe_binder_alloc(binder, 1, sizeof *head);
    if (!head)
        return NULL;
    moe_bind_matrix(binder, &head->context, MOE_NAMES("main_proj", ""), shape->hidden,
                    shape->draft.aux_hidden * shape->hidden);
    moe_bind_norm(binder, &head->context_norm, MOE_NAMES("main_norm", ""), shape->hidden);
    for (size_t stage = 0; stage < shape->draft.layers; stage++) {
        enter_stage(model, binder, stage);
        moe_model_bind_layer(model, binder, config, shape->layers + stage);
    }
    moe_bind_norm(binder, &head->output_norm, MOE_NAMES("norm", ""), shape->hidden);
    moe_binder_locate(binder, MOE_NAMES("markov_head.embed", ""), 1, shape->vocabulary, markov_rank,
                      &model->draft.links);
    moe_bind_matrix(binder, &head->markov_output, MOE_NAMES("markov_head.head", ""),
                    shape->vocabulary, markov_rank);
    return head;
}

static void observe(moe_step *step, const moe_draft_head_run *run) {
    const moe_architecture *shape = step->architecture;
    const dspark_head *head = run->model->draft.weights;
    moe_view context = moe_step_scratch(step, shape->hidden);
    moe_step_project(step, context, aux_hidden_of(shape, run->hidden_states), &head->context);
    moe_step_norm(step, context, context, head->context_norm, shape->epsilon);
    for (; step->layer < moe_all_layers(shape); step->layer++) {
        const moe_deepseek_v41_layer *stage =
            (const moe_deepseek_v41_layer *)run->model->layer[step->layer];
        moe_windowed_attention_observe(step, &stage->attention, context);
        moe_state_advance(&step->state, &run->model->states[step->layer], step->kv_type);
    }
}

// The first row is the next token's, and the others are the noise token's.
static void enter_block(moe_step *step, const moe_draft_head_run *run) {
    const moe_architecture *shape = step->architecture;
    float shares[MOE_MAX_STREAMS] = {0};
    run->model->family->start_carried(shape, shares);
    for (size_t row = 0; row < step->rows; row++)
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
    moe_deepseek_v41_read_streams(step, hidden, run->hidden_states);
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

const moe_draft_head_kind moe_dspark = {bind, observe, draft, true};
