// The ops on a residual of several streams that are no part of a chain. streams.comp says what each
// field is to them.
#include "backends/vulkan/ops.h"

enum { THREADS = 256 };

static const moe_view NONE;

static moe_vk_streams describe(moe_vk_gpu *gpu, moe_view to, moe_view streams, moe_view update,
                               moe_view other) {
    return (moe_vk_streams){.to = moe_vk_view_of(gpu, to),
                            .streams = moe_vk_view_of(gpu, streams),
                            .update = moe_vk_view_of(gpu, update),
                            .other = moe_vk_view_of(gpu, other)};
}

static void run(moe_vk_gpu *gpu, uint32_t kind, const moe_vk_streams *op, size_t rows) {
    moe_vk_kernel kernel = {MOE_VK_STREAMS, moe_vk_threads(gpu, THREADS), {kind}};
    bool by_column = kind == MOE_VK_MIX_STREAMS;
    moe_vk_grid grid = {by_column ? moe_ceil_div(op->to.width, kernel.threads) : 1,
                        by_column ? 1 : op->to.heads, rows, .rows = 0};
    moe_vk_run(gpu, &kernel, grid, op, sizeof *op);
}

void moe_vk_stream_shares(moe_backend *backend, moe_view logits, moe_view streams,
                          const moe_sinkhorn *sinkhorn) {
    moe_vk_gpu *gpu = moe_vk_of(backend);
    moe_vk_streams op = describe(gpu, logits, streams, NONE, NONE);
    op.first_weights = moe_vk_address(gpu, sinkhorn->scales, 0);
    op.second_weights = moe_vk_address(gpu, sinkhorn->bases, 0);
    op.option = (uint32_t)sinkhorn->rounds;
    op.epsilon = sinkhorn->epsilon;
    op.norm_epsilon = sinkhorn->norm_epsilon;
    run(gpu, MOE_VK_STREAM_SHARES, &op, logits.rows);
}

void moe_vk_mix_streams(moe_backend *backend, moe_view out, moe_view update, moe_view streams,
                        moe_view shares) {
    moe_vk_gpu *gpu = moe_vk_of(backend);
    moe_vk_streams op = describe(gpu, out, streams, update, shares);
    run(gpu, MOE_VK_MIX_STREAMS, &op, out.rows);
}

void moe_vk_gate_streams(moe_backend *backend, moe_view out, moe_view value,
                         const moe_agreement *agreement) {
    moe_vk_gpu *gpu = moe_vk_of(backend);
    moe_vk_streams op = describe(gpu, out, agreement->streams, value, agreement->keys);
    op.first_weights = moe_vk_address(gpu, agreement->stream_weights, 0);
    op.second_weights = moe_vk_address(gpu, agreement->key_weights, 0);
    op.epsilon = agreement->epsilon;
    run(gpu, MOE_VK_GATE_STREAMS, &op, out.rows);
}

void moe_vk_attend_streams(moe_backend *backend, moe_view out, moe_view streams,
                           const moe_stream_attention *attention) {
    moe_vk_gpu *gpu = moe_vk_of(backend);
    moe_vk_streams op = describe(gpu, out, streams, NONE, NONE);
    op.first_weights = moe_vk_address(gpu, attention->queries, 0);
    op.second_weights = moe_vk_address(gpu, attention->key_weight, 0);
    op.option = attention->mixes_normed;
    op.epsilon = attention->epsilon;
    op.scale = attention->scale;
    run(gpu, MOE_VK_ATTEND_STREAMS, &op, out.rows);
}
