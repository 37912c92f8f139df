// Writing the KV cache of sliding-window attention.
#include "backends/cuda/kv_int8.cuh"
#include "backends/cuda/ops.cuh"

namespace moe {
namespace {

// Each by a warp.
__device__ void store_row(moe_kv_row to, moe_kv_type type, const float *from, unsigned width) {
    if (type == MOE_KV_TYPE_INT8)
        return store_int8_row(to, from, width);
#pragma unroll 4
    for (unsigned i = threadIdx.x % WARP; i < width; i += WARP)
        if (float x = __ldcg(from + i); type == MOE_KV_TYPE_F32)
            reinterpret_cast<float *>(to.values)[i] = x;
        else
            reinterpret_cast<half *>(to.values)[i] = saturated_half(x);
}

// Without a row to copy from, zeros.
template <typename T> __device__ void copy_row(moe_kv_row to, moe_kv_row from, unsigned width) {
#pragma unroll 4
    for (unsigned i = threadIdx.x % WARP; i < width; i += WARP)
        reinterpret_cast<T *>(to.values)[i] =
            from.values ? __ldg(reinterpret_cast<const T *>(from.values) + i) : 0;
    if (to.scale && threadIdx.x % WARP == 0)
        *to.scale = from.scale ? *from.scale : 0;
}

// For span blockIdx.z, the first `longest_span` blocks each write a row of `fresh`, and the rest a
// slot of the next ring. Both round from `in`, so neither waits for the other. A warp takes a head.
__global__ void __launch_bounds__(THREADS)
    window_kernel(span_table step, const __grid_constant__ moe_kv cache, moe_kv_type type,
                  moe_view in, unsigned longest_span) {
    await_earlier();
    const moe_span span = step.spans[blockIdx.z];
    bool to_ring = blockIdx.x >= longest_span;
    unsigned index = blockIdx.x - (to_ring ? longest_span : 0);
    if (index >= (to_ring ? moe_window_stale_slots(&span, cache.window) : span.rows))
        return;
    moe_window_slot slot = {unsigned(span.position) + index, true};
    if (to_ring)
        slot = moe_window_stale_slot(&span, cache.window, index);
    unsigned head = (blockIdx.y * THREADS + threadIdx.x) / WARP, width = in.width;
    if (head >= in.heads)
        return;
    moe_kv_row own = moe_window_row(&span, &cache, type, head, slot.position);
    moe_kv_row to =
        to_ring ? moe_window_slot_row(span.next_recurrent, &cache, type, head, slot.position) : own;
    if (slot.reached && slot.position >= span.position)
        return store_row(to, type, at(in, span.first_row + slot.position - span.position, head),
                         width);
    moe_kv_row from = slot.reached ? own : moe_kv_row{};
    if (type == MOE_KV_TYPE_INT8)
        copy_row<uint8_t>(to, from, width);
    else
        copy_row<uint16_t>(to, from, type == MOE_KV_TYPE_F32 ? 2 * width : width);
}

} // namespace

void load_sliding_window(gpu &g) {
    load_kernels(g, window_kernel);
}

void store_window(gpu &g, moe_kv cache, moe_view in) {
    size_t slots = moe_min(g.stale_slots, moe_window_slots(cache.window));
    dim3 grid = {unsigned(g.longest_span + slots), blocks_for(in.heads, THREADS / WARP),
                 unsigned(g.step.count)};
    launch(g, window_kernel, {grid}, g.step, cache, moe_kv_type_of(&g.base), in,
           unsigned(g.longest_span));
}

} // namespace moe
