// Attention in float32.
#include "backends/cuda/device.cuh"
#include "backends/cuda/ops.cuh"

namespace moe {
namespace {

__device__ moe_kv_row cached(const moe_span &span, const moe_kv &cache, moe_kv_type type,
                             unsigned head, unsigned position) {
    return cache.window ? moe_window_row(&span, &cache, type, head, position)
                        : moe_kv_page_row(&span, &cache, type, head, position);
}

__device__ float number_of(moe_kv_row row, unsigned i) {
    return row.scale ? float(int8_t(row.values[i])) * *row.scale
                     : reinterpret_cast<const float *>(row.values)[i];
}

// A warp takes one head of one row through its keys, WARP at a time, and keeps its sums in `out`.
__global__ void __launch_bounds__(WARP)
    exact_attention_kernel(span_table step, moe_view out, moe_view q,
                           const __grid_constant__ moe_attention how, moe_kv_type type) {
    __shared__ float weights[WARP];
    __shared__ moe_kv_row value_rows[WARP];
    await_earlier();
    unsigned row = blockIdx.x, head = blockIdx.y, lane = threadIdx.x;
    unsigned kv_head = head / unsigned(q.heads / how.keys.heads);
    const moe_span span = span_of(step, row);
    const float *query = at(q, row, head);
    float *sums = at(out, row, head), top = -INFINITY, total = 0;
    unsigned position = position_of(span, row), end = moe_selected_last(how.selected, position) + 1;
    if (how.whole_span)
        end = unsigned(span.position + span.rows);
    unsigned start = moe_window_start(how.keys.window, position);
    for (unsigned first = start; first < end; first += WARP) {
        unsigned count = min(end - first, WARP);
        float score = -INFINITY;
        moe_kv_row value = {};
        if (lane < count) {
            unsigned place = moe_selected_key(how.selected, row, position, first + lane);
            moe_kv_row key = cached(span, how.keys, type, kv_head, place);
            value = cached(span, how.values, type, kv_head, place);
            score = 0;
            for (unsigned i = 0; i < q.width; i++)
                score = fmaf(query[i], number_of(key, i), score);
            score *= how.scale;
            if (position - place < how.distance_bias.width)
                score += at(how.distance_bias, row, head)[position - place];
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
                sum = fmaf(weights[key], number_of(value_rows[key], i), sum);
            sums[i] = first > start ? fmaf(sums[i], shrink, sum) : sum;
        }
    }
    if (how.sinks.data)
        total += expf(at(how.sinks, row)[head] - top);
    for (unsigned i = lane; i < out.width; i += WARP)
        sums[i] /= total;
}

} // namespace

void load_attention(gpu &g) {
    load_kernels(g, exact_attention_kernel);
}

void attention(moe_backend *backend, moe_view out, moe_view q, const moe_attention *attention) {
    gpu &g = enter(backend);
    moe_attention how = *attention;
    if (!moe_attention_is_sound(&how, &g.error))
        return;
    if (!moe_selected_drops(how.selected, unsigned(g.positions) - 1))
        how.selected.groups = nullptr;
    if (backend->precision == MOE_PRECISION_FAST)
        flash_attention(g, out, q, how);
    else
        launch(g, exact_attention_kernel, {{unsigned(q.rows), unsigned(q.heads)}, WARP}, g.step,
               out, q, how, moe_kv_type_of(backend));
}

} // namespace moe
