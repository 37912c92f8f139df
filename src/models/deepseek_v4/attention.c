#include "models/deepseek_v4/attention.h"

#include "nn/head_history.h"
#include "nn/rollback_log.h"

typedef struct {
    moe_names values, gates, gate_bias, norm;
} compressor_names;

static const compressor_names ROW_NAMES = {
    {"attn.compressor.wkv", "attn_compressor_kv"},
    {"attn.compressor.wgate", "attn_compressor_gate"},
    {"attn.compressor.ape", "attn_compressor_ape"},
    {"attn.compressor.norm", "attn_compressor_norm"},
};

static const compressor_names INDEX_KEY_NAMES = {
    {"attn.indexer.compressor.wkv", "indexer_compressor_kv"},
    {"attn.indexer.compressor.wgate", "indexer_compressor_gate"},
    {"attn.indexer.compressor.ape", "indexer_compressor_ape"},
    {"attn.indexer.compressor.norm", "indexer_compressor_norm"},
};

typedef struct {
    size_t width;
    bool overlaps; // a row draws on the group before its own too
    moe_matrix values, gates;
    const float *gate_bias, *norm;
    size_t history_offset;
    moe_layer_kv rows;
} kv_compressor;

typedef struct {
    moe_mixer base;
    moe_mqa mqa;
    kv_compressor history, index_keys;
    moe_indexer indexer;
    moe_head_history head_window;
} attention_mixer;

static size_t projected_width(const kv_compressor *compressor) {
    return compressor->overlaps ? 2 * compressor->width : compressor->width;
}

// Every row is treated as the end of a group; only those that are get stored.
static moe_compressed_kv compress(moe_step *step, const kv_compressor *compressor, moe_view angles,
                                  moe_view in) {
    size_t found = step->scratch_used;
    moe_view values = moe_step_scratch(step, projected_width(compressor));
    moe_view gates = moe_step_scratch(step, values.width);
    moe_view row = moe_step_scratch(step, compressor->width);
    moe_product products[] = {{values, &compressor->values}, {gates, &compressor->gates}};
    MOE_OP(step, matmul, in, products, MOE_COUNT(products));
    moe_pooling pooling = {.in = values,
                           .gates = gates,
                           .gate_bias = compressor->gate_bias,
                           .ratio = compressor->rows.ratio,
                           .overlaps = compressor->overlaps,
                           .state_offset = step->state.recurrent + compressor->history_offset};
    moe_step_pool_rows(step, row, &pooling);
    moe_step_norm(step, row, row, compressor->norm, step->architecture->epsilon);
    moe_rotate_tail(step, row, angles);
    moe_compressed_kv stored = {moe_step_kv(step, compressor->rows).offset, row.width,
                                pooling.ratio, MOE_KV_F32};
    MOE_OP(step, compressed_kv_store, stored, row);
    step->scratch_used = found;
    return stored;
}

static void add_history(moe_step *step, const attention_mixer *self, moe_mqa_inputs *inputs,
                        moe_view in) {
    moe_compressed_attention *attention = &inputs->attention;
    size_t top_k = self->indexer.config.top_k;
    // A row rotates by its group's first position.
    moe_view lagged = moe_rope_lagged_angles(step, self->mqa.rope, self->history.rows.ratio - 1);
    attention->compressed = compress(step, &self->history, lagged, in);
    attention->sees_all = !top_k;
    if (attention->sees_all)
        return;
    attention->listed = (moe_index_lists){(uint32_t *)moe_step_scratch(step, top_k).data, top_k};
    size_t found = step->scratch_used;
    moe_compressed_kv keys = compress(step, &self->index_keys, lagged, in);
    moe_index_search search = moe_indexer_search(
        step, &self->indexer, keys, moe_rope_angles(step, self->mqa.rope), in, inputs->narrow);
    MOE_OP(step, select_rows, attention->listed, &search);
    step->scratch_used = found;
}

static void run(moe_step *step, const moe_mixer *mixer, moe_view out, moe_view in) {
    const attention_mixer *self = (const attention_mixer *)mixer;
    moe_mqa_inputs inputs = moe_mqa_start(step, &self->mqa, in);
    moe_head_history_restore(step, &self->head_window, inputs.attention.state_offset);
    moe_head_history_add(step, &self->head_window, inputs.key);
    if (self->history.width)
        add_history(step, self, &inputs, in);
    moe_mqa_finish(step, &self->mqa, out, &inputs);
}

// The two kinds of `store`. A draft head's layer has the window alone.
static void store_in_mtp(moe_step *step, const moe_mixer *mixer, moe_view in) {
    const attention_mixer *self = (const attention_mixer *)mixer;
    moe_head_history_add(step, &self->head_window, moe_mqa_key(step, &self->mqa, in));
}

static void store_in_dspark(moe_step *step, const moe_mixer *mixer, moe_view in) {
    moe_mqa_observe(step, &((const attention_mixer *)mixer)->mqa, in);
}

static void bind_compressor(moe_binder *binder, kv_compressor *compressor,
                            const compressor_names *names, size_t width,
                            const moe_deepseek_v4_attention_config *config) {
    *compressor = (kv_compressor){.width = width, .overlaps = config->indexer.top_k};
    size_t hidden = binder->architecture->hidden, projected = projected_width(compressor);
    moe_bind_matrix(binder, &compressor->values, names->values, projected, hidden);
    moe_bind_matrix(binder, &compressor->gates, names->gates, projected, hidden);
    moe_bind_vector(binder, &compressor->gate_bias, names->gate_bias, config->ratio, projected,
                    MOE_AS_STORED);
    moe_bind_norm(binder, &compressor->norm, names->norm, width);
    size_t pooled =
        moe_pooled_rows(&(moe_pooling){.ratio = config->ratio, .overlaps = compressor->overlaps});
    compressor->history_offset =
        moe_bind_recurrent(binder, 2 * (pooled - 1) * projected * sizeof(float));
    moe_layer_kv rows = {
        .heads = 1, .width = width * sizeof(float), .ratio = config->ratio, .quantized = true};
    compressor->rows = moe_bind_rows(binder, rows);
}

static const moe_mixer *bind(moe_binder *binder, const void *untyped) {
    const moe_deepseek_v4_attention_config *config = untyped;
    attention_mixer *self = moe_binder_alloc(binder, 1, sizeof *self);
    if (!self)
        return NULL;
    moe_mqa_bind(binder, &self->mqa, &config->mqa);
    if (self->mqa.in_dspark) {
        self->base = (moe_mixer){run, store_in_dspark};
    } else {
        self->base = (moe_mixer){run, store_in_mtp};
        self->head_window =
            moe_head_history_bind(binder, config->mqa.window - 1, config->mqa.width);
    }
    if (config->ratio)
        bind_compressor(binder, &self->history, &ROW_NAMES, config->mqa.width, config);
    if (config->indexer.top_k) {
        bind_compressor(binder, &self->index_keys, &INDEX_KEY_NAMES, config->indexer.width, config);
        moe_indexer_bind(binder, &self->indexer, &config->indexer, config->mqa.query_rank);
    }
    return &self->base;
}

moe_mixer_spec moe_deepseek_v4_attention(const moe_deepseek_v4_attention_config *config) {
    return (moe_mixer_spec){bind, config};
}
