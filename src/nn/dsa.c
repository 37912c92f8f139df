#include "nn/dsa.h"

#include "nn/rollback_log.h"

static const float KEY_EPSILON = 1e-6F;

static moe_compressed_kv stored_keys(const moe_step *step, const moe_dsa *dsa) {
    return (moe_compressed_kv){moe_step_kv(step, dsa->keys).offset, dsa->config.head_dim,
                               dsa->config.ratio, MOE_KV_F32};
}

void moe_dsa_store(moe_step *step, const moe_dsa *dsa, moe_view in) {
    const moe_dsa_config *config = &dsa->config;
    if (!config->groups || config->reuses)
        return;
    size_t found = step->scratch_used;
    bool pooled = config->ratio > 1;
    moe_view key = moe_step_scratch(step, config->head_dim);
    moe_view gates = moe_step_scratch(step, pooled ? key.width : 0);
    moe_product products[] = {{key, &dsa->key}, {gates, &dsa->pool_gate}};
    MOE_OP(step, matmul, in, products, 1 + pooled);
    MOE_OP(step, norm, key, key,
           &(moe_norm){.kind = MOE_NORM_LAYER,
                       .weight = dsa->key_norm,
                       .bias = dsa->key_norm_bias,
                       .epsilon = KEY_EPSILON});
    moe_rope_apply(step, dsa->rope, key);
    if (pooled) {
        moe_pooling pooling = {.in = key,
                               .gates = gates,
                               .gate_bias = dsa->pool_bias,
                               .ratio = config->ratio,
                               .state_offset = step->state.recurrent + dsa->history_offset};
        for (size_t i = 0; i < MOE_COUNT(dsa->head_history); i++) {
            size_t before = i * (config->ratio - 1) * key.width * sizeof(float);
            moe_head_history_restore(step, &dsa->head_history[i], pooling.state_offset + before);
            moe_head_history_add(step, &dsa->head_history[i], i ? gates : key);
        }
        key = moe_step_scratch(step, key.width);
        moe_step_pool_rows(step, key, &pooling);
    }
    MOE_OP(step, compressed_kv_store, stored_keys(step, dsa), key);
    step->scratch_used = found;
}

// The scores go without the model's constant factors, which cannot change a ranking.
static void search(moe_step *step, const moe_dsa *dsa, moe_index_lists best, moe_view in,
                   moe_view narrow) {
    const moe_dsa_config *config = &dsa->config;
    size_t found = step->scratch_used;
    moe_view queries = moe_step_scratch(step, config->heads * config->head_dim);
    moe_view weights = moe_step_scratch(step, config->heads);
    moe_step_project(step, queries, narrow, &dsa->queries);
    moe_step_project(step, weights, in, &dsa->head_weights);
    moe_rope_apply(step, dsa->rope, moe_view_heads(queries, config->heads));
    MOE_OP(step, select_rows, best,
           &(moe_index_search){.keys = stored_keys(step, dsa),
                               .queries = queries.data,
                               .rows = step->rows,
                               .heads = config->heads,
                               .weights = weights});
    step->scratch_used = found;
}

moe_selected_groups moe_dsa_select(moe_step *step, const moe_dsa *dsa, moe_view in,
                                   moe_view narrow) {
    const moe_dsa_config *config = &dsa->config;
    if (!config->groups)
        return (moe_selected_groups){0};
    moe_view lists = step->architecture->shared_indexes
                         ? moe_view_of((float *)step->indexes, step->rows, config->groups)
                         : moe_step_scratch(step, config->groups);
    moe_view handed = moe_view_part(step->handover, 0, config->groups);
    if (dsa->takes_over)
        MOE_OP(step, copy, lists, handed);
    if (!config->reuses) {
        moe_dsa_store(step, dsa, in);
        search(step, dsa, (moe_index_lists){(uint32_t *)lists.data, config->groups}, in, narrow);
        if (step->handover.width && step->layer < step->architecture->layers)
            MOE_OP(step, copy, handed, lists);
    }
    return (moe_selected_groups){(const uint32_t *)lists.data, (uint32_t)config->groups,
                                 (uint32_t)config->ratio};
}

static const moe_names QUERIES = {"self_attn.indexer.wq_b", "indexer.attn_q_b"},
                       KEY = {"self_attn.indexer.wk", "indexer.attn_k"},
                       HEAD_WEIGHTS = {"self_attn.indexer.weights_proj", "indexer.proj"},
                       KEY_NORM = {"self_attn.indexer.k_norm", "indexer.k_norm"},
                       KEY_NORM_BIAS = {"self_attn.indexer.k_norm.bias", "indexer.k_norm.bias"};

static void bind_pooling(moe_binder *binder, moe_dsa *dsa) {
    size_t width = dsa->config.head_dim, ratio = dsa->config.ratio;
    moe_bind_sensitive(
        binder, &dsa->pool_gate,
        MOE_NAMES("self_attn.indexer.index_kpool_compress_gate", "indexer_compressor_gate"), width,
        binder->architecture->hidden);
    moe_bind_vector(
        binder, &dsa->pool_bias,
        MOE_NAMES("self_attn.indexer.index_kpool_compress_ape", "indexer_compressor_ape"), ratio,
        width, MOE_AS_STORED);
    dsa->history_offset = moe_bind_recurrent(binder, 2 * (ratio - 1) * width * sizeof(float));
    for (size_t i = 0; i < MOE_COUNT(dsa->head_history); i++)
        dsa->head_history[i] = moe_head_history_bind(binder, ratio - 1, width);
}

void moe_dsa_bind(moe_binder *binder, moe_dsa *dsa, const moe_dsa_config *config, moe_rope rope,
                  size_t query_rank) {
    *dsa = (moe_dsa){*config, rope, .takes_over = config->reuses && !binder->previous};
    dsa->rope.pairs = config->pairs;
    if (!config->groups)
        return;
    if (config->reuses) {
        // Some converters fill these in, for programs that want an indexer in every layer.
        const moe_names unused[] = {QUERIES, KEY, HEAD_WEIGHTS, KEY_NORM, KEY_NORM_BIAS};
        for (size_t i = 0; i < MOE_COUNT(unused); i++)
            moe_binder_skip(binder, unused[i]);
        return;
    }
    size_t hidden = binder->architecture->hidden, width = config->head_dim;
    moe_bind_matrix(binder, &dsa->queries, QUERIES, config->heads * width, query_rank);
    moe_bind_sensitive(binder, &dsa->key, KEY, width, hidden);
    moe_bind_sensitive(binder, &dsa->head_weights, HEAD_WEIGHTS, config->heads, hidden);
    moe_bind_vector(binder, &dsa->key_norm, KEY_NORM, 1, width, MOE_AS_STORED);
    moe_bind_vector(binder, &dsa->key_norm_bias, KEY_NORM_BIAS, 1, width, MOE_AS_STORED);
    if (config->ratio > 1)
        bind_pooling(binder, dsa);
    dsa->keys = moe_bind_rows(binder, (moe_layer_kv){.heads = 1,
                                                     .width = width * sizeof(float),
                                                     .ratio = config->ratio,
                                                     .quantized = true});
    binder->limits.quantized_heads = moe_max(binder->limits.quantized_heads, config->heads);
    binder->limits.quantized_width = moe_max(binder->limits.quantized_width, width);
}
