#include "models/inkling2/dspark.h"

#include "models/inkling2/dspark_layer.h"
#include "models/inkling2/layer.h"
#include "nn/aux_hidden.h"

enum { GATE, CANDIDATE, OUTPUT, RNN_PARTS };

typedef struct {
    size_t rank;
    // The softmax of a row for each layer, and one for the RNN, by which each mixes the auxiliary
    // hidden states.
    const float *shares;
    const float *context_norms[MOE_MAX_DRAFT_LAYERS + 1];
    size_t context_offset; // the RNN's mix for the latest position, in the first layer's state
    const float *mask, *output_norm, *rnn_bias, *correction_bias;
    moe_matrix rnn, correction;
} dspark_head;

moe_config moe_inkling_dspark_config(const moe_config *config) {
    moe_config top = moe_config_at(config, config->top_level);
    return moe_config_section(moe_config_has(&top, "mtp_config") ? &top : config, "mtp_config");
}

static void read_shape(const moe_config *own, moe_architecture *shape) {
    moe_draft_config *draft = &shape->draft;
    draft->layers = moe_config_size_up_to(own, "num_hidden_layers", MOE_MAX_DRAFT_LAYERS);
    draft->block = moe_config_size_up_to(own, "block_size", MOE_MAX_DRAFTS);
    draft->most = draft->block - 1;
    moe_config_require(own, draft->most, "the draft head's block_size must be at least 2");
    moe_config_expect_text(own, "markov_head_type", "rnn_hidden");
    moe_config_expect_flag(own, "q_bias", false);
    moe_config_expect_flag(own, "o_bias", false);
    moe_config_aux_hidden(own, "target_layer_ids", moe_depth(shape) + 1, shape);
    moe_config_require(
        own, draft->aux_hidden && draft->aux_depths[draft->aux_hidden - 1] == moe_depth(shape),
        "target_layer_ids must end with the model's depth");
}

static void bind_rnn(moe_binder *binder, moe_bound_model *model, dspark_head *head) {
    const moe_architecture *shape = binder->architecture;
    size_t hidden = shape->hidden, rank = head->rank;
    moe_bind_norm(binder, &head->context_norms[shape->draft.layers],
                  MOE_NAMES("markov_head.dflare_norm", ""), hidden);
    moe_binder_locate(binder, MOE_NAMES("markov_head.markov_w1", ""), 1,
                      shape->vocabulary + shape->padding_rows, rank, &model->draft.links);
    moe_bind_matrix(binder, &head->rnn, MOE_NAMES("markov_head.rnn_proj", ""), RNN_PARTS * rank,
                    2 * (rank + hidden));
    moe_bind_vector(binder, &head->rnn_bias, MOE_NAMES("markov_head.rnn_proj.bias", ""), 1,
                    RNN_PARTS * rank, MOE_AS_STORED);
    moe_bind_matrix(binder, &head->correction, MOE_NAMES("markov_head.hidden_out", ""), hidden,
                    rank);
    moe_bind_vector(binder, &head->correction_bias, MOE_NAMES("markov_head.hidden_out.bias", ""), 1,
                    hidden, MOE_AS_STORED);
}

// The head comes as a file of its own, whose names have no prefix.
static const void *bind(moe_bound_model *model, moe_binder *binder, const moe_config *config) {
    moe_architecture *shape = &model->architecture;
    moe_config own = moe_inkling_dspark_config(config);
    moe_binder_enter(binder, "%s", "");
    if (!moe_binder_has(binder, MOE_NAMES("fuse_weight", "")))
        return NULL;
    moe_config_require(config, own.values, "the draft head needs an mtp_config");
    read_shape(&own, shape);
    dspark_head *head = moe_binder_alloc(binder, 1, sizeof *head);
    if (!head || moe_failed(binder->error))
        return NULL;
    head->rank = moe_config_size_up_to(&own, "markov_rank", shape->hidden);
    moe_bind_vector(binder, &head->shares, MOE_NAMES("fuse_weight", ""), shape->draft.layers + 1,
                    shape->draft.aux_hidden, MOE_ROW_SOFTMAX);
    moe_bind_vector(binder, &head->mask, MOE_NAMES("mask_embed", ""), 1, shape->hidden,
                    MOE_AS_STORED);
    for (size_t i = 0; i < shape->draft.layers; i++) {
        moe_binder_enter(binder, "layers.%zu.", i);
        moe_model_bind_layer(model, binder, config, shape->layers + i);
        moe_bind_norm(binder, &head->context_norms[i], MOE_NAMES("dflare_norm", ""), shape->hidden);
        if (!i)
            head->context_offset = moe_bind_recurrent(binder, shape->hidden * sizeof(float));
    }
    moe_binder_enter(binder, "%s", "");
    moe_bind_norm(binder, &head->output_norm, MOE_NAMES("norm", ""), shape->hidden);
    bind_rnn(binder, model, head);
    return head;
}

static float epsilon_of(const moe_draft_head_run *run) {
    return moe_dspark_layer_epsilon(run->model->layer[run->model->architecture.layers]);
}

// While the step stands at the head's first layer.
static moe_view rnn_context(const moe_step *step, const dspark_head *head) {
    size_t before = (step->state.recurrent + head->context_offset) / sizeof(float);
    return moe_view_of(moe_floats_after(step->span->recurrent, before), 1,
                       step->architecture->hidden);
}

static void mix_context(moe_step *step, const moe_draft_head_run *run, size_t index, moe_view out,
                        moe_view hidden_states) {
    const dspark_head *head = run->model->draft.weights;
    moe_view sources = moe_aux_hidden(step->architecture, hidden_states);
    const float *shares = moe_floats_after(head->shares, index * sources.heads);
    MOE_OP(step, mix_streams, out, (moe_view){0}, sources,
           moe_view_repeated(shares, out.rows, 1, sources.heads));
    moe_step_norm(step, out, out, head->context_norms[index], epsilon_of(run));
}

// The last auxiliary hidden state is what the LM head gets.
static void observe(moe_step *step, const moe_draft_head_run *run) {
    const moe_architecture *shape = step->architecture;
    const moe_bound_model *model = run->model;
    model->family->run_end(
        step, model->end, moe_aux_hidden_at(shape, run->hidden_states, shape->draft.aux_hidden - 1),
        run->hidden_states);
    moe_view context = moe_step_scratch(step, shape->hidden);
    mix_context(step, run, shape->draft.layers, context, run->hidden_states);
    MOE_OP(step, copy, rnn_context(step, model->draft.weights),
           moe_view_rows(context, step->rows - 1, 1));
    for (size_t found = step->scratch_used; step->layer < moe_all_layers(shape); step->layer++) {
        const moe_layer *layer = model->layer[step->layer];
        mix_context(step, run, step->layer - shape->layers, context, run->hidden_states);
        layer->store(step, layer, context);
        moe_state_advance(&step->state, &model->states[step->layer], step->kv_type);
        step->scratch_used = found;
    }
}

static moe_view rows_of(const moe_draft_head_run *run, size_t first, size_t count) {
    return moe_view_rows(moe_view_part(run->hidden_states, 0, run->model->architecture.hidden),
                         first, count);
}

// The first row is the next token's and gives no draft, so it then holds the RNN's state.
static void run_block(moe_step *step, const moe_draft_head_run *run) {
    const dspark_head *head = run->model->draft.weights;
    const moe_inkling_end *end = run->model->end;
    moe_view block = rows_of(run, 0, step->rows), masks = rows_of(run, 1, step->rows - 1);
    moe_step_norm(step, rows_of(run, 0, 1), run->embeddings, end->embedding_norm,
                  step->architecture->epsilon);
    MOE_OP(step, copy, masks, moe_view_repeated(head->mask, masks.rows, 1, masks.width));
    moe_draft_head_run_layers(step, run);
    moe_step_norm(step, block, block, head->output_norm, epsilon_of(run));
    MOE_OP(step, scale, rows_of(run, 0, 1), 0);
}

// Moves the RNN on by one token, and returns its output.
static moe_view run_rnn(moe_step *step, const moe_draft_head_run *run, moe_view row,
                        moe_view context) {
    const dspark_head *head = run->model->draft.weights;
    size_t rank = head->rank, at = 0;
    moe_view state = moe_view_part(rows_of(run, 0, 1), 0, rank);
    moe_view inputs[] = {state, run->markov_row, row, context};
    moe_view joined = moe_step_scratch(step, 2 * (rank + row.width));
    for (size_t i = 0; i < MOE_COUNT(inputs); at += inputs[i++].width)
        MOE_OP(step, copy, moe_view_part(joined, at, inputs[i].width), inputs[i]);
    moe_view parts = moe_step_scratch(step, RNN_PARTS * rank);
    moe_view candidate = moe_view_part(parts, CANDIDATE * rank, rank);
    moe_step_project(step, parts, joined, &head->rnn);
    MOE_OP(step, add_bias, parts, head->rnn_bias);
    MOE_OP(step, activate, moe_view_part(parts, CANDIDATE * rank, 2 * rank), moe_soft_cap(1));
    MOE_OP(step, add, state, candidate, -1);
    moe_step_gate(step, state, moe_view_part(parts, GATE * rank, rank), MOE_ACT_SIGMOID);
    MOE_OP(step, add, state, candidate, 1);
    return moe_view_part(parts, OUTPUT * rank, rank);
}

static moe_view draft(moe_step *step, const moe_draft_head_run *run, size_t number) {
    const moe_architecture *shape = step->architecture;
    const dspark_head *head = run->model->draft.weights;
    moe_view context = rnn_context(step, head), row = rows_of(run, number + 1, 1);
    if (!number)
        run_block(step, run);
    step->rows = 1;
    moe_view correction = moe_step_scratch(step, row.width);
    moe_view logits = moe_view_rows(run->logits, 0, 1);
    moe_step_project(step, correction, run_rnn(step, run, row, context), &head->correction);
    MOE_OP(step, add_bias, correction, head->correction_bias);
    MOE_OP(step, add, correction, row, 1);
    moe_step_project(step, logits, correction, &run->model->lm_head);
    if (shape->logit_cap != 0)
        MOE_OP(step, activate, logits, moe_soft_cap(shape->logit_cap));
    return logits;
}

const moe_draft_head_kind moe_inkling_dspark = {bind, observe, draft, .drafts_ahead = true,
                                                .stores_block = true};
