// A model's dimensions and choices, as its family reads them from the config.
#pragma once

#include "ops/ops.h"

enum { MOE_MAX_LAYERS = 1024, MOE_MAX_EXPERTS = 1 << 14 };

typedef struct {
    size_t first, end;
} moe_layer_range;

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
    size_t heads, kv_heads, head_dim;
    moe_qk_norm qk_norm;
    bool biased;
    bool gated; // each query head is followed by a sigmoid gate for its output
    float clip; // bound on queries, keys and values; 0 for none
    float scale;
} moe_gqa_config;

typedef struct {
    size_t heads;
    size_t query_rank;                     // 0 where queries are projected directly
    size_t latent, key_width, value_width; // the key's width is without its rotating part
    float scale;
} moe_mla_config;

typedef struct {
    size_t key_heads, value_heads, key_width, value_width, kernel_size;
    bool tiled_heads;
    moe_gate gate; // of the output
} moe_gated_delta_config;

typedef struct {
    uint16_t ratio;  // positions to a compressed row; 0 for a layer with its window alone
    bool compresses; // otherwise it reads the rows of the latest layer that does
    bool indexes;    // otherwise it takes the picks of the latest layer that does
} moe_windowed_layer;

typedef struct {
    size_t heads, width, query_rank, window;
    size_t groups, output_rank; // of the first half of the output projection
    size_t index_heads, index_width, top_k;
    // The indexer of `block_layer` keeps `blocks` blocks of rows, if any, for the later ones.
    size_t block_layer, block, blocks;
    moe_windowed_layer layer[MOE_MAX_LAYERS];
} moe_windowed_config;

enum { MOE_MAX_ENGRAM_TABLES = 16, MOE_MAX_ENGRAM_ORDER = 8, MOE_MAX_ENGRAM_HEADS = 32 };

typedef struct {
    size_t tables, layers[MOE_MAX_ENGRAM_TABLES], rows[MOE_MAX_ENGRAM_TABLES];
    size_t longest;                  // n-grams have from 2 to this many tokens
    size_t heads, least_rows, width; // for each size of n-gram
    size_t classes, padding;         // of tokens; the token that stands before the first
} moe_engram_config;

// Whether a mixture's tensors are named as in transformers, or as in DeepSeek's own code.
typedef enum { MOE_NAMED_MLP, MOE_NAMED_FFN } moe_sparse_mlp_naming;

typedef struct {
    moe_sparse_mlp_naming naming;
    size_t experts, intermediate_size;
    size_t shared_intermediate_size; // 0 without a shared expert
    bool shared_gated, biased;
    float limit; // on both inputs of every expert's SwiGLU; 0 for none
    moe_routing routing;
} moe_sparse_mlp_config;

// An indexer over groups of `ratio` positions, of which a row attends to `groups`; 0 for all.
typedef struct {
    size_t heads, width, ratio, groups;
} moe_group_index_config;

// The n-grams from 2 to `longest` tokens each hash to `heads_each` rows of a table.
typedef struct {
    size_t longest, heads_each;
    size_t width; // of a token's rows side by side
    size_t kernel_size, end_of_text;
} moe_ngram_config;

enum { MOE_MAX_AUX_HIDDEN = 8, MOE_MAX_DRAFT_LAYERS = 8, MOE_MAX_DRAFTS = 64 };

// The draft head; all zero while none is bound.
typedef struct {
    size_t layers; // numbered on from the trunk's
    size_t most;   // drafts in a row
    size_t block;  // rows that it runs at once
    bool has_noise_token;
    size_t noise_token;
    // The mean of the streams at the entry of each tapped layer ends the carried numbers.
    size_t aux_hidden, aux_layers[MOE_MAX_AUX_HIDDEN];
    size_t link_rank;
    bool input_norms_add_one; // converters have treated these apart from the layer's
} moe_draft_config;

typedef enum { MOE_MIXER_GQA, MOE_MIXER_MLA, MOE_MIXER_DELTA } moe_mixer;

typedef struct {
    size_t layers, hidden, vocabulary, context;
    float epsilon;
    bool has_image_token;
    size_t image_token;
    bool tied_lm_head;
    bool norms_add_one; // a norm's stored weight w stands for 1 + w
    float embedding_scale, residual_scale, logit_scale;

    // A row passes from layer to layer as `streams` residual streams, then `carried` numbers.
    size_t streams, carried;
    size_t shared_indexes; // for each row: what a layer may leave for those joined to it
    // Where only some layers are bound, `handover` of the carried numbers, from `handover_at` in
    // the flow, take what joined layers share across a cut. They need not be floats.
    size_t handover, handover_at;
    size_t sinkhorn_rounds;
    float sinkhorn_epsilon;

    moe_rope_config rope, second_rope; // the second has a width of 0 in most families
    moe_gqa_config attention;
    moe_mla_config latent;
    moe_gated_delta_config delta;
    moe_windowed_config windowed;
    moe_engram_config engram;
    moe_sparse_mlp_config moe;
    moe_group_index_config group_index;
    moe_ngram_config ngram;
    moe_draft_config draft;
    size_t intermediate_size;
    size_t gate_rank; // of gated residual streams

    struct {
        moe_mixer mixer;
        bool sparse, has_table;
        bool joined; // it uses the state of earlier layers
    } layer[MOE_MAX_LAYERS];
} moe_architecture;

static inline size_t moe_hidden_states_width(const moe_architecture *model) {
    return model->streams * model->hidden + model->carried;
}

static inline size_t moe_all_layers(const moe_architecture *model) {
    return model->layers + model->draft.layers;
}

// The first layer from `layer` on with which another back end of this machine may take over.
static inline size_t moe_next_cut(const moe_architecture *model, size_t layer) {
    while (layer < model->layers && model->layer[layer].joined)
        layer++;
    return layer;
}
