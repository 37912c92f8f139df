// DeepSeek V4.1: windowed attention with a compressed history and a mixture of experts, between
// hyper-connected streams, with Engram tables ahead of some layers.
#include "models/deepseek_v41/deepseek_v41.h"

#include "models/deepseek_v41/config.h"
#include "models/deepseek_v41/dspark.h"

typedef moe_deepseek_v41_layer layer_weights;

static void *bind_layer(moe_binder *binder) {
    size_t hidden = binder->architecture->hidden;
    const layer_weights *before = binder->layer ? binder->layers_bound[binder->layer - 1] : NULL;
    const moe_engram *earlier = before ? before->latest_engram : NULL;
    layer_weights *layer = moe_binder_alloc(binder, 1, sizeof *layer);
    if (!layer)
        return NULL;
    layer->engram = moe_engram_bind(binder, earlier);
    layer->latest_engram = layer->engram ? layer->engram : earlier;

    moe_hyper_connection_bind(binder, &layer->around_attention, "hc_attn");
    moe_bind_norm(binder, &layer->attention_norm, MOE_NAMES("attn_norm", ""), hidden);
    moe_windowed_attention_bind(binder, &layer->attention, before ? &before->attention : NULL);
    moe_hyper_connection_bind(binder, &layer->around_moe, "hc_ffn");
    moe_bind_norm(binder, &layer->moe.norm, MOE_NAMES("ffn_norm", ""), hidden);
    moe_sparse_mlp_bind(binder, &layer->moe);
    return layer;
}

static void attend(moe_step *step, const layer_weights *layer, moe_view hidden_states) {
    const moe_architecture *model = step->architecture;
    size_t found = step->scratch_used;
    moe_view in = moe_step_scratch(step, model->hidden);
    moe_view update = moe_step_scratch(step, model->hidden);
    moe_hyper_connection_read(step, in, hidden_states);
    moe_sparse_mlp_prefetch_first(step, &layer->moe, in);
    MOE_OP(step, norm, in, in, layer->attention_norm, model->epsilon);
    moe_windowed_attention_run(step, &layer->attention, update, in);
    moe_hyper_connection_write(step, &layer->around_attention, hidden_states, update);
    step->scratch_used = found;
}

static void feed_forward(moe_step *step, const layer_weights *layer, const layer_weights *following,
                         moe_view hidden_states) {
    moe_view in = moe_step_scratch(step, step->architecture->hidden);
    moe_view update = moe_step_scratch(step, in.width);
    moe_hyper_connection_read(step, in, hidden_states);
    moe_sparse_mlp_run(step, &layer->moe, following ? &following->moe : NULL, update, in);
    moe_hyper_connection_write(step, &layer->around_moe, hidden_states, update);
}

static void run_layer(moe_step *step, const void *weights, const void *next,
                      moe_view hidden_states) {
    const layer_weights *layer = weights;
    if (layer->engram)
        moe_engram_run(step, layer->engram,
                       moe_residual_streams(step->architecture, hidden_states));
    moe_dspark_keep_aux_hidden(step, hidden_states);
    attend(step, layer, hidden_states);
    hidden_states = moe_step_drop_unread(step, hidden_states);
    if (step->rows)
        feed_forward(step, layer, next, hidden_states);
}

// The first sublayer reads the first stream alone.
static void start_carried(const moe_architecture *model, float *shares) {
    (void)model;
    shares[0] = 1;
}

static void *bind_end(moe_binder *binder) {
    const float **norm = moe_binder_alloc(binder, 1, sizeof *norm);
    if (norm)
        moe_bind_norm(binder, norm, MOE_NAMES("norm", ""), binder->architecture->hidden);
    return norm;
}

static void run_end(moe_step *step, const void *weights, moe_view hidden, moe_view hidden_states) {
    moe_hyper_connection_read(step, hidden, hidden_states);
    MOE_OP(step, norm, hidden, hidden, *(const float *const *)weights, step->architecture->epsilon);
}

// As in mlx-lm; transformers lacks this family.
static const moe_default DEFAULTS[] = {
    {"max_position_embeddings", 1048576}, {"swiglu_limit", 10}, {0}};

const moe_family moe_deepseek_v41 = {.model_type = "deepseek_v41",
                                     .defaults = DEFAULTS,
                                     .read_config = moe_read_deepseek_v41_config,
                                     .bind_layer = bind_layer,
                                     .run_layer = run_layer,
                                     .start_carried = start_carried,
                                     .bind_end = bind_end,
                                     .run_end = run_end,
                                     .draft_head = &moe_dspark};
