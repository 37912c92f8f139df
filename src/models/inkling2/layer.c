#include "models/inkling2/layer.h"

#include <stdio.h>

#include "models/inkling2/depth.h"
#include "nn/aux_hidden.h"

typedef struct {
    moe_layer base;
    size_t index;
    size_t blocks; // that are finished when the layer begins
    bool starts_block;
    const float *embedding_norm; // only in layer 0, which mixes nothing before its attention
    // A full layer has a query and a norm for each input of its attention, and a sliding one shares
    // the first.
    const float *attention_queries, *attention_norms[MOE_INKLING_MLP];
    const float *mlp_query;
    moe_inkling_message_gate gates[MOE_INKLING_INPUTS];
    moe_inkling_attention attention;
    moe_sparse_mlp experts;
    moe_inkling_convolution after_attention, after_mlp;
} inkling_layer;

static moe_view streams(const moe_step *step, moe_view hidden_states, size_t first, size_t count) {
    size_t hidden = step->architecture->hidden;
    return moe_view_part(hidden_states, first * hidden, count * hidden);
}

static moe_view last_iteration(const moe_step *step, moe_view hidden_states) {
    const moe_architecture *shape = step->architecture;
    return moe_view_part(hidden_states, shape->streams * shape->hidden,
                         shape->carried - shape->draft.aux_hidden * shape->hidden);
}

static moe_view attention_input(moe_step *step, const inkling_layer *layer, size_t input,
                                moe_view hidden_states) {
    size_t own = layer->attention.config.window ? 0 : input;
    moe_view in = moe_step_scratch(step, step->architecture->hidden);
    moe_view sources = streams(step, hidden_states, 0, layer->blocks + 1);
    if (layer->index)
        moe_inkling_mix(step, in, sources,
                        moe_floats_after(layer->attention_queries, own * in.width));
    if (step->iteration)
        moe_inkling_gate_run(step, &layer->gates[input], in, last_iteration(step, hidden_states));
    moe_step_norm(step, in, layer->index ? in : sources, layer->attention_norms[own],
                  step->architecture->epsilon);
    return in;
}

static void attend(moe_step *step, const inkling_layer *layer, moe_view hidden_states,
                   moe_view sum) {
    size_t found = step->scratch_used;
    bool one_input = layer->attention.config.window && !step->iteration;
    moe_view in[MOE_INKLING_MLP], out = moe_step_scratch(step, sum.width);
    for (size_t i = 0; i < MOE_COUNT(in); i++)
        in[i] = i && one_input ? in[0] : attention_input(step, layer, i, hidden_states);
    moe_inkling_attention_run(step, &layer->attention, out, in[MOE_INKLING_QUERY],
                              in[MOE_INKLING_KEY], in[MOE_INKLING_VALUE]);
    moe_inkling_convolve(step, &layer->after_attention, in[0], out, (moe_view){0});
    if (layer->starts_block)
        MOE_OP(step, copy, sum, in[0]);
    else
        MOE_OP(step, add, sum, in[0], 1);
    step->scratch_used = found;
}

// From the first `count` streams.
static void mlp_input(moe_step *step, const inkling_layer *layer, moe_view in,
                      moe_view hidden_states, size_t count, bool with_message) {
    moe_inkling_mix(step, in, streams(step, hidden_states, 0, count), layer->mlp_query);
    if (with_message)
        moe_inkling_gate_run(step, &layer->gates[MOE_INKLING_MLP], in,
                             last_iteration(step, hidden_states));
    moe_step_norm(step, in, in, layer->experts.norm, step->architecture->epsilon);
}

// Layers weigh the streams quite differently, so the prefetch uses the next layer's own mix, of
// those that it will have seen before its attention. At the loop's turn its message is not there
// yet.
static const moe_sparse_mlp *estimate_next(moe_step *step, const inkling_layer *layer,
                                           const inkling_layer *next, moe_view in,
                                           moe_view hidden_states) {
    if (!next || !moe_sparse_mlp_to_prefetch(step, &layer->experts, &next->experts))
        return NULL;
    bool with_message = step->iteration && next->index > layer->index && !step->next_is_streamed &&
                        next->gates[MOE_INKLING_MLP].rank;
    mlp_input(step, next, in, hidden_states, next->blocks + 1, with_message);
    return &next->experts;
}

// The convolution after the experts has state, so the last layer cannot drop its unread rows.
static void run(moe_step *step, const moe_layer *base, const moe_layer *next,
                moe_view hidden_states) {
    const inkling_layer *layer = (const inkling_layer *)base;
    const moe_architecture *shape = step->architecture;
    size_t running = layer->blocks + layer->starts_block;
    moe_view sum = streams(step, hidden_states, running, 1);
    if (!layer->index) {
        moe_view embedding = streams(step, hidden_states, 0, 1);
        moe_step_norm(step, embedding, embedding, layer->embedding_norm, shape->epsilon);
        moe_sparse_mlp_prefetch_first(step, &layer->experts, embedding);
    }
    moe_view messages = last_iteration(step, hidden_states);
    if (step->iteration && layer->index == shape->loop.first)
        MOE_OP(step, copy, messages,
               streams(step, hidden_states, running, messages.width / shape->hidden));
    moe_view kept = moe_layer_aux_hidden(step, hidden_states);
    if (kept.width)
        MOE_OP(step, copy, kept, streams(step, hidden_states, layer->blocks, 1));
    attend(step, layer, hidden_states, sum);

    moe_view in = moe_step_scratch(step, sum.width), out = moe_step_scratch(step, sum.width);
    const moe_sparse_mlp *prefetched =
        estimate_next(step, layer, (const inkling_layer *)next, out, hidden_states);
    mlp_input(step, layer, in, hidden_states, running + 1, step->iteration);
    moe_sparse_mlp_apply(step, &layer->experts, prefetched, out, in, out);
    moe_inkling_convolve(step, &layer->after_mlp, in, out, (moe_view){0});
    MOE_OP(step, add, sum, in, 1);
}

// The published checkpoints keep these apart from the layers, and count the first kind from
// layer 1.
static void bind_from_trunk(moe_binder *binder, inkling_layer *layer) {
    size_t hidden = binder->architecture->hidden, index = layer->index;
    char hub[MOE_NAME_BYTES], gguf[MOE_NAME_BYTES];
    moe_binder_enter(binder, "%s", binder->trunk);
    if (index) {
        snprintf(hub, sizeof hub, "attn_res.attn_queries.%zu|layers.%zu.attention_input.query",
                 index - 1, index);
        snprintf(gguf, sizeof gguf, "blk.%zu.attn_res_query", index);
        moe_bind_vector(binder, &layer->attention_queries, MOE_NAMES(hub, gguf),
                        layer->attention.config.window ? 1 : MOE_INKLING_MLP, hidden,
                        MOE_AS_STORED);
    } else {
        moe_bind_norm(binder, &layer->embedding_norm, MOE_INKLING_EMBEDDING_NORM, hidden);
    }
    snprintf(hub, sizeof hub, "attn_res.mlp_queries.%zu|layers.%zu.mlp_input.query", index, index);
    snprintf(gguf, sizeof gguf, "blk.%zu.ffn_res_query", index);
    moe_bind_vector(binder, &layer->mlp_query, MOE_NAMES(hub, gguf), 1, hidden, MOE_AS_STORED);
    for (size_t i = 0; i < MOE_INKLING_INPUTS && layer->gates[i].rank; i++)
        moe_inkling_gate_bind_query(binder, &layer->gates[i], i);
}

const moe_layer *moe_inkling_layer_bind(moe_binder *binder,
                                        const moe_inkling_layer_config *config) {
    static const moe_names ONE_NORM = {"attn_norm|input_layernorm", "attn_norm"},
                           NORMS[] = {{"q_input_norm|q_input_layernorm", "attn_q_inp_norm"},
                                      {"k_input_norm|k_input_layernorm", "attn_k_inp_norm"},
                                      {"v_input_norm|v_input_layernorm", "attn_v_inp_norm"}};
    size_t hidden = binder->architecture->hidden;
    inkling_layer *layer = moe_binder_alloc(binder, 1, sizeof *layer);
    if (!layer)
        return NULL;
    *layer = (inkling_layer){.base = {.run = run, .experts = &layer->experts},
                             .index = binder->layer,
                             .blocks = moe_ceil_div(binder->layer, config->block_size),
                             .starts_block = binder->layer % config->block_size == 0,
                             .after_attention.kernel_size = config->attention.kernel_size,
                             .after_mlp.kernel_size = config->attention.kernel_size};
    bool sliding = config->attention.window;
    for (size_t i = 0; i < (sliding ? 1 : MOE_COUNT(NORMS)); i++)
        moe_bind_norm(binder, &layer->attention_norms[i], sliding ? ONE_NORM : NORMS[i], hidden);
    for (size_t i = 0; i < MOE_INKLING_INPUTS && config->gate_rank; i++)
        moe_inkling_gate_bind(binder, &layer->gates[i], i, config->gate_rank);
    moe_inkling_attention_bind(binder, &layer->attention, &config->attention);
    moe_inkling_convolution_bind(binder, &layer->after_attention,
                                 MOE_NAMES("attn_sconv", "attn_post_conv"), hidden);
    moe_bind_norm(binder, &layer->experts.norm,
                  MOE_NAMES("mlp_norm|post_attention_layernorm", "ffn_norm"), hidden);
    moe_sparse_mlp_bind(binder, &layer->experts, &config->experts);
    moe_inkling_convolution_bind(binder, &layer->after_mlp, MOE_NAMES("mlp_sconv", "ffn_post_conv"),
                                 hidden);
    bind_from_trunk(binder, layer);
    return moe_failed(binder->error) ? NULL : &layer->base;
}
