// Attention in float32.
#include "backends/cuda/device.cuh"
#include "backends/cuda/ops.cuh"

namespace moe {
namespace {

// A warp takes one head of one row through its keys, WARP at a time, and keeps its sums in `out`.
__global__ void __launch_bounds__(WARP)
    exact_attention_kernel(span_table step, moe_view out, moe_view q, moe_kv keys, moe_kv values,
                           float scale, moe_selected_groups selected) {
    __shared__ float weights[WARP];
    __shared__ const float *value_rows[WARP];
    await_earlier();
    unsigned row = blockIdx.x, head = blockIdx.y, lane = threadIdx.x;
    unsigned kv_head = head / unsigned(q.heads / keys.heads);
    const moe_span span = span_of(step, row);
    const float *query = at(q, row, head);
    float *sums = at(out, row, head), top = -INFINITY, total = 0;
    unsigned position = position_of(span, row), end = moe_selected_last(selected, position) + 1;
    for (unsigned first = 0; first < end; first += WARP) {
        unsigned count = min(end - first, WARP);
        float score = -INFINITY;
        const float *value = nullptr;
        if (lane < count) {
            unsigned place = moe_selected_key(selected, row, position, first + lane);
            const float *key = cached_row<float>(span, keys, kv_head, place);
            value = cached_row<float>(span, values, kv_head, place);
            score = 0;
            for (unsigned i = 0; i < q.width; i++)
                score = fmaf(query[i], key[i], score);
            score *= scale;
        }
        float new_top = fmaxf(top, lane_max(score)), shrink = expf(top - new_top);
        top = new_top;
        __syncwarp();
        weights[lane] = expf(score - top);
        value_rows[lane] = value;
        __syncwarp();
        total = fmaf(total, shrink, lane_sum(weights[lane]));
        for (unsigned i = lane; i < out.width; i += WARP) {
            float sum = 0;
            for (unsigned key = 0; key < count; key++)
                sum = fmaf(weights[key], value_rows[key][i], sum);
            sums[i] = first ? fmaf(sums[i], shrink, sum) : sum;
        }
    }
    for (unsigned i = lane; i < out.width; i += WARP)
        sums[i] /= total;
}

} // namespace

void load_attention(gpu &g) {
    load_kernels(g, exact_attention_kernel);
}

void attention_selected(moe_backend *backend, moe_view out, moe_view q, moe_kv keys, moe_kv values,
                        float scale, moe_selected_groups selected) {
    gpu &g = enter(backend);
    if (!moe_selected_drops(selected, unsigned(g.positions) - 1))
        selected.groups = nullptr;
    if (backend->precision == MOE_PRECISION_FAST)
        flash_attention(g, out, q, keys, values, scale, selected);
    else
        launch(g, exact_attention_kernel, {{unsigned(q.rows), unsigned(q.heads)}, WARP}, g.step,
               out, q, keys, values, scale, selected);
}

void attention(moe_backend *backend, moe_view out, moe_view q, moe_kv keys, moe_kv values,
               float scale) {
    attention_selected(backend, out, q, keys, values, scale, {});
}

} // namespace moe
