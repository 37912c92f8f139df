#include "nn/hyper_layer.h"

#include "nn/feed_forward.h"

typedef struct {
    moe_layer base;
    moe_hyper_connection around_mixer, around_mlp;
    const float *mixer_norm;
    const moe_mixer *mixer;
    moe_feed_forward mlp;
} hyper_layer;

static void mix_tokens(moe_step *step, const hyper_layer *layer, const moe_layer *next,
                       moe_view hidden_states) {
    size_t found = step->scratch_used;
    moe_view in = moe_step_scratch(step, step->architecture->hidden);
    moe_view update = moe_step_scratch(step, in.width);
    moe_view shares = moe_hyper_connection_shares(step, &layer->around_mixer, hidden_states);
    moe_hyper_connection_read(step, in, hidden_states, shares);
    moe_sparse_mlp_prefetch_first(
        step, layer->base.experts || !next ? layer->base.experts : next->experts, in);
    moe_step_norm(step, in, in, layer->mixer_norm, step->architecture->epsilon);
    layer->mixer->run(step, layer->mixer, update, in);
    moe_hyper_connection_write(step, hidden_states, update, shares);
    step->scratch_used = found;
}

static void run(moe_step *step, const moe_layer *base, const moe_layer *next,
                moe_view hidden_states) {
    const hyper_layer *layer = (const hyper_layer *)base;
    mix_tokens(step, layer, next, hidden_states);
    hidden_states = moe_step_drop_unread(step, hidden_states);
    if (!step->rows)
        return;
    moe_view in = moe_step_scratch(step, step->architecture->hidden);
    moe_view update = moe_step_scratch(step, in.width);
    moe_view shares = moe_hyper_connection_shares(step, &layer->around_mlp, hidden_states);
    moe_hyper_connection_read(step, in, hidden_states, shares);
    moe_feed_forward_run(step, &layer->mlp, next, update, in);
    moe_hyper_connection_write(step, hidden_states, update, shares);
    moe_keep_mean_of_streams(step, hidden_states);
}

static void store(moe_step *step, const moe_layer *base, moe_view hidden_states) {
    const hyper_layer *layer = (const hyper_layer *)base;
    moe_view in = moe_step_scratch(step, step->architecture->hidden);
    moe_view shares = moe_hyper_connection_shares(step, &layer->around_mixer, hidden_states);
    moe_hyper_connection_read(step, in, hidden_states, shares);
    moe_step_norm(step, in, in, layer->mixer_norm, step->architecture->epsilon);
    layer->mixer->store(step, layer->mixer, in);
}

// A head that reads auxiliary hidden states has made the mixer's input itself.
static void store_context(moe_step *step, const moe_layer *base, moe_view context) {
    const hyper_layer *layer = (const hyper_layer *)base;
    layer->mixer->store(step, layer->mixer, context);
}

const moe_layer *moe_hyper_layer_bind(moe_binder *binder, const moe_decoder_config *config,
                                      const moe_hyper_connection_config *mixing) {
    size_t hidden = binder->architecture->hidden;
    hyper_layer *layer = moe_binder_alloc(binder, 1, sizeof *layer);
    if (!layer)
        return NULL;
    layer->base = (moe_layer){
        .run = run, .store = binder->architecture->draft.aux_hidden ? store_context : store};

    moe_hyper_connection_bind(binder, &layer->around_mixer, mixing, "hc_attn");
    moe_bind_norm(binder, &layer->mixer_norm, MOE_NAMES("input_layernorm", "attn_norm"), hidden);
    layer->mixer = config->mixer.bind(binder, config->mixer.config);
    moe_hyper_connection_bind(binder, &layer->around_mlp, mixing, "hc_ffn");
    layer->base.experts =
        moe_feed_forward_bind(binder, &layer->mlp, &config->sparse, &config->dense);
    return moe_failed(binder->error) ? NULL : &layer->base;
}
