#include "models/qwen4/indexed_attention.h"

#include "nn/head_history.h"
#include "nn/rollback_log.h"
#include "ops/kv_quant.h"

typedef struct {
    moe_mixer base;
    moe_indexed_attention_config config;
    const moe_mixer *attention;
    moe_rope rope;
    moe_matrix queries, key; // the first holds the key's rows too, unless the second has some
    const float *query_norm, *key_norm;
    moe_layer_kv keys;
    size_t history_offset;
    moe_head_history head_history;
    bool apart;
} indexer;

static void norm_and_rotate(moe_step *step, const indexer *self, moe_view out, moe_view in,
                            const float *norm, moe_view angles) {
    moe_step_norm(step, out, in, norm, step->architecture->epsilon);
    MOE_OP(step, rope, moe_view_part(out, 0, self->rope.width), angles, self->rope.pairs);
}

static moe_compressed_kv compressed_of(const moe_step *step, moe_layer_kv rows) {
    return (moe_compressed_kv){moe_step_kv(step, rows).offset, rows.width / sizeof(float),
                               rows.ratio, MOE_KV_F32};
}

// Every row forms the key of a group that would end with it; those that do end one are kept.
static void store_keys(moe_step *step, const indexer *self, moe_view raw) {
    moe_compressed_kv compressed = compressed_of(step, self->keys);
    moe_view keys = moe_step_scratch(step, raw.width);
    size_t history = step->state.recurrent + self->history_offset;
    moe_head_history_restore(step, &self->head_history, history);
    moe_head_history_add(step, &self->head_history, raw);
    moe_step_pool_rows(
        step, keys, &(moe_pooling){.in = raw, .ratio = compressed.ratio, .state_offset = history});
    moe_view angles = moe_rope_lagged_angles(step, self->rope, compressed.ratio - 1);
    norm_and_rotate(step, self, keys, keys, self->key_norm, angles);
    MOE_OP(step, compressed_kv_store, compressed, keys);
}

// Stores the keys, and returns the queries.
static moe_view project(moe_step *step, const indexer *self, moe_view in) {
    size_t width = self->config.width, query_width = self->config.heads * width;
    moe_view both = moe_step_scratch(step, query_width + width);
    moe_view queries = moe_view_part(both, 0, query_width);
    moe_view key = moe_view_part(both, query_width, width);
    moe_product products[] = {{self->apart ? queries : both, &self->queries}, {key, &self->key}};
    MOE_OP(step, matmul, in, products, 1 + self->apart);
    store_keys(step, self, key);
    return moe_view_heads(queries, self->config.heads);
}

static void store(moe_step *step, const moe_mixer *mixer, moe_view in) {
    const indexer *self = (const indexer *)mixer;
    project(step, self, in);
    self->attention->store(step, self->attention, in);
}

static void run(moe_step *step, const moe_mixer *mixer, moe_view out, moe_view in) {
    const indexer *self = (const indexer *)mixer;
    const moe_indexed_attention_config *config = &self->config;
    moe_index_lists best = {(uint32_t *)moe_step_scratch(step, config->groups).data,
                            config->groups};
    size_t found = step->scratch_used;
    moe_view raw = project(step, self, in);
    moe_view queries = moe_view_heads(moe_step_scratch(step, raw.heads * raw.width), raw.heads);
    norm_and_rotate(step, self, queries, raw, self->query_norm, moe_rope_angles(step, self->rope));
    moe_index_search search = {.keys = compressed_of(step, self->keys),
                               .queries = queries.data,
                               .rows = step->rows,
                               .heads = config->heads};
    MOE_OP(step, select_rows, best, &search);
    step->scratch_used = found;
    moe_selected_groups selected = {best.indexes, (uint32_t)config->groups,
                                    (uint32_t)config->ratio};
    moe_gqa_run_selected(step, self->attention, out, in, selected);
}

static const moe_mixer *bind(moe_binder *binder, const void *given) {
    const moe_indexed_attention_config *config = given;
    size_t hidden = binder->architecture->hidden, width = config->width;
    indexer *self = moe_binder_alloc(binder, 1, sizeof *self);
    if (!self)
        return NULL;
    moe_mixer_spec attention = moe_gqa(&config->attention);
    *self = (indexer){{run, store}, *config, .attention = attention.bind(binder, attention.config)};
    self->rope = moe_bind_rope(binder, &config->attention.rope);
    self->apart = binder->checkpoint->gguf_tensors;
    moe_bind_sensitive(binder, &self->queries,
                       MOE_NAMES("self_attn.indexer.index_qk_proj", "indexer.q_proj"),
                       (config->heads + !self->apart) * width, hidden);
    if (self->apart)
        moe_bind_sensitive(binder, &self->key, MOE_NAMES("", "indexer.k_proj"), width, hidden);
    moe_bind_norm(binder, &self->query_norm,
                  MOE_NAMES("self_attn.indexer.q_layernorm", "indexer.q_norm"), width);
    moe_bind_norm(binder, &self->key_norm,
                  MOE_NAMES("self_attn.indexer.k_layernorm", "indexer.k_norm"), width);
    moe_layer_kv rows = {
        .heads = 1, .width = width * sizeof(float), .ratio = config->ratio, .quantized = true};
    self->keys = moe_bind_rows(binder, rows);
    self->head_history = moe_head_history_bind(binder, config->ratio - 1, width);
    self->history_offset = moe_bind_recurrent(binder, (config->ratio - 1) * width * sizeof(float));
    binder->limits.quantized_heads = config->heads;
    binder->limits.quantized_width = width;
    return &self->base;
}

moe_mixer_spec moe_indexed_attention(const moe_indexed_attention_config *config) {
    return (moe_mixer_spec){bind, config};
}
