#include "models/qwen4/group_indexer.h"

#include "nn/rollback_log.h"
#include "ops/kv_quant.h"

void moe_group_indexer_bind(moe_binder *binder, moe_group_indexer *weights) {
    const moe_group_index_config *config = &binder->architecture->group_index;
    moe_bind_sensitive(binder, &weights->projection,
                       MOE_NAMES("self_attn.indexer.index_qk_proj", ""),
                       (config->heads + 1) * config->width, binder->architecture->hidden);
    moe_bind_norm(binder, &weights->query_norm, MOE_NAMES("self_attn.indexer.q_layernorm", ""),
                  config->width);
    moe_bind_norm(binder, &weights->key_norm, MOE_NAMES("self_attn.indexer.k_layernorm", ""),
                  config->width);
    moe_layer_kv rows = {.heads = 1,
                         .width = config->width * sizeof(float),
                         .ratio = config->ratio,
                         .quantized = true};
    weights->keys = moe_bind_rows(binder, rows);
    rows.ratio = 1;
    if (binder->layer >= binder->architecture->layers)
        weights->raw_keys = moe_bind_rows(binder, rows);
    weights->history_offset =
        moe_bind_recurrent(binder, (config->ratio - 1) * config->width * sizeof(float));
    binder->limits.quantized_heads = config->heads;
    binder->limits.quantized_width = config->width;
}

static void norm_and_turn(moe_step *step, moe_view out, moe_view in, const float *norm,
                          moe_view angles) {
    const moe_architecture *model = step->architecture;
    MOE_OP(step, norm, out, in, norm, model->epsilon);
    MOE_OP(step, rope, moe_view_part(out, 0, model->rope.width), angles, model->rope.pairs);
}

static moe_compressed_kv compressed_of(const moe_step *step, moe_layer_kv rows) {
    return (moe_compressed_kv){moe_step_kv(step, rows).offset, rows.width / sizeof(float),
                               rows.ratio, MOE_KV_F32};
}

// Makes the history that of the rows' position. Entries from before the sequence began reach no key
// that is kept, and repeat the first.
static void recall_history(moe_step *step, const moe_group_indexer *weights, moe_view raw) {
    const moe_span *span = step->span;
    moe_compressed_kv compressed = compressed_of(step, weights->raw_keys);
    size_t kept = weights->keys.ratio - 1;
    MOE_OP(step, compressed_kv_store, compressed, raw);
    for (size_t i = 0; step->backend && i < kept; i++) {
        char *history = (char *)span->recurrent + step->state.recurrent + weights->history_offset;
        size_t position = moe_max(span->position + i, kept) - kept;
        MOE_OP(
            step, copy, moe_view_of((float *)history + i * raw.width, 1, raw.width),
            moe_view_of((float *)moe_compressed_kv_row(span, compressed, position), 1, raw.width));
    }
}

// Every row forms the key of a group that would end with it; those that do end one are kept.
static void store_keys(moe_step *step, const moe_group_indexer *weights, moe_view raw) {
    moe_compressed_kv compressed = compressed_of(step, weights->keys);
    const moe_rope_config *rope = &step->architecture->rope;
    moe_view keys = moe_step_scratch(step, raw.width), angles = moe_step_scratch(step, rope->width);
    if (weights->raw_keys.heads)
        recall_history(step, weights, raw);
    moe_step_pool_rows(step, keys, raw, (moe_view){0}, compressed.ratio,
                       step->state.recurrent + weights->history_offset);
    MOE_OP(step, rope_angles, angles, step->frequencies, (float)rope->magnitude,
           compressed.ratio - 1);
    norm_and_turn(step, keys, keys, weights->key_norm, angles);
    MOE_OP(step, compressed_kv_store, compressed, keys);
}

// Returns the queries.
static moe_view project(moe_step *step, const moe_group_indexer *weights, moe_view in) {
    const moe_group_index_config *config = &step->architecture->group_index;
    size_t query_width = config->heads * config->width;
    moe_view projected = moe_step_scratch(step, query_width + config->width);
    moe_step_project(step, projected, in, &weights->projection);
    store_keys(step, weights, moe_view_part(projected, query_width, config->width));
    return moe_view_heads(moe_view_part(projected, 0, query_width), config->heads);
}

void moe_group_indexer_store(moe_step *step, const moe_group_indexer *weights, moe_view in) {
    project(step, weights, in);
}

moe_selected_groups moe_group_indexer_run(moe_step *step, const moe_group_indexer *weights,
                                          moe_view in) {
    const moe_group_index_config *config = &step->architecture->group_index;
    moe_index_lists best = {(uint32_t *)moe_step_scratch(step, config->groups).data,
                            config->groups};
    size_t found = step->scratch_used;
    moe_view raw = project(step, weights, in);
    moe_view queries = moe_view_heads(moe_step_scratch(step, raw.heads * raw.width), raw.heads);
    norm_and_turn(step, queries, raw, weights->query_norm, step->angles);
    moe_index_search search = {.keys = compressed_of(step, weights->keys),
                               .queries = queries.data,
                               .rows = step->rows,
                               .heads = config->heads};
    MOE_OP(step, select_rows, best, &search);
    step->scratch_used = found;
    return (moe_selected_groups){best.indexes, (uint32_t)config->groups, (uint32_t)config->ratio};
}
