#include "models/deepseek_v41/config.h"

#include <stdio.h>
#include <string.h>

#include "base/numbers.h"
#include "models/deepseek_v41/compressor.h"

// Packed rows are rounded in groups of this many numbers.
enum { QUANT_GROUP = 32, MAX_ROUNDS = 1000, MAX_WIDTH = 1 << 16, MAX_LISTED = 1 << 20 };

// Reads up to `room` whole numbers below `limit`, and returns how long the list is. A missing
// list is empty.
static size_t read_list(const moe_config *config, const char *key, size_t *values, size_t room,
                        size_t limit) {
    const json_object *list = moe_json_get(config->values, key);
    bool sound = !list || json_object_is_type(list, json_type_array);
    for (size_t i = 0; sound && i < moe_min(room, moe_json_length(list)); i++) {
        int64_t value;
        sound = moe_json_integer(json_object_array_get_idx(list, i), &value) && value >= 0 &&
                (uint64_t)value < limit;
        values[i] = sound ? (size_t)value : 0;
    }
    char statement[128];
    snprintf(statement, sizeof statement, "%s must list whole numbers below %zu", key, limit);
    moe_config_require(config, sound, statement);
    return sound ? moe_json_length(list) : 0;
}

// Layers without a compressed history turn by plain frequencies, and the others by stretched ones.
static void read_rotation(const moe_config *config, moe_architecture *model) {
    moe_rope_config *stretched = &model->second_rope;
    moe_config_rope(config, stretched, moe_config_size(config, "qk_rope_head_dim"), 1);
    stretched->magnitude = 1;
    model->rope = *stretched;
    model->rope.scaling = MOE_ROPE_PLAIN;
    stretched->theta = moe_config_number(config, "compress_rope_theta", 160000);
    moe_config_require(config, stretched->theta > 1, "compress_rope_theta must exceed 1");
}

static void read_attention(const moe_config *config, moe_architecture *model) {
    moe_windowed_config *windowed = &model->windowed;
    windowed->heads = moe_config_size_up_to(config, "num_attention_heads", MAX_WIDTH);
    windowed->width = moe_config_size_up_to(config, "head_dim", MAX_WIDTH);
    windowed->query_rank = moe_config_size(config, "q_lora_rank");
    windowed->groups = moe_config_size(config, "o_groups");
    windowed->output_rank = moe_config_size(config, "o_lora_rank");
    windowed->window = moe_config_size_up_to(config, "sliding_window", MAX_LISTED);
    windowed->index_heads = moe_config_size_up_to(config, "index_n_heads", MAX_WIDTH);
    windowed->index_width = moe_config_size_up_to(config, "index_head_dim", MAX_WIDTH);
    windowed->top_k = moe_config_size_up_to(config, "index_topk", MAX_LISTED);
    if (moe_config_count(config, "num_key_value_heads", 1) != 1)
        moe_config_refuse(config, "num_key_value_heads");
    if (moe_config_flag(config, "attention_bias", false))
        moe_config_refuse(config, "attention_bias");
    read_rotation(config, model);
    moe_config_require(config, windowed->heads * windowed->width % windowed->groups == 0,
                       "o_groups must divide the outputs of the attention heads");
    moe_config_require(
        config,
        windowed->width % QUANT_GROUP == 0 && windowed->index_width % QUANT_GROUP == 0 &&
            model->rope.width <= moe_min(windowed->width, windowed->index_width),
        "head_dim and index_head_dim must be multiples of 32, and at least qk_rope_head_dim");
}

// The lists of ratios and sources go on into the draft stages, which have only their windows.
static void read_sources(const moe_config *config, moe_architecture *model) {
    moe_windowed_layer *layers = model->windowed.layer;
    size_t values[MOE_MAX_LAYERS] = {0};
    size_t count = read_list(config, "compress_ratios", values, model->layers, MAX_WIDTH);
    moe_config_require(config, count >= model->layers, "compress_ratios must cover every layer");
    for (size_t i = 0; i < moe_min(count, model->layers); i++)
        layers[i].ratio = (uint16_t)values[i];
    count = read_list(config, "kv_source_layer_ids", values, MOE_MAX_LAYERS, MOE_MAX_LAYERS);
    for (size_t i = 0; i < moe_min(count, MOE_MAX_LAYERS); i++)
        layers[values[i]].compresses = layers[values[i]].ratio;
    count = read_list(config, "index_source_layer_ids", values, MOE_MAX_LAYERS, MOE_MAX_LAYERS);
    for (size_t i = 0; i < moe_min(count, MOE_MAX_LAYERS); i++)
        layers[values[i]].indexes = layers[values[i]].ratio;
}

// A negative layer, or none, means that every indexer looks at all rows.
static void read_candidates(const moe_config *config, moe_architecture *model) {
    moe_windowed_config *windowed = &model->windowed;
    const char *key = "candidate_source_layer_id";
    int64_t layer = 0;
    if (!moe_json_get(config->values, key) ||
        (moe_json_integer(moe_json_get(config->values, key), &layer) && layer < 0))
        return;
    windowed->block_layer = moe_config_count(config, key, 0);
    if (windowed->block_layer >= model->layers)
        return;
    windowed->block = moe_config_size_up_to(config, "candidate_block_size", MAX_WIDTH);
    windowed->blocks = moe_config_size_up_to(config, "candidate_topk_blocks", MAX_LISTED);
    moe_config_require(config, windowed->layer[windowed->block_layer].indexes,
                       "candidate_source_layer_id must be one of index_source_layer_ids");
}

// Layer `user` needs rows or picks that `source` made in the same step.
static void join(const moe_config *config, moe_architecture *model, size_t source, size_t user) {
    const moe_windowed_layer *layers = model->windowed.layer;
    moe_config_require(config, layers[source].indexes && layers[source].ratio == layers[user].ratio,
                       "a layer must have the same entry in compress_ratios as its source in "
                       "kv_source_layer_ids, which must be in index_source_layer_ids too, and as "
                       "any candidate_source_layer_id that it uses");
    for (size_t i = source + 1; i <= user; i++)
        model->layer[i].joined = true;
}

static void join_layers(const moe_config *config, moe_architecture *model) {
    const moe_windowed_config *windowed = &model->windowed;
    for (size_t i = 0, source = 0; i < model->layers; i++) {
        const moe_windowed_layer *layer = &windowed->layer[i];
        if (layer->compresses)
            source = i;
        if (!layer->ratio)
            continue;
        moe_config_require(config, windowed->layer[source].compresses,
                           "the first layer that compresses must be in kv_source_layer_ids");
        join(config, model, source, i);
        if (layer->indexes && windowed->blocks && i > windowed->block_layer)
            join(config, model, windowed->block_layer, i);
    }
    model->shared_indexes = windowed->top_k + windowed->blocks;
    model->handover = moe_compressor_handover(windowed);
}

static void read_engram(const moe_config *config, moe_architecture *model) {
    moe_engram_config *engram = &model->engram;
    size_t tables = read_list(config, "engram_layer_ids", engram->layers, MOE_MAX_ENGRAM_TABLES,
                              MOE_MAX_LAYERS);
    if (tables > MOE_MAX_ENGRAM_TABLES)
        moe_config_refuse(config, "engram_layer_ids");
    if (!tables || moe_failed(config->fault))
        return;
    engram->tables = tables;
    moe_config_require(
        config,
        read_list(config, "engram_num_embeddings", engram->rows, tables, (size_t)1 << 40) == tables,
        "engram_num_embeddings must be as long as engram_layer_ids");
    engram->longest = moe_config_size_up_to(config, "engram_max_ngram_size", MOE_MAX_ENGRAM_ORDER);
    engram->heads = moe_config_size_up_to(config, "engram_n_heads", MOE_MAX_ENGRAM_HEADS);
    engram->width = moe_config_size(config, "engram_head_dim");
    engram->least_rows = moe_config_size(config, "engram_vocab_size");
    engram->classes = moe_config_size(config, "engram_compressed_vocab_size");
    engram->padding = moe_config_count(config, "engram_pad_token_id", 2);
    moe_config_require(config, engram->longest >= 2 && engram->padding < model->vocabulary,
                       "engram_max_ngram_size must be 2 or more, and engram_pad_token_id a token");
}

static bool normalizes(const moe_config *config, size_t top_k) {
    return moe_config_flag(config, "norm_topk_prob", true) && top_k > 1;
}

static void read_experts(const moe_config *config, moe_architecture *model) {
    moe_sparse_mlp_config *moe = &model->moe;
    moe_config_experts(config, model, "moe_intermediate_size");
    if (strcmp(moe_config_text(config, "scoring_func", "sqrtsoftplus"), "sqrtsoftplus") != 0)
        moe_config_refuse(config, "scoring_func");
    if (moe_config_number(config, "gate_temp", 1) != 1)
        moe_config_refuse(config, "gate_temp");
    moe->naming = MOE_NAMED_FFN;
    moe->biased = true;
    moe->shared_intermediate_size =
        moe->intermediate_size * moe_config_count(config, "n_shared_experts", 1);
    moe->limit = (float)moe_config_number(config, "swiglu_limit", 0);
    moe_routing *routing = &moe->routing;
    routing->scoring = MOE_SCORE_SQRT_SOFTPLUS;
    routing->normalize = normalizes(config, routing->top_k);
    routing->scale = (float)moe_config_number(config, "routed_scaling_factor", 1.5);
}

void moe_read_deepseek_v41_config(const moe_config *config, moe_architecture *model) {
    moe_config_trunk(config, model, 1e-20);
    model->streams = moe_config_size_up_to(config, "hc_mult", MOE_MAX_STREAMS);
    // A share for each stream, in as many numbers as keep every row on a cache line.
    model->carried = moe_round_up(model->streams, 64 / sizeof(float));
    model->sinkhorn_rounds = moe_config_size_up_to(config, "hc_sinkhorn_iters", MAX_ROUNDS);
    model->sinkhorn_epsilon = (float)moe_config_number(config, "hc_eps", 1e-6);

    moe_config outer = moe_config_outer(config);
    model->has_image_token = moe_json_get(outer.values, "image_token_id");
    model->image_token = moe_config_count(&outer, "image_token_id", 0);

    read_attention(config, model);
    read_sources(config, model);
    read_candidates(config, model);
    join_layers(config, model);
    read_engram(config, model);
    read_experts(config, model);
}

static void read_aux_hidden(const moe_config *config, moe_architecture *model) {
    moe_draft_config *draft = &model->draft;
    const char *key = "dspark_target_layer_ids";
    size_t aux_hidden =
        read_list(config, key, draft->aux_layers, MOE_MAX_AUX_HIDDEN, model->layers);
    if (!aux_hidden || aux_hidden > MOE_MAX_AUX_HIDDEN)
        moe_config_refuse(config, key);
    draft->aux_hidden = moe_min(aux_hidden, MOE_MAX_AUX_HIDDEN);
    for (size_t i = 1; i < draft->aux_hidden; i++)
        if (draft->aux_layers[i] <= draft->aux_layers[i - 1])
            moe_config_refuse(config, key);
    model->carried += draft->aux_hidden * model->hidden;
}

void moe_read_dspark_config(const moe_config *config, moe_architecture *model) {
    moe_draft_config *draft = &model->draft;
    draft->layers = moe_config_size_up_to(config, "num_nextn_predict_layers", MOE_MAX_DRAFT_LAYERS);
    draft->most = draft->block = moe_config_size_up_to(config, "dspark_block_size", MOE_MAX_DRAFTS);
    draft->link_rank = moe_config_size_up_to(config, "dspark_markov_rank", model->vocabulary);
    draft->has_noise_token = true;
    draft->noise_token = moe_config_count(config, "dspark_noise_token_id", model->vocabulary);
    moe_config_require(config, draft->noise_token < model->vocabulary,
                       "dspark_noise_token_id must be a token");
    read_aux_hidden(config, model);

    moe_sparse_mlp_config *moe = &model->moe;
    moe_routing *routing = &moe->routing;
    moe->experts = moe_config_count(config, "dspark_n_routed_experts", moe->experts);
    routing->top_k = moe_config_count(config, "dspark_num_experts_per_tok", routing->top_k);
    routing->normalize = normalizes(config, routing->top_k);
    moe_config_require(
        config, routing->top_k && routing->top_k <= moe->experts && moe->experts <= MOE_MAX_EXPERTS,
        "dspark_n_routed_experts must be from dspark_num_experts_per_tok to 16384");
    model->engram.tables = 0;
    for (size_t i = model->layers; i < moe_all_layers(model); i++)
        model->windowed.layer[i] = (moe_windowed_layer){0};
}
