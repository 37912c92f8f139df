#include "blocks/group_indexer.h"

void moe_group_indexer_bind(moe_binder *binder, moe_group_indexer *weights) {
    const moe_group_index_config *config = &binder->architecture->group_index;
    moe_bind_sensitive(binder, &weights->projection,
                       MOE_NAMES("self_attn.indexer.index_qk_proj", ""),
                       (config->heads + 1) * config->width, binder->architecture->hidden);
    moe_bind_norm(binder, &weights->query_norm, MOE_NAMES("self_attn.indexer.q_layernorm", ""),
                  config->width);
    moe_bind_norm(binder, &weights->key_norm, MOE_NAMES("self_attn.indexer.k_layernorm", ""),
                  config->width);
    weights->keys = moe_bind_rows(binder, (moe_layer_cache){.heads = 1,
                                                            .width = config->width * sizeof(float),
                                                            .ratio = config->ratio,
                                                            .packed = true});
    weights->history_offset = moe_bind_recurrent(binder, (config->ratio - 1) * config->width);
    binder->limits.packed_heads = config->heads;
    binder->limits.packed_width = config->width;
}

static void norm_and_turn(moe_step *step, moe_view out, moe_view in, const float *norm,
                          moe_view angles) {
    const moe_architecture *model = step->architecture;
    MOE_OP(step, norm, out, in, norm, model->epsilon);
    MOE_OP(step, rope, moe_view_part(out, 0, model->rope.width), angles, model->rope.pairs);
}

// Every row forms the key of a group that would end with it; those that do end one are kept.
static void store_keys(moe_step *step, const moe_group_indexer *weights, moe_series series,
                       moe_view raw) {
    const moe_rope_config *rope = &step->architecture->rope;
    moe_view keys = moe_step_scratch(step, raw.width), angles = moe_step_scratch(step, rope->width);
    MOE_OP(step, pool_rows, keys, raw, (moe_view){0}, series.ratio,
           step->state.recurrent + weights->history_offset);
    MOE_OP(step, rope_angles, angles, step->frequencies, (float)rope->magnitude, series.ratio - 1);
    norm_and_turn(step, keys, keys, weights->key_norm, angles);
    MOE_OP(step, series_store, series, keys);
}

moe_picked moe_group_indexer_run(moe_step *step, const moe_group_indexer *weights, moe_view in) {
    const moe_group_index_config *config = &step->architecture->group_index;
    moe_index_lists best = {(uint32_t *)moe_step_scratch(step, config->groups).data,
                            config->groups};
    size_t found = step->scratch_used, query_width = config->heads * config->width;
    moe_series series = {moe_step_cache(step, weights->keys).offset, config->width, config->ratio,
                         MOE_PACK_F32};

    moe_view projected = moe_step_scratch(step, query_width + config->width);
    moe_step_project(step, projected, in, &weights->projection);
    store_keys(step, weights, series, moe_view_part(projected, query_width, config->width));

    moe_view queries = moe_view_heads(moe_step_scratch(step, query_width), config->heads);
    norm_and_turn(step, queries,
                  moe_view_heads(moe_view_part(projected, 0, query_width), config->heads),
                  weights->query_norm, step->angles);
    moe_index_search search = {
        .keys = series, .queries = queries.data, .rows = step->rows, .heads = config->heads};
    MOE_OP(step, select_rows, best, &search);
    step->scratch_used = found;
    return (moe_picked){best.indexes, (uint32_t)config->groups, (uint32_t)config->ratio};
}
