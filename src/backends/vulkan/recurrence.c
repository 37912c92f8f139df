// The ops that advance recurrent state.
#include "backends/vulkan/ops.h"

enum { COLUMN_THREADS = 128, STATE_THREADS = 8 * MOE_VK_STATE_COLUMNS, WIDEST_KEY = 256 };

// With a thread for each column of each row.
static void run_by_column(moe_vk_gpu *gpu, moe_vk_kernel kernel, moe_view in, const void *op,
                          size_t bytes) {
    kernel.threads = moe_vk_threads(gpu, COLUMN_THREADS);
    moe_vk_grid grid = {moe_ceil_div(in.width, kernel.threads), in.rows, 1, .rows = 0};
    moe_vk_run(gpu, &kernel, grid, op, bytes);
}

void moe_vk_convolve(moe_backend *backend, moe_view out, moe_view in, const moe_convolution *how) {
    moe_vk_gpu *gpu = moe_vk_of(backend);
    moe_vk_convolution op = {.to = moe_vk_view_of(gpu, out),
                             .x = moe_vk_view_of(gpu, in),
                             .row_weights = moe_vk_view_of(gpu, how->row_weights),
                             .row_spans = gpu->step.row_table,
                             .weights = moe_vk_address(gpu, how->weights, 0),
                             .bias = moe_vk_address(gpu, how->bias, 0),
                             .state_offset = how->state_offset,
                             .dilation = (uint32_t)how->dilation,
                             .silu = how->silu,
                             .newest_first = how->newest_first};
    run_by_column(gpu, (moe_vk_kernel){MOE_VK_CONVOLVE, .constants = {(uint32_t)how->kernel_size}},
                  in, &op, sizeof op);
}

void moe_vk_pool_rows(moe_backend *backend, moe_view out, const moe_pooling *pooling) {
    moe_vk_gpu *gpu = moe_vk_of(backend);
    moe_vk_pooling op = {.to = moe_vk_view_of(gpu, out),
                         .x = moe_vk_view_of(gpu, pooling->in),
                         .gates = moe_vk_view_of(gpu, pooling->gates),
                         .row_spans = gpu->step.row_table,
                         .gate_bias = moe_vk_address(gpu, pooling->gate_bias, 0),
                         .state_offset = pooling->state_offset,
                         .ratio = (uint32_t)pooling->ratio,
                         .members = (uint32_t)moe_pooled_rows(pooling)};
    run_by_column(gpu, (moe_vk_kernel){.shader = MOE_VK_POOL_ROWS}, pooling->in, &op, sizeof op);
}

static bool supports(moe_backend *backend, size_t key_width) {
    return moe_vk_supports(moe_vk_of(backend), key_width, WIDEST_KEY,
                           "numbers in a key of linear attention");
}

void moe_vk_check_delta_rule(moe_backend *backend, moe_view out, const moe_delta *delta) {
    (void)out;
    supports(backend, delta->k.width);
}

void moe_vk_check_ssm_scan(moe_backend *backend, moe_view out, const moe_ssm *ssm) {
    (void)out;
    supports(backend, ssm->b.width);
}

static void advance(moe_backend *backend, moe_view out, const moe_delta *delta, uint32_t rule,
                    const float *skip) {
    moe_vk_gpu *gpu = moe_vk_of(backend);
    if (!supports(backend, delta->k.width))
        return;
    moe_vk_recurrence op = {.to = moe_vk_view_of(gpu, out),
                            .q = moe_vk_view_of(gpu, delta->q),
                            .k = moe_vk_view_of(gpu, delta->k),
                            .v = moe_vk_view_of(gpu, delta->v),
                            .a = moe_vk_view_of(gpu, delta->a),
                            .b = moe_vk_view_of(gpu, delta->b),
                            .spans = gpu->step.span_table,
                            .decay_rate = moe_vk_address(gpu, delta->decay_rate, 0),
                            .decay_bias = moe_vk_address(gpu, delta->decay_bias, 0),
                            .skip = moe_vk_address(gpu, skip, 0),
                            .state_offset = delta->state_offset,
                            .tiled_heads = delta->tiled_heads,
                            .decay_floor = delta->decay_floor};
    bool aligned =
        op.k.width % 32 == 0 && moe_vk_view_is_aligned(op.q) && moe_vk_view_is_aligned(op.k);
    moe_vk_kernel kernel = {
        MOE_VK_RECURRENCE, STATE_THREADS, {rule, (uint32_t)moe_ceil_div(op.k.width, 32), aligned}};
    moe_vk_grid grid = {moe_ceil_div(out.width, MOE_VK_STATE_COLUMNS), out.heads, gpu->step.count,
                        .rows = out.rows};
    moe_vk_run(gpu, &kernel, grid, &op, sizeof op);
}

void moe_vk_delta_rule(moe_backend *backend, moe_view out, const moe_delta *delta) {
    advance(backend, out, delta,
            delta->decay_by_channel ? MOE_VK_DECAY_BY_CHANNEL : MOE_VK_DECAY_BY_HEAD, NULL);
}

void moe_vk_ssm_scan(moe_backend *backend, moe_view out, const moe_ssm *ssm) {
    moe_delta delta = moe_ssm_as_delta(ssm);
    advance(backend, out, &delta, MOE_VK_SCAN, ssm->skip);
}
