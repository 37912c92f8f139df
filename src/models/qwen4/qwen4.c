// Qwen3.8-Flash-Next: the layers of Qwen3.5 between gated residual streams, with attention that
// an indexer steers, and n-gram embeddings ahead of some layers.
#include <string.h>

#include "models/hybrid.h"
#include "models/mtp.h"
#include "models/qwen4/gated_residual.h"
#include "models/qwen4/group_indexer.h"
#include "models/qwen4/ngram_embedding.h"
#include "models/qwen4/norm_shift.h"
#include "nn/gated_delta.h"
#include "nn/gqa.h"
#include "nn/moe.h"

// Far above any real model's, and low enough that no size made of them overflows.
enum { MAX_STREAMS = 64, MAX_NGRAM = 64 };

static size_t size_or(const moe_config *config, const char *key, size_t fallback, size_t most) {
    return moe_json_get(config->values, key) ? moe_config_size_up_to(config, key, most) : fallback;
}

static void read_indexer(const moe_config *config, moe_architecture *model) {
    if (!moe_json_get(config->values, "indexer_budget"))
        return;
    moe_group_index_config *index = &model->group_index;
    size_t budget = moe_config_size(config, "indexer_budget");
    index->heads = moe_config_size(config, "indexer_n_heads");
    index->width = moe_config_size(config, "indexer_head_dim");
    index->ratio = size_or(config, "indexer_compress_ratio", 4, MOE_PAGE_POSITIONS);
    index->groups = budget / index->ratio;
    size_or(config, "indexer_kv_heads", 1, 1);
    moe_config_require(config, budget % index->ratio == 0,
                       "indexer_compress_ratio must divide indexer_budget");
    moe_config_require(config, model->rope.width <= index->width,
                       "indexer_head_dim must hold the rotating part of a head");
}

static size_t end_of_text(const moe_config *config) {
    const json_object *id = moe_json_get(config->values, "eos_token_id");
    int64_t number = -1;
    moe_json_integer(moe_json_length(id) ? json_object_array_get_idx(id, 0) : id, &number);
    moe_config_require(config, number >= 0, "ple_layer_ids needs an eos_token_id beside it");
    return (size_t)number;
}

static void read_ngrams(const moe_config *config, moe_architecture *model) {
    const json_object *ids = moe_json_get(config->values, "ple_layer_ids");
    bool listed = !ids || json_object_is_type(ids, json_type_array);
    for (size_t i = 0; listed && i < moe_json_length(ids); i++) {
        int64_t id;
        listed = moe_json_integer(json_object_array_get_idx(ids, i), &id) && id >= 1 &&
                 (size_t)id <= model->layers;
        if (listed)
            model->layer[id - 1].has_table = true;
    }
    moe_config_require(config, listed, "ple_layer_ids must list layers, counted from 1");
    if (!moe_json_length(ids))
        return;
    moe_ngram_config *ngram = &model->ngram;
    ngram->longest = size_or(config, "ngram_size", 3, MAX_NGRAM);
    ngram->heads_each = size_or(config, "heads_per_ngram", 8, MAX_NGRAM);
    ngram->kernel_size = size_or(config, "ple_conv_kernel_size", 4, MAX_NGRAM);
    ngram->width = size_or(config, "ple_embed_dim", model->hidden, SIZE_MAX);
    ngram->end_of_text = end_of_text(config);
    size_t heads = (ngram->longest - 1) * ngram->heads_each;
    moe_config_require(config, heads && ngram->width % heads == 0,
                       "(ngram_size - 1) * heads_per_ngram must divide ple_embed_dim");
}

static void read_config(const moe_config *config, moe_architecture *model) {
    moe_config_hybrid(config, model, 1);
    moe_config_hybrid_experts(config, model);
    model->moe.routing.normalize = moe_config_flag(config, "norm_topk_prob", true);
    model->streams = size_or(config, "hc_count", 4, MAX_STREAMS);
    model->gate_rank = size_or(config, "hc_lowrank", 320, SIZE_MAX);

    const char *gate = moe_config_text(config, "output_gate_type", "silu");
    if (strcmp(gate, "sigmoid") == 0)
        model->delta.gate = MOE_GATE_SIGMOID;
    else if (strcmp(gate, "silu") != 0)
        moe_config_refuse(config, "output_gate_type");
    read_indexer(config, model);
    read_ngrams(config, model);
    model->norms_add_one = !moe_norms_are_shifted(config);
}

typedef struct {
    bool has_ngrams, attends;
    moe_ngram_embedding ngrams;
    moe_gated_residual around_mixer, around_moe;
    moe_gated_delta delta;
    moe_group_indexer indexer;
    moe_gqa attention;
    moe_sparse_mlp moe;
} layer_weights;

static void *bind_layer(moe_binder *binder) {
    const moe_architecture *model = binder->architecture;
    layer_weights *layer = moe_binder_alloc(binder, 1, sizeof *layer);
    if (!layer)
        return NULL;
    layer->has_ngrams = model->layer[binder->layer].has_table;
    layer->attends = model->layer[binder->layer].mixer == MOE_MIXER_GQA;

    if (layer->has_ngrams)
        moe_ngram_embedding_bind(binder, &layer->ngrams);
    moe_gated_residual_bind(binder, &layer->around_mixer, "attn_hyper_connection", true);
    if (layer->attends)
        moe_gqa_bind(binder, &layer->attention);
    else
        moe_gated_delta_bind(binder, &layer->delta);
    if (layer->attends && model->group_index.groups)
        moe_group_indexer_bind(binder, &layer->indexer);
    moe_gated_residual_bind(binder, &layer->around_moe, "mlp_hyper_connection", true);
    moe_sparse_mlp_bind(binder, &layer->moe);
    return layer;
}

static void mix_tokens(moe_step *step, const layer_weights *layer, moe_view streams) {
    size_t found = step->scratch_used;
    moe_view in = moe_step_scratch(step, streams.width);
    moe_view update = moe_step_scratch(step, streams.width);
    moe_view shares = moe_step_scratch(step, streams.heads);
    moe_gated_residual_read(step, &layer->around_mixer, in, shares, streams);
    if (!layer->attends)
        moe_gated_delta_run(step, &layer->delta, update, in);
    else if (step->architecture->group_index.groups)
        moe_gqa_run(step, &layer->attention, update, in,
                    moe_group_indexer_run(step, &layer->indexer, in));
    else
        moe_gqa_run(step, &layer->attention, update, in, (moe_selected_groups){0});
    MOE_OP(step, inject_streams, streams, update, shares);
    step->scratch_used = found;
}

static void feed_forward(moe_step *step, const layer_weights *layer, const layer_weights *following,
                         moe_view streams) {
    moe_view in = moe_step_scratch(step, streams.width);
    moe_view update = moe_step_scratch(step, streams.width);
    moe_view shares = moe_step_scratch(step, streams.heads);
    const moe_sparse_mlp *ahead =
        moe_sparse_mlp_to_prefetch(step, following ? &following->moe : NULL);
    if (following && ahead)
        moe_gated_residual_read(step, &following->around_moe, update, (moe_view){0}, streams);
    moe_gated_residual_read(step, &layer->around_moe, in, shares, streams);
    moe_sparse_mlp_apply(step, &layer->moe, ahead, update, in, update);
    MOE_OP(step, inject_streams, streams, update, shares);
}

static void run_layer(moe_step *step, const void *weights, const void *next,
                      moe_view hidden_states) {
    const layer_weights *layer = weights;
    moe_view streams = moe_view_heads(hidden_states, step->architecture->streams);
    if (layer->has_ngrams)
        moe_ngram_embedding_run(step, &layer->ngrams, streams);
    mix_tokens(step, layer, streams);
    streams = moe_step_drop_unread(step, streams);
    if (step->rows)
        feed_forward(step, layer, next, streams);
}

static void *bind_end(moe_binder *binder) {
    moe_gated_residual *mixer = moe_binder_alloc(binder, 1, sizeof *mixer);
    if (mixer)
        moe_gated_residual_bind(binder, mixer, "hyper_connection_mixer", false);
    return mixer;
}

static void run_end(moe_step *step, const void *weights, moe_view hidden, moe_view hidden_states) {
    moe_gated_residual_read(step, weights, hidden, (moe_view){0},
                            moe_view_heads(hidden_states, step->architecture->streams));
}

// The MTP head takes the streams before their last mix, and hands its own to the next draft.
typedef struct {
    moe_mtp_norms norms;
    moe_matrix from_embedding, from_stream;
    const void *end;
} head_weights;

static void *bind_head(moe_bound_model *model, moe_binder *binder) {
    size_t hidden = binder->architecture->hidden;
    head_weights *head = moe_binder_alloc(binder, 1, sizeof *head);
    if (!head)
        return NULL;
    moe_bind_matrix(binder, &head->from_embedding, MOE_NAMES("fc_embedding", ""), hidden, hidden);
    moe_bind_matrix(binder, &head->from_stream, MOE_NAMES("fc_hidden", ""), hidden, hidden);
    head->end = bind_end(binder);
    moe_bind_mtp(model, binder, &head->norms);
    return head;
}

static void enter_head(moe_step *step, const moe_draft_head_run *run) {
    const moe_architecture *model = step->architecture;
    const head_weights *head = run->model->draft.weights;
    size_t found = step->scratch_used, hidden = model->hidden;
    moe_view token = moe_step_scratch(step, hidden),
             normed = moe_step_scratch(step, run->hidden_states.width);
    MOE_OP(step, norm, run->embeddings, run->embeddings, head->norms.embedding, model->epsilon);
    moe_step_project(step, token, run->embeddings, &head->from_embedding);
    // Unlike the layers' norms, this one takes all the streams as one vector.
    MOE_OP(step, norm, normed, run->hidden_states, head->norms.state, model->epsilon);
    for (size_t first = 0; first < normed.width; first += hidden) {
        moe_view stream = moe_view_part(run->hidden_states, first, hidden);
        moe_step_project(step, stream, moe_view_part(normed, first, hidden), &head->from_stream);
        MOE_OP(step, add, stream, token, 1);
    }
    step->scratch_used = found;
}

static void observe(moe_step *step, const moe_draft_head_run *run) {
    const moe_architecture *model = step->architecture;
    const layer_weights *layer = run->model->weights[step->layer];
    enter_head(step, run);
    moe_view in = moe_step_scratch(step, model->hidden);
    moe_gated_residual_read(step, &layer->around_mixer, in, (moe_view){0},
                            moe_view_heads(run->hidden_states, model->streams));
    if (model->group_index.groups)
        moe_group_indexer_store(step, &layer->indexer, in);
    moe_gqa_store(step, &layer->attention, in);
}

static moe_view draft(moe_step *step, const moe_draft_head_run *run, size_t number) {
    (void)number;
    const head_weights *head = run->model->draft.weights;
    enter_head(step, run);
    moe_draft_head_run_layers(step, run);
    moe_view hidden = moe_step_scratch(step, step->architecture->hidden);
    run_end(step, head->end, hidden, run->hidden_states);
    moe_step_project(step, run->logits, hidden, &run->model->lm_head);
    return run->logits;
}

static const moe_draft_head_kind MTP = {moe_find_qwen_mtp, bind_head, observe, draft, false};

static const moe_default DEFAULTS[] = {
    MOE_HYBRID_DEFAULTS,
    {"hidden_size", 2048},
    {"num_hidden_layers", 40},
    {"num_key_value_heads", 2},
    {"moe_intermediate_size", 512},
    {"shared_expert_intermediate_size", 512},
    {"num_experts", 512},
    {"num_experts_per_tok", 10},
    {0},
};

const moe_family moe_qwen4_exp = {.model_type = "qwen4_exp",
                                  .defaults = DEFAULTS,
                                  .read_config = read_config,
                                  .bind_layer = bind_layer,
                                  .run_layer = run_layer,
                                  .bind_end = bind_end,
                                  .run_end = run_end,
                                  .draft_head = &MTP};
