#include "blocks/compressor.h"

#include "ops/packing.h"

static const moe_row_packing ROW_PACKING = MOE_PACK_FP4_FINE, INDEX_PACKING = MOE_PACK_FP4;

void moe_rotate_tail(moe_step *step, moe_view x, moe_view angles) {
    MOE_OP(step, rope, moe_view_part(x, x.width - angles.width, angles.width), angles,
           MOE_PAIRS_ADJACENT);
}

const void *moe_step_pack(moe_step *step, moe_view x, moe_row_packing packing) {
    size_t bytes = x.heads * moe_packed_bytes(packing, x.width);
    void *packed = moe_step_scratch(step, moe_ceil_div(bytes, sizeof(float))).data;
    MOE_OP(step, pack, packed, x, packing);
    return packed;
}

static moe_layer_cache bind_series(moe_binder *binder, moe_row_packing packing, size_t width,
                                   size_t ratio) {
    return moe_bind_rows(binder, (moe_layer_cache){.heads = 1,
                                                   .width = moe_packed_bytes(packing, width),
                                                   .ratio = ratio,
                                                   .packed = true});
}

void moe_compressor_bind(moe_binder *binder, moe_compressor *weights) {
    const moe_windowed_config *config = &binder->architecture->windowed;
    size_t hidden = binder->architecture->hidden, ratio = config->layer[binder->layer].ratio;
    moe_bind_matrix(binder, &weights->values, MOE_NAMES("attn.compressor.wkv", ""), config->width,
                    hidden);
    if (ratio > 1) {
        moe_bind_matrix(binder, &weights->gates, MOE_NAMES("attn.compressor.wgate", ""),
                        config->width, hidden);
        weights->group_offset = moe_bind_recurrent(binder, 2 * (ratio - 1) * config->width);
    }
    moe_bind_norm(binder, &weights->norm, MOE_NAMES("attn.compressor.norm", ""), config->width);
    moe_bind_sensitive(binder, &weights->keys, MOE_NAMES("attn.indexer.wk", ""),
                       config->index_width, config->width);
    moe_bind_norm(binder, &weights->key_norm, MOE_NAMES("attn.indexer.k_norm", ""),
                  config->index_width);
    weights->rows = bind_series(binder, ROW_PACKING, config->width, ratio);
    weights->index_keys = bind_series(binder, INDEX_PACKING, config->index_width, ratio);
}

moe_series moe_compressed_rows(const moe_step *step, const moe_compressor *source) {
    return (moe_series){moe_step_cache(step, source->rows).offset,
                        step->architecture->windowed.width, source->rows.ratio, ROW_PACKING};
}

static moe_series index_keys(const moe_step *step, const moe_compressor *source) {
    return (moe_series){moe_step_cache(step, source->index_keys).offset,
                        step->architecture->windowed.index_width, source->index_keys.ratio,
                        INDEX_PACKING};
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
    MOE_OP(step, pool_rows, latent, values, gates, weights->rows.ratio,
           step->state.recurrent + weights->group_offset);
}

// Every row is treated as the end of a group; only those that are get stored.
void moe_compressor_run(moe_step *step, const moe_compressor *weights, moe_view in) {
    const moe_architecture *model = step->architecture;
    size_t found = step->scratch_used;
    moe_view latent = moe_step_scratch(step, model->windowed.width);
    moe_view keys = moe_step_scratch(step, model->windowed.index_width);
    pool(step, weights, latent, in);
    MOE_OP(step, norm, latent, latent, weights->norm, model->epsilon);
    moe_step_project(step, keys, latent, &weights->keys);
    MOE_OP(step, norm, keys, keys, weights->key_norm, model->epsilon);

    moe_view angles = moe_step_scratch(step, model->second_rope.width); // of the group's start
    MOE_OP(step, rope_angles, angles, step->second_frequencies, 1, weights->rows.ratio - 1);
    moe_rotate_tail(step, latent, angles);
    moe_rotate_tail(step, keys, angles);
    MOE_OP(step, series_store, moe_compressed_rows(step, weights), latent);
    MOE_OP(step, series_store, index_keys(step, weights), keys);
    step->scratch_used = found;
}

void moe_indexer_bind(moe_binder *binder, moe_indexer *weights) {
    const moe_windowed_config *config = &binder->architecture->windowed;
    moe_bind_matrix(binder, &weights->queries, MOE_NAMES("attn.indexer.wq_b", ""),
                    config->index_heads * config->index_width, config->query_rank);
    moe_bind_sensitive(binder, &weights->head_weights, MOE_NAMES("attn.indexer.weights_proj", ""),
                       config->index_heads, binder->architecture->hidden);
    binder->limits.packed_heads = moe_max(binder->limits.packed_heads, config->index_heads);
    binder->limits.packed_width = moe_max(binder->limits.packed_width, config->index_width);
}

moe_index_lists moe_indexer_picks(const moe_step *step) {
    return (moe_index_lists){step->indexes, step->architecture->windowed.picks};
}

// The head weights go without the model's constant factor, which cannot change a ranking.
void moe_indexer_run(moe_step *step, const moe_indexer *weights, const moe_compressor *source,
                     moe_view in, moe_view narrow) {
    const moe_windowed_config *config = &step->architecture->windowed;
    size_t found = step->scratch_used;
    moe_view queries = moe_step_scratch(step, config->index_heads * config->index_width);
    moe_index_search search = {.keys = index_keys(step, source),
                               .rows = step->rows,
                               .heads = config->index_heads,
                               .weights = moe_step_scratch(step, config->index_heads),
                               .block = config->block};
    moe_step_project(step, search.weights, in, &weights->head_weights);
    moe_step_project(step, queries, narrow, &weights->queries);
    queries = moe_view_heads(queries, config->index_heads);
    moe_rotate_tail(step, queries, step->second_angles);
    search.queries = moe_step_pack(step, queries, INDEX_PACKING);

    moe_index_lists blocks = {step->indexes + step->rows * config->picks, config->blocks};
    if (config->blocks && step->layer == config->block_layer)
        search.best_blocks = blocks;
    else if (config->blocks && step->layer > config->block_layer)
        search.within = blocks;
    MOE_OP(step, select_rows, moe_indexer_picks(step), &search);
    step->scratch_used = found;
}
