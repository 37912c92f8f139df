#include "nn/decoder_layer.h"

#include "nn/gated_delta.h"
#include "nn/gqa.h"
#include "nn/mla.h"
#include "nn/moe.h"

typedef struct {
    moe_mixer mixer;
    const float *mixer_norm;
    union {
        moe_gqa attention;
        moe_mla latent;
        moe_gated_delta delta;
    };

    bool sparse;
    moe_sparse_mlp moe;
    const float *dense_norm;
    moe_mlp dense;
} decoder_layer;

static const moe_names DENSE[MOE_EXPERT_MATRICES] = {
    {"mlp.gate_proj", "ffn_gate"}, {"mlp.up_proj", "ffn_up"}, {"mlp.down_proj", "ffn_down"}};

void *moe_decoder_layer_bind(moe_binder *binder) {
    const moe_architecture *model = binder->architecture;
    decoder_layer *layer = moe_binder_alloc(binder, 1, sizeof *layer);
    if (!layer)
        return NULL;
    layer->mixer = model->layer[binder->layer].mixer;
    layer->sparse = model->layer[binder->layer].sparse;

    moe_bind_norm(binder, &layer->mixer_norm, MOE_NAMES("input_layernorm", "attn_norm"),
                  model->hidden);
    if (layer->mixer == MOE_MIXER_GQA)
        moe_gqa_bind(binder, &layer->attention);
    else if (layer->mixer == MOE_MIXER_MLA)
        moe_mla_bind(binder, &layer->latent);
    else
        moe_gated_delta_bind(binder, &layer->delta);

    moe_bind_norm(binder, layer->sparse ? &layer->moe.norm : &layer->dense_norm,
                  MOE_NAMES("post_attention_layernorm", "ffn_norm|post_attention_norm"),
                  model->hidden);
    if (layer->sparse)
        moe_sparse_mlp_bind(binder, &layer->moe);
    else
        moe_mlp_bind(binder, &layer->dense, DENSE, model->intermediate_size);
    return moe_failed(binder->fault) ? NULL : layer;
}

static void feed_forward(moe_step *step, const decoder_layer *layer, const decoder_layer *following,
                         moe_view residual) {
    const moe_architecture *model = step->architecture;
    moe_view update = moe_step_scratch(step, model->hidden);
    if (layer->sparse) {
        moe_sparse_mlp_run(step, &layer->moe,
                           following && following->sparse ? &following->moe : NULL, update,
                           residual);
    } else {
        moe_view in = moe_step_scratch(step, model->hidden);
        MOE_OP(step, norm, in, residual, layer->dense_norm, model->epsilon);
        moe_mlp_run(step, &layer->dense, update, in);
    }
    MOE_OP(step, add, residual, update, model->residual_scale);
}

void moe_decoder_layer_run(moe_step *step, const void *weights, const void *next,
                           moe_view residual) {
    const moe_architecture *model = step->architecture;
    const decoder_layer *layer = weights, *following = next;
    const decoder_layer *first = layer->sparse ? layer : following;
    moe_sparse_mlp_prefetch_first(step, first && first->sparse ? &first->moe : NULL, residual);

    size_t found = step->scratch_used;
    moe_view update = moe_step_scratch(step, model->hidden);
    moe_view in = moe_step_scratch(step, model->hidden);
    MOE_OP(step, norm, in, residual, layer->mixer_norm, model->epsilon);
    if (layer->mixer == MOE_MIXER_GQA)
        moe_gqa_run(step, &layer->attention, update, in, (moe_selected_groups){0});
    else if (layer->mixer == MOE_MIXER_MLA)
        moe_mla_run(step, &layer->latent, update, in);
    else
        moe_gated_delta_run(step, &layer->delta, update, in);
    MOE_OP(step, add, residual, update, model->residual_scale);
    step->scratch_used = found;

    residual = moe_step_drop_unread(step, residual);
    if (step->rows)
        feed_forward(step, layer, following, residual);
}

void moe_decoder_layer_store(moe_step *step, const void *weights, moe_view residual) {
    const decoder_layer *layer = weights;
    moe_view in = moe_step_scratch(step, residual.width);
    MOE_OP(step, norm, in, residual, layer->mixer_norm, step->architecture->epsilon);
    if (layer->mixer == MOE_MIXER_MLA)
        moe_mla_store(step, &layer->latent, in);
    else
        moe_gqa_store(step, &layer->attention, in);
}
