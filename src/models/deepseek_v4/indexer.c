#include "models/deepseek_v4/indexer.h"

#include "models/deepseek_v4/mqa.h"

void moe_indexer_bind(moe_binder *binder, moe_indexer *indexer, const moe_indexer_config *config,
                      size_t query_rank) {
    indexer->config = *config;
    moe_bind_matrix(binder, &indexer->queries, MOE_NAMES("attn.indexer.wq_b", "indexer.attn_q_b"),
                    config->heads * config->width, query_rank);
    moe_bind_sensitive(binder, &indexer->head_weights,
                       MOE_NAMES("attn.indexer.weights_proj", "indexer.proj"), config->heads,
                       binder->architecture->hidden);
    binder->limits.quantized_heads = moe_max(binder->limits.quantized_heads, config->heads);
    binder->limits.quantized_width = moe_max(binder->limits.quantized_width, config->width);
}

// The head weights go without the model's constant factor, which cannot change a ranking.
moe_index_search moe_indexer_search(moe_step *step, const moe_indexer *indexer,
                                    moe_compressed_kv keys, moe_view angles, moe_view in,
                                    moe_view narrow) {
    size_t heads = indexer->config.heads;
    moe_view queries = moe_step_scratch(step, heads * indexer->config.width);
    moe_view weights = moe_step_scratch(step, heads);
    moe_step_project(step, weights, in, &indexer->head_weights);
    moe_step_project(step, queries, narrow, &indexer->queries);
    queries = moe_view_heads(queries, heads);
    moe_rotate_tail(step, queries, angles);
    return (moe_index_search){.keys = keys,
                              .queries = moe_step_quantize_kv(step, queries, keys.kv_quant),
                              .rows = step->rows,
                              .heads = heads,
                              .weights = weights};
}
