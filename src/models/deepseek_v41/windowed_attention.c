#include "models/deepseek_v41/windowed_attention.h"

void moe_windowed_attention_bind(moe_binder *binder, moe_windowed_attention *weights,
                                 const moe_windowed_config *config,
                                 const moe_windowed_attention *before) {
    weights->config = *config;
    moe_mqa_bind(binder, &weights->mqa, &config->mqa);
    weights->takes_over = !before && binder->architecture->joined[binder->layer];
    weights->source = before ? before->source : NULL;
    if (config->role.compresses) {
        moe_compressor_bind(binder, &weights->compressor, &weights->config);
        weights->source = &weights->compressor;
    } else if (weights->takes_over) {
        moe_compressor_bind_copy(binder, &weights->compressor, &weights->config);
        weights->source = &weights->compressor;
    }
    if (config->role.indexes)
        moe_indexer_bind(binder, &weights->indexer, &config->indexer, config->mqa.query_rank);
}

void moe_windowed_attention_run(moe_step *step, const moe_windowed_attention *weights, moe_view out,
                                moe_view in) {
    const moe_windowed_config *config = &weights->config;
    const moe_windowed_role *role = &config->role;
    moe_rope rope = weights->mqa.rope;
    size_t found = step->scratch_used;
    moe_mqa_inputs inputs = moe_mqa_start(step, &weights->mqa, in);
    moe_compressed_attention *window = &inputs.attention;
    if (weights->takes_over)
        moe_compressor_take_over(step, config, role->compresses ? NULL : weights->source);
    if (role->compresses)
        moe_compressor_run(step, &weights->compressor, rope, in);
    if (role->indexes)
        moe_indexer_run(step, &weights->indexer, weights->source, moe_rope_angles(step, rope), in,
                        inputs.narrow);
    if (role->ratio) {
        window->compressed = moe_compressed_rows(step, weights->source);
        window->listed = moe_indexer_selected(step, config);
    }
    moe_mqa_finish(step, &weights->mqa, out, &inputs);
    step->scratch_used = found;
}
