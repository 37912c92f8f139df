#include "models/deepseek_v41/compressor.h"

#include "nn/rollback_log.h"
#include "ops/kv_quant.h"

static const moe_kv_quant ROW_QUANT = MOE_KV_FP4_FINE, INDEX_QUANT = MOE_KV_FP4;

enum { HANDED_ROW, HANDED_KEY, HANDED_SELECTED, HANDED_BLOCKS, HANDED_PARTS };

static size_t handed_at(const moe_windowed_config *config, size_t part) {
    const size_t widths[] = {config->mqa.width, config->indexer.width, config->indexer.top_k,
                             config->blocks};
    size_t at = 0;
    for (size_t i = 0; i < moe_min(part, HANDED_PARTS); i++)
        at += widths[i];
    return at;
}

size_t moe_compressor_handover(const moe_windowed_config *config) {
    return moe_round_up(handed_at(config, HANDED_PARTS), 64 / sizeof(float));
}

static moe_view handed(const moe_step *step, const moe_windowed_config *config, size_t part) {
    size_t at = handed_at(config, part);
    return moe_view_part(step->handover, at, handed_at(config, part + 1) - at);
}

static void hand_over(moe_step *step, const moe_windowed_config *config, size_t part,
                      moe_view values) {
    if (step->handover.width)
        MOE_OP(step, copy, handed(step, config, part), values);
}

static moe_view lists_as_view(const moe_step *step, moe_index_lists lists) {
    return moe_view_of((float *)lists.indexes, step->rows, lists.most);
}

static void bind_compressed(moe_binder *binder, moe_compressor *weights, size_t ratio,
                            bool borrowed) {
    const moe_windowed_config *config = weights->config;
    moe_layer_kv shape = {.heads = 1, .ratio = ratio, .quantized = true, .borrowed = borrowed};
    shape.width = moe_kv_quant_bytes(ROW_QUANT, config->mqa.width);
    weights->rows = moe_bind_rows(binder, shape);
    shape.width = moe_kv_quant_bytes(INDEX_QUANT, config->indexer.width);
    weights->index_keys = moe_bind_rows(binder, shape);
}

void moe_compressor_bind(moe_binder *binder, moe_compressor *weights,
                         const moe_windowed_config *config) {
    size_t hidden = binder->architecture->hidden, ratio = config->role.ratio;
    weights->config = config;
    moe_bind_matrix(binder, &weights->values,
                    MOE_NAMES("attn.compressor.wkv", "attn_compressor_kv"), config->mqa.width,
                    hidden);
    if (ratio > 1) {
        moe_bind_matrix(binder, &weights->gates,
                        MOE_NAMES("attn.compressor.wgate", "attn_compressor_gate"),
                        config->mqa.width, hidden);
        weights->group_offset =
            moe_bind_recurrent(binder, 2 * (ratio - 1) * config->mqa.width * sizeof(float));
    }
    moe_bind_norm(binder, &weights->norm, MOE_NAMES("attn.compressor.norm", "attn_compressor_norm"),
                  config->mqa.width);
    moe_bind_sensitive(binder, &weights->keys, MOE_NAMES("attn.indexer.wk", "indexer.attn_k"),
                       config->indexer.width, config->mqa.width);
    moe_bind_norm(binder, &weights->key_norm, MOE_NAMES("attn.indexer.k_norm", "indexer.k_norm"),
                  config->indexer.width);
    bind_compressed(binder, weights, ratio, false);
}

void moe_compressor_bind_copy(moe_binder *binder, moe_compressor *copy,
                              const moe_windowed_config *config) {
    copy->config = config;
    bind_compressed(binder, copy, config->source_ratio, true);
}

moe_compressed_kv moe_compressed_rows(const moe_step *step, const moe_compressor *source) {
    return (moe_compressed_kv){moe_step_kv(step, source->rows).offset, source->config->mqa.width,
                               source->rows.ratio, ROW_QUANT};
}

static moe_compressed_kv index_keys(const moe_step *step, const moe_compressor *source) {
    return (moe_compressed_kv){moe_step_kv(step, source->index_keys).offset,
                               source->config->indexer.width, source->index_keys.ratio,
                               INDEX_QUANT};
}

static void store(moe_step *step, const moe_compressor *source, moe_view rows, moe_view keys) {
    MOE_OP(step, compressed_kv_store, moe_compressed_rows(step, source), rows);
    MOE_OP(step, compressed_kv_store, index_keys(step, source), keys);
}

static void pool(moe_step *step, const moe_compressor *weights, moe_view latent, moe_view in) {
    if (weights->rows.ratio == 1) {
        moe_step_project(step, latent, in, &weights->values);
        return;
    }
    moe_view values = moe_step_scratch(step, latent.width),
             gates = moe_step_scratch(step, latent.width);
    moe_product products[] = {{values, &weights->values}, {gates, &weights->gates}};
    MOE_OP(step, matmul, in, products, MOE_COUNT(products));
    moe_step_pool_rows(
        step, latent,
        &(moe_pooling){.in = values,
                       .gates = gates,
                       .ratio = weights->rows.ratio,
                       .state_offset = step->state.recurrent + weights->group_offset});
}

// Every row is treated as the end of a group; only those that are get stored.
void moe_compressor_run(moe_step *step, const moe_compressor *weights, moe_rope rope, moe_view in) {
    const moe_windowed_config *config = weights->config;
    float epsilon = step->architecture->epsilon;
    size_t found = step->scratch_used;
    moe_view latent = moe_step_scratch(step, config->mqa.width);
    moe_view keys = moe_step_scratch(step, config->indexer.width);
    pool(step, weights, latent, in);
    moe_step_norm(step, latent, latent, weights->norm, epsilon);
    moe_step_project(step, keys, latent, &weights->keys);
    moe_step_norm(step, keys, keys, weights->key_norm, epsilon);

    // A row rotates by its group's first position.
    moe_view angles = moe_rope_lagged_angles(step, rope, weights->rows.ratio - 1);
    moe_rotate_tail(step, latent, angles);
    moe_rotate_tail(step, keys, angles);
    store(step, weights, latent, keys);
    hand_over(step, config, HANDED_ROW, latent);
    hand_over(step, config, HANDED_KEY, keys);
    step->scratch_used = found;
}

moe_index_lists moe_indexer_selected(const moe_step *step, const moe_windowed_config *config) {
    return (moe_index_lists){step->indexes, config->indexer.top_k};
}

static moe_index_lists candidate_blocks(const moe_step *step, const moe_windowed_config *config) {
    return (moe_index_lists){step->indexes + step->rows * config->indexer.top_k, config->blocks};
}

void moe_compressor_take_over(moe_step *step, const moe_windowed_config *config,
                              const moe_compressor *copy) {
    if (copy)
        store(step, copy, handed(step, config, HANDED_ROW), handed(step, config, HANDED_KEY));
    MOE_OP(step, copy, lists_as_view(step, moe_indexer_selected(step, config)),
           handed(step, config, HANDED_SELECTED));
    if (config->blocks)
        MOE_OP(step, copy, lists_as_view(step, candidate_blocks(step, config)),
               handed(step, config, HANDED_BLOCKS));
}

void moe_indexer_run(moe_step *step, const moe_indexer *weights, const moe_compressor *source,
                     moe_view angles, moe_view in, moe_view narrow) {
    const moe_windowed_config *config = source->config;
    size_t found = step->scratch_used;
    moe_index_search search =
        moe_indexer_search(step, weights, index_keys(step, source), angles, in, narrow);
    search.block = config->block;

    moe_index_lists blocks = candidate_blocks(step, config);
    if (config->blocks && step->layer == config->block_layer)
        search.best_blocks = blocks;
    else if (config->blocks && step->layer > config->block_layer)
        search.within = blocks;
    MOE_OP(step, select_rows, moe_indexer_selected(step, config), &search);
    hand_over(step, config, HANDED_SELECTED,
              lists_as_view(step, moe_indexer_selected(step, config)));
    if (search.best_blocks.indexes)
        hand_over(step, config, HANDED_BLOCKS, lists_as_view(step, blocks));
    step->scratch_used = found;
}
