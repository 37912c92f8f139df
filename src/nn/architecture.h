// A model's shape: all that the runtime needs to know of it. Each block keeps its own config.
#pragma once

#include "experts/layer_loop.h"
#include "ops/ops.h"

enum { MOE_MAX_LAYERS = 1024, MOE_MAX_EXPERTS = 1 << 14, MOE_MAX_ROPES = 4 };

typedef struct {
    size_t first, end;
} moe_layer_range;

enum { MOE_MAX_AUX_HIDDEN = 8, MOE_MAX_DRAFT_LAYERS = 8, MOE_MAX_DRAFTS = 64 };

// The draft head; all zero while none is bound.
typedef struct {
    size_t layers; // numbered on from the trunk's
    size_t most;   // drafts in a row
    size_t block;  // rows that it runs at once
    bool has_noise_token;
    size_t noise_token;
    // A head may read auxiliary hidden states, taken from the layers at these depths of the trunk.
    // They travel to it as the last of the carried numbers.
    size_t aux_hidden, aux_depths[MOE_MAX_AUX_HIDDEN];
} moe_draft_config;

// How it is known whether a converter has added the 1 of a zero-centred norm to its weights.
typedef enum {
    MOE_NORMS_PLAIN, // the family has no such norms, or the weights are not at hand
    MOE_NORMS_BY_CONFIG,
    MOE_NORMS_BY_LAYOUT,
    MOE_NORMS_BY_PACKING,
    MOE_NORMS_BY_AVERAGE,
    MOE_NORMS_IN_DOUBT, // the average fits neither well
} moe_norms_ground;

typedef struct {
    size_t layers, hidden, vocabulary, context;
    size_t padding_rows; // of the embedding and the LM head, past the vocabulary
    float epsilon;       // of RMSNorm
    bool has_image_token;
    size_t image_token;
    bool has_mrope;          // see nn/mrope.h
    size_t mrope_section[3]; // the pairs that turn by each of a token's positions
    bool tied_lm_head;
    bool norms_add_one; // a norm's stored weight w stands for 1 + w
    moe_norms_ground norms_ground;
    float norms_mean; // of the stored weights, where that is the ground
    float embedding_scale, logit_scale;
    float logit_cap; // unless 0, logits become cap * tanh(logit / cap)

    // A row of hidden states passes from layer to layer as `streams` residual streams of `hidden`
    // numbers each, followed by `carried` numbers whose meaning is the family's.
    size_t streams, carried;

    // A joined layer uses what earlier layers computed in the same step, such as their KV cache or
    // the positions that they selected, and so stays on their back end.
    bool joined[MOE_MAX_LAYERS];
    size_t shared_indexes; // for each row: room in which a layer leaves its selection for those
    // A cluster may still cut between joined layers. What they share then crosses the cut in
    // `handover` more carried numbers, which begin at `handover_at` in a row. They need not be
    // floats. On one machine `handover` is 0.
    size_t handover, handover_at;

    moe_layer_loop loop; // no back end and no machine takes over within it

    moe_draft_config draft;
} moe_architecture;

static inline size_t moe_hidden_states_width(const moe_architecture *model) {
    return model->streams * model->hidden + model->carried;
}

static inline size_t moe_all_layers(const moe_architecture *model) {
    return model->layers + model->draft.layers;
}

// The layers that a token passes through, counting each time.
static inline size_t moe_depth(const moe_architecture *model) {
    return moe_loop_depth(model->loop, model->layers, 0);
}

// The first layer from `layer` on with which another back end of this machine may take over.
static inline size_t moe_next_cut(const moe_architecture *model, size_t layer) {
    while (layer < model->layers && (model->joined[layer] || moe_loop_spans(model->loop, layer)))
        layer++;
    return layer;
}
