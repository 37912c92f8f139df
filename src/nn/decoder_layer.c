#include "nn/decoder_layer.h"

#include "nn/feed_forward.h"

typedef struct {
    moe_layer base;
    const float *mixer_norm;
    const moe_mixer *mixer;
    moe_feed_forward mlp;
    float residual_scale;
} decoder_layer;

static moe_view mixer_input(moe_step *step, const decoder_layer *layer, moe_view residual) {
    moe_view in = moe_step_scratch(step, residual.width);
    moe_step_norm(step, in, residual, layer->mixer_norm, step->architecture->epsilon);
    return in;
}

static void run(moe_step *step, const moe_layer *base, const moe_layer *next,
                moe_view hidden_states) {
    const decoder_layer *layer = (const decoder_layer *)base;
    moe_view residual = moe_view_part(hidden_states, 0, step->architecture->hidden);
    moe_sparse_mlp_prefetch_first(step, base->experts || !next ? base->experts : next->experts,
                                  residual);
    size_t found = step->scratch_used;
    moe_view update = moe_step_scratch(step, residual.width);
    layer->mixer->run(step, layer->mixer, update, mixer_input(step, layer, residual));
    MOE_OP(step, add, residual, update, layer->residual_scale);
    step->scratch_used = found;

    residual = moe_step_drop_unread(step, residual);
    if (!step->rows)
        return;
    update = moe_step_scratch(step, residual.width);
    moe_feed_forward_run(step, &layer->mlp, next, update, residual);
    MOE_OP(step, add, residual, update, layer->residual_scale);
}

static void store(moe_step *step, const moe_layer *base, moe_view hidden_states) {
    const decoder_layer *layer = (const decoder_layer *)base;
    moe_view residual = moe_view_part(hidden_states, 0, step->architecture->hidden);
    layer->mixer->store(step, layer->mixer, mixer_input(step, layer, residual));
}

const moe_layer *moe_decoder_layer_bind(moe_binder *binder, const moe_decoder_config *config) {
    size_t hidden = binder->architecture->hidden;
    decoder_layer *layer = moe_binder_alloc(binder, 1, sizeof *layer);
    if (!layer)
        return NULL;
    layer->base = (moe_layer){.run = run, .store = store};
    layer->residual_scale = config->residual_scale ? *config->residual_scale : 1;

    moe_bind_norm(binder, &layer->mixer_norm, MOE_NAMES("input_layernorm", "attn_norm"), hidden);
    layer->mixer = config->mixer.bind(binder, config->mixer.config);
    layer->base.experts =
        moe_feed_forward_bind(binder, &layer->mlp, &config->sparse, &config->dense);
    return moe_failed(binder->error) ? NULL : &layer->base;
}
