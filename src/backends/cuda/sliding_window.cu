// Writing the KV cache of sliding-window attention.
#include "backends/cuda/device.cuh"
#include "backends/cuda/ops.cuh"

namespace moe {
namespace {

__device__ void convert(float &to, float from) {
    to = from;
}

__device__ void convert(half &to, float from) {
    to = saturated_half(from);
}

// For span blockIdx.z, the first `longest_span` blocks each write a row of `fresh`, and the rest a
// slot of the next ring. Both round from `in`, so neither waits for the other.
template <typename T>
__global__ void __launch_bounds__(THREADS)
    window_kernel(span_table step, const __grid_constant__ moe_kv cache, moe_view in,
                  unsigned longest_span) {
    await_earlier();
    const moe_span span = step.spans[blockIdx.z];
    bool to_ring = blockIdx.x >= longest_span;
    unsigned index = blockIdx.x - (to_ring ? longest_span : 0);
    if (index >= (to_ring ? moe_window_stale_slots(&span, cache.window) : span.rows))
        return;
    moe_window_slot slot = {unsigned(span.position) + index, true};
    if (to_ring)
        slot = moe_window_stale_slot(&span, cache.window, index);
    constexpr moe_kv_type TYPE = sizeof(T) == sizeof(float) ? MOE_KV_TYPE_F32 : MOE_KV_TYPE_F16;
    auto row = [&](unsigned head) {
        return reinterpret_cast<T *>(
            moe_window_row(&span, &cache, TYPE, head, slot.position).values);
    };
    each_number(
        in.heads, in.width,
        [&](unsigned head, unsigned column) {
            if (!slot.reached)
                return 0.0F;
            if (slot.position < span.position)
                return float(row(head)[column]);
            return at(in, span.first_row + slot.position - span.position, head)[column];
        },
        [&](unsigned head, unsigned column, float x) {
            char *next =
                moe_window_slot_row(span.next_recurrent, &cache, TYPE, head, slot.position).values;
            convert((to_ring ? reinterpret_cast<T *>(next) : row(head))[column], x);
        });
}

} // namespace

void load_sliding_window(gpu &g) {
    load_kernels(g, window_kernel<half>, window_kernel<float>);
}

void store_window(gpu &g, moe_kv cache, moe_view in) {
    size_t slots = moe_min(g.stale_slots, moe_window_slots(cache.window));
    launch_shape shape = over_numbers(g.longest_span + slots, in.heads * in.width);
    shape.grid.z = unsigned(g.step.count);
    launch(g, g.base.precision == MOE_PRECISION_FAST ? window_kernel<half> : window_kernel<float>,
           shape, g.step, cache, in, unsigned(g.longest_span));
}

} // namespace moe
