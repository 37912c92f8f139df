#include "nn/feed_forward.h"

const moe_sparse_mlp *moe_feed_forward_bind(moe_binder *binder, moe_feed_forward *block,
                                            const moe_sparse_mlp_config *sparse,
                                            const moe_mlp_config *dense) {
    moe_bind_norm(binder, sparse->experts ? &block->sparse.norm : &block->dense_norm,
                  MOE_NAMES("post_attention_layernorm", "ffn_norm"), binder->architecture->hidden);
    if (!sparse->experts) {
        moe_mlp_bind(binder, &block->dense, dense, MOE_DENSE_MLP_NAMES);
        return NULL;
    }
    moe_sparse_mlp_bind(binder, &block->sparse, sparse);
    return &block->sparse;
}

void moe_feed_forward_run(moe_step *step, const moe_feed_forward *block, const moe_layer *next,
                          moe_view out, moe_view residual) {
    if (block->sparse.config.experts) {
        moe_sparse_mlp_run(step, &block->sparse, next ? next->experts : NULL, out, residual);
        return;
    }
    moe_view in = moe_step_scratch(step, residual.width);
    moe_step_norm(step, in, residual, block->dense_norm, step->architecture->epsilon);
    moe_mlp_run(step, &block->dense, out, in);
}
