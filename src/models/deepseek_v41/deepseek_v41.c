// DeepSeek V4.1: sliding-window attention with a compressed history, and a mixture of experts,
// between hyper-connected streams, with Engram tables ahead of some layers.
#include "models/block_config.h"
#include "models/deepseek_v4/common.h"
#include "models/deepseek_v4/dspark.h"
#include "models/deepseek_v41/config.h"
#include "models/deepseek_v41/engram.h"

// The stages of the draft head are such layers too.
typedef struct {
    moe_layer base;
    const moe_engram *engram, *latest_engram;
    moe_hyper_connection around_attention, around_mlp;
    const float *attention_norm;
    moe_windowed_attention attention;
    moe_sparse_mlp sparse;
} v41_layer;

// The shares that a sublayer works out for reading are those of the next, so a row's hidden states
// carry them along, after its streams.
static moe_view carried_shares(const moe_architecture *shape, moe_view hidden_states) {
    return moe_view_part(hidden_states, shape->streams * shape->hidden, shape->streams);
}

static void read_streams(moe_step *step, moe_view in, moe_view hidden_states) {
    moe_hyper_connection_read(step, in, hidden_states,
                              carried_shares(step->architecture, hidden_states));
}

static void write_streams(moe_step *step, const moe_hyper_connection *weights,
                          moe_view hidden_states, moe_view update) {
    size_t found = step->scratch_used;
    moe_view shares = moe_hyper_connection_shares(step, weights, hidden_states);
    moe_view carried = carried_shares(step->architecture, hidden_states);
    moe_hyper_connection_write(step, hidden_states, update, shares);
    MOE_OP(step, copy, carried, moe_view_part(shares, 0, carried.width));
    step->scratch_used = found;
}

static void attend(moe_step *step, const v41_layer *layer, moe_view hidden_states) {
    size_t found = step->scratch_used;
    moe_view in = moe_step_scratch(step, step->architecture->hidden);
    moe_view update = moe_step_scratch(step, in.width);
    read_streams(step, in, hidden_states);
    moe_sparse_mlp_prefetch_first(step, &layer->sparse, in);
    moe_step_norm(step, in, in, layer->attention_norm, step->architecture->epsilon);
    moe_windowed_attention_run(step, &layer->attention, update, in);
    write_streams(step, &layer->around_attention, hidden_states, update);
    step->scratch_used = found;
}

static void feed_forward(moe_step *step, const v41_layer *layer, const moe_layer *next,
                         moe_view hidden_states) {
    moe_view in = moe_step_scratch(step, step->architecture->hidden);
    moe_view update = moe_step_scratch(step, in.width);
    read_streams(step, in, hidden_states);
    moe_sparse_mlp_run(step, &layer->sparse, next ? next->experts : NULL, update, in);
    write_streams(step, &layer->around_mlp, hidden_states, update);
}

static void run_layer(moe_step *step, const moe_layer *base, const moe_layer *next,
                      moe_view hidden_states) {
    const v41_layer *layer = (const v41_layer *)base;
    if (layer->engram)
        moe_engram_run(step, layer->engram,
                       moe_residual_streams(step->architecture, hidden_states));
    moe_keep_mean_of_streams(step, hidden_states);
    attend(step, layer, hidden_states);
    hidden_states = moe_step_drop_unread(step, hidden_states);
    if (step->rows)
        feed_forward(step, layer, next, hidden_states);
}

static void store(moe_step *step, const moe_layer *base, moe_view context) {
    moe_mqa_observe(step, &((const v41_layer *)base)->attention.mqa, context);
}

static const moe_layer *bind_layer(moe_binder *binder, const moe_config *config) {
    moe_hyper_connection_config mixing = moe_config_hyper_connection(config);
    moe_windowed_config attention = moe_deepseek_v41_attention(config, binder);
    moe_engram_config engram = moe_deepseek_v41_engram(config, binder);
    moe_sparse_mlp_config experts = moe_deepseek_v41_experts(config, binder);
    size_t hidden = binder->architecture->hidden;
    const v41_layer *before = (const v41_layer *)binder->previous;
    const moe_engram *earlier = before ? before->latest_engram : NULL;
    v41_layer *layer = moe_binder_alloc(binder, 1, sizeof *layer);
    if (!layer)
        return NULL;
    layer->base = (moe_layer){.run = run_layer, .store = store, .experts = &layer->sparse};
    layer->engram = moe_engram_bind(binder, &engram, earlier);
    layer->latest_engram = layer->engram ? layer->engram : earlier;

    moe_hyper_connection_bind(binder, &layer->around_attention, &mixing, "hc_attn");
    moe_bind_norm(binder, &layer->attention_norm, MOE_NAMES("attn_norm", "attn_norm"), hidden);
    moe_windowed_attention_bind(binder, &layer->attention, &attention,
                                before ? &before->attention : NULL);
    moe_hyper_connection_bind(binder, &layer->around_mlp, &mixing, "hc_ffn");
    moe_bind_norm(binder, &layer->sparse.norm, MOE_NAMES("ffn_norm", "ffn_norm"), hidden);
    moe_sparse_mlp_bind(binder, &layer->sparse, &experts);
    moe_binder_skip(binder, MOE_NAMES("", "exp_probs_b_vl.bias")); // routes images
    return &layer->base;
}

// The first sublayer reads the first stream alone.
static void start_carried(const moe_architecture *shape, float *shares) {
    (void)shape;
    shares[0] = 1;
}

static void run_end(moe_step *step, const void *end, moe_view hidden, moe_view hidden_states) {
    (void)end;
    read_streams(step, hidden, hidden_states);
}

// As in mlx-lm; transformers lacks this family.
static const moe_default DEFAULTS[] = {
    {"max_position_embeddings", 1048576}, {"rms_norm_eps", 1e-20}, {"swiglu_limit", 10}, {0}};

const moe_family moe_family_deepseek_v41 = {
    .model_type = "deepseek_v41",
    .defaults = DEFAULTS,
    .gguf_architecture = "deepseek41",
    .translate_gguf = moe_deepseek_v41_translate_gguf,
    .tensors = MOE_DEEPSEEK_V4_TENSORS,
    .read_shape = moe_deepseek_v41_read_shape,
    .bind_layer = bind_layer,
    .start_carried = start_carried,
    .run_end = run_end,
    .draft_head = &moe_dspark,
};
