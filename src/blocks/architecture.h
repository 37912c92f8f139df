// A model's dimensions and choices, as its family reads them from the config.
#pragma once

#include "ops/ops.h"

enum { MOE_MAX_LAYERS = 1024 };

typedef enum { MOE_ROPE_PLAIN, MOE_ROPE_LINEAR, MOE_ROPE_YARN, MOE_ROPE_LLAMA3 } moe_rope_scaling;

typedef struct {
    size_t width; // of the part of a head that rotates
    moe_pairs pairs;
    double theta;
    moe_rope_scaling scaling;
    double factor, original_context;
    // Pairs that turn more often than `fast_turns` within the original context keep their
    // frequency; those that turn less often than `slow_turns` are slowed by the whole factor.
    double fast_turns, slow_turns;
    bool whole_pairs; // YaRN rounds the ends of its ramp outwards
    double magnitude;
} moe_rope_config;

typedef enum { MOE_QK_PLAIN, MOE_QK_NORM_HEADS, MOE_QK_NORM_WHOLE } moe_qk_norm;

typedef struct {
    size_t heads, kv_heads, head_width;
    moe_qk_norm qk_norm;
    bool biased;
    bool gated; // each query head is followed by a sigmoid gate for its output
    float clip; // bound on queries, keys and values; 0 for none
    float scale;
} moe_attention_config;

typedef struct {
    size_t heads;
    size_t query_rank;                     // 0 where queries are projected directly
    size_t latent, key_width, value_width; // the key's width is without its rotating part
    float scale;
} moe_latent_config;

typedef struct {
    size_t key_heads, value_heads, key_width, value_width, taps;
    bool tiled_heads;
    moe_gate gate; // of the output
} moe_delta_config;

typedef struct {
    size_t experts, inner;
    size_t shared_inner; // 0 without a shared expert
    bool shared_gated, biased;
    float limit; // on both inputs of every expert's SwiGLU; 0 for none
    moe_routing routing;
} moe_mixture_config;

// An indexer over groups of `ratio` positions, of which a row attends to `groups`; 0 for all.
typedef struct {
    size_t heads, width, ratio, groups;
} moe_group_index_config;

// The n-grams from 2 to `longest` tokens each hash to `heads_each` rows of a table.
typedef struct {
    size_t longest, heads_each;
    size_t width; // of a token's rows side by side
    size_t taps, end_of_text;
} moe_ngram_config;

typedef enum { MOE_MIXER_ATTENTION, MOE_MIXER_LATENT, MOE_MIXER_DELTA } moe_mixer;

typedef struct {
    size_t layers, hidden, vocabulary, context;
    float epsilon;
    bool tied_head;
    bool norms_add_one; // a norm's stored weight w stands for 1 + w
    float embedding_scale, residual_scale, logit_scale;

    // A row passes from layer to layer as `streams` residual streams, then `carried` numbers.
    size_t streams, carried;

    moe_rope_config rope, second_rope; // the second has a width of 0 in most families
    moe_attention_config attention;
    moe_latent_config latent;
    moe_delta_config delta;
    moe_mixture_config mixture;
    moe_group_index_config group_index;
    moe_ngram_config ngram;
    size_t dense_inner;
    size_t gate_rank; // of gated residual streams

    struct {
        moe_mixer mixer;
        bool sparse, has_table;
        bool joined; // it uses the state of earlier layers, so no cut may come just before it
    } layer[MOE_MAX_LAYERS];
} moe_architecture;

static inline size_t moe_flow_width(const moe_architecture *model) {
    return model->streams * model->hidden + model->carried;
}

// The first layer from `layer` on with which another back end or machine may take over.
static inline size_t moe_next_cut(const moe_architecture *model, size_t layer) {
    while (layer < model->layers && model->layer[layer].joined)
        layer++;
    return layer;
}
