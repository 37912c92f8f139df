// Qwen4 and its forerunner Qwen3.8-Flash-Next: the layers of Qwen3.5 between gated residual
// streams, with attention that an indexer steers, and n-gram embeddings ahead of some layers.
#include "models/qwen4/config.h"
#include "models/qwen4/gated_residual.h"
#include "models/qwen_hybrid/hybrid.h"
#include "models/qwen_hybrid/qwen_mtp.h"
#include "models/stream_mtp.h"
#include "models/vision/tower.h"

typedef struct {
    moe_layer base;
    const moe_ngram_embedding *ngrams; // or NULL
    moe_gated_residual around_mixer, around_mlp;
    const moe_mixer *mixer;
    moe_sparse_mlp sparse;
    moe_mlp dense;
} qwen4_layer;

static void mix_tokens(moe_step *step, const qwen4_layer *layer, moe_view streams) {
    size_t found = step->scratch_used;
    moe_view in = moe_step_scratch(step, streams.width);
    moe_view update = moe_step_scratch(step, streams.width);
    moe_view shares = moe_step_scratch(step, streams.heads);
    if (!step->layer && moe_sparse_mlp_prefetches(step, layer->base.experts)) {
        moe_gated_residual_read(step, &layer->around_mlp, in, (moe_view){0}, streams);
        moe_sparse_mlp_prefetch_for(step, layer->base.experts, in);
    }
    moe_gated_residual_read(step, &layer->around_mixer, in, shares, streams);
    layer->mixer->run(step, layer->mixer, update, in);
    MOE_OP(step, inject_streams, streams, update, shares);
    step->scratch_used = found;
}

static void feed_forward(moe_step *step, const qwen4_layer *layer, const qwen4_layer *next,
                         moe_view streams) {
    moe_view in = moe_step_scratch(step, streams.width);
    moe_view update = moe_step_scratch(step, streams.width);
    moe_view shares = moe_step_scratch(step, streams.heads);
    const moe_sparse_mlp *sparse = layer->base.experts, *ahead = NULL;
    if (sparse && next)
        ahead = moe_sparse_mlp_to_prefetch(step, sparse, next->base.experts);
    if (ahead && !step->next_is_streamed)
        moe_gated_residual_read(step, &next->around_mlp, update, (moe_view){0}, streams);
    moe_gated_residual_read(step, &layer->around_mlp, in, shares, streams);
    if (sparse)
        moe_sparse_mlp_apply(step, sparse, ahead, update, in, step->next_is_streamed ? in : update);
    else
        moe_mlp_run(step, &layer->dense, update, in);
    MOE_OP(step, inject_streams, streams, update, shares);
}

static void run_layer(moe_step *step, const moe_layer *base, const moe_layer *next,
                      moe_view hidden_states) {
    const qwen4_layer *layer = (const qwen4_layer *)base;
    moe_view streams = moe_view_heads(hidden_states, step->architecture->streams);
    if (layer->ngrams)
        moe_ngram_embedding_run(step, layer->ngrams, streams);
    mix_tokens(step, layer, streams);
    streams = moe_step_drop_unread(step, streams);
    if (step->rows)
        feed_forward(step, layer, (const qwen4_layer *)next, streams);
}

static void store_layer(moe_step *step, const moe_layer *base, moe_view hidden_states) {
    const qwen4_layer *layer = (const qwen4_layer *)base;
    moe_view in = moe_step_scratch(step, step->architecture->hidden);
    moe_gated_residual_read(step, &layer->around_mixer, in, (moe_view){0},
                            moe_view_heads(hidden_states, step->architecture->streams));
    layer->mixer->store(step, layer->mixer, in);
}

static const moe_mixer *bind_mixer(moe_binder *binder, const moe_config *config) {
    moe_indexed_attention_config indexed = moe_qwen4_attention(config);
    moe_gated_delta_config delta = moe_qwen4_delta(config);
    moe_mixer_spec mixer = !moe_qwen_hybrid_attends(config, binder) ? moe_gated_delta(&delta)
                           : indexed.groups ? moe_indexed_attention(&indexed)
                                            : moe_gqa(&indexed.attention);
    return mixer.bind(binder, mixer.config);
}

static const moe_layer *bind_layer(moe_binder *binder, const moe_config *config, bool sparse) {
    size_t rank = moe_qwen4_residual_rank(config);
    qwen4_layer *layer = moe_binder_alloc(binder, 1, sizeof *layer);
    if (!layer)
        return NULL;
    layer->base = (moe_layer){run_layer, store_layer, sparse ? &layer->sparse : NULL};
    if (sparse && !moe_binder_in_draft_head(binder) &&
        moe_config_lists(config, "ple_layer_ids", binder->layer + 1)) {
        moe_ngram_config ngrams = moe_qwen4_ngrams(config);
        moe_ngram_hash *hash = moe_ngram_hash_bind(binder, config, &ngrams);
        layer->ngrams = hash ? moe_ngram_embedding_bind(binder, hash) : NULL;
    }
    moe_gated_residual_bind(binder, &layer->around_mixer,
                            MOE_NAMES("attn_hyper_connection", "hc_attn"), rank, true);
    layer->mixer = bind_mixer(binder, config);
    moe_gated_residual_bind(binder, &layer->around_mlp, MOE_NAMES("mlp_hyper_connection", "hc_ffn"),
                            rank, true);
    if (sparse) {
        moe_sparse_mlp_config experts = moe_qwen_hybrid_experts(config);
        moe_sparse_mlp_bind(binder, &layer->sparse, &experts);
    } else {
        moe_mlp_config dense = moe_config_mlp(config);
        moe_mlp_bind(binder, &layer->dense, &dense, MOE_DENSE_MLP_NAMES);
    }
    return &layer->base;
}

static const moe_layer *bind_dense_layer(moe_binder *binder, const moe_config *config) {
    return bind_layer(binder, config, false);
}

static const moe_layer *bind_moe_layer(moe_binder *binder, const moe_config *config) {
    return bind_layer(binder, config, true);
}

static const void *bind_end(moe_binder *binder, const moe_config *config) {
    const char *in_gguf = *binder->scope ? "nextn.hc_head" : "output_hc";
    moe_gated_residual *mixer = moe_binder_alloc(binder, 1, sizeof *mixer);
    if (mixer)
        moe_gated_residual_bind(binder, mixer, MOE_NAMES("hyper_connection_mixer", in_gguf),
                                moe_qwen4_residual_rank(config), false);
    return mixer;
}

static void run_end(moe_step *step, const void *end, moe_view hidden, moe_view hidden_states) {
    moe_gated_residual_read(step, end, hidden, (moe_view){0},
                            moe_view_heads(hidden_states, step->architecture->streams));
}

static const void *bind_mtp(moe_bound_model *model, moe_binder *binder, const moe_config *config) {
    moe_qwen_mtp_layout layout;
    moe_stream_mtp *head = moe_qwen_mtp_find(model, binder, config, &layout)
                               ? moe_stream_mtp_bind(model, binder, config)
                               : NULL;
    if (!head)
        return NULL;
    head->norms.by_stream = true;
    moe_mtp_bind_layer(model, binder, config, &head->norms, layout.input_norms, layout.layer_scope);
    return head;
}

static const moe_draft_head_kind MTP = {bind_mtp, moe_stream_mtp_observe, moe_stream_mtp_draft,
                                        .drafts_ahead = false};

static const moe_rename TENSORS[] = {MOE_QWEN_HYBRID_TENSORS, {0}};

// clang-format off
#define COMMON_DEFAULTS                                                                         \
    MOE_QWEN_HYBRID_DEFAULTS, {"vocab_size", 248320}, {"hidden_size", 2048},                    \
    {"num_hidden_layers", 40}, {"num_key_value_heads", 2}
#define EXPERT_DEFAULTS                                                                         \
    {"moe_intermediate_size", 512}, {"shared_expert_intermediate_size", 512},                   \
    {"num_experts", 512}, {"num_experts_per_tok", 10}
#define INDEXER_DEFAULTS(heads)                                                                 \
    {"indexer_n_heads", heads}, {"indexer_head_dim", 256}, {"indexer_budget", 2048}
// clang-format on

static const moe_default DENSE_DEFAULTS[] = {
    COMMON_DEFAULTS, INDEXER_DEFAULTS(16), {"intermediate_size", 12288}, {0}};
static const moe_default MOE_DEFAULTS[] = {
    COMMON_DEFAULTS, INDEXER_DEFAULTS(4), EXPERT_DEFAULTS, {0}};
static const moe_default EXP_DEFAULTS[] = {COMMON_DEFAULTS, EXPERT_DEFAULTS, {0}};

#define COMMON_FIELDS                                                             \
    .translate_gguf = moe_qwen4_translate_gguf, .tensors = TENSORS,               \
    .read_shape = moe_qwen4_read_shape, .bind_end = bind_end, .run_end = run_end, \
    .draft_head = &MTP, .tower = &moe_qwen_vit

const moe_family moe_family_qwen4 = {
    .model_type = "qwen4",
    .defaults = DENSE_DEFAULTS,
    .gguf_architecture = "qwen4",
    .bind_layer = bind_dense_layer,
    COMMON_FIELDS,
};

const moe_family moe_family_qwen4_moe = {
    .model_type = "qwen4_moe",
    .defaults = MOE_DEFAULTS,
    .gguf_architecture = "qwen4moe",
    .bind_layer = bind_moe_layer,
    COMMON_FIELDS,
};

const moe_family moe_family_qwen4_exp = {
    .model_type = "qwen4_exp",
    .defaults = EXP_DEFAULTS,
    .gguf_architecture = "qwen4exp",
    .bind_layer = bind_moe_layer,
    COMMON_FIELDS,
};
