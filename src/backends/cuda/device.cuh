// Small pieces that many kernels use.
#pragma once

#include <cuda_fp16.h>

#include "backends/cuda/backend.cuh"

namespace moe {

constexpr unsigned ALL_LANES = 0xFFFFFFFF;

// For kernels that only just fit a multiprocessor twice, in the code for compute capability 9.0.
#if __CUDA_ARCH__ == 900
constexpr unsigned TWICE_IF_IT_FITS = 2;
#else
constexpr unsigned TWICE_IF_IT_FITS = 1;
#endif

__host__ __device__ constexpr unsigned ceil_div(unsigned value, unsigned unit) {
    return (value + unit - 1) / unit;
}

// From compute capability 9.0 on, a kernel starts while those ahead of it still run. Until it has
// called this, it may write nothing and read only what was there when the step began, or what the
// host has written since, or what came before a fence. A warm-up may read anything, provided that
// stale numbers lead it to no wrong address.
// Activations are never read through the read-only cache, whose loads could move above the call.
__device__ inline void await_earlier() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.launch_dependents;\ngriddepcontrol.wait;" ::: "memory");
#endif
}

// For kernels with much to do before they wait: the next need not stand behind that.
__device__ inline void let_next_start() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.launch_dependents;");
#endif
}

// As await_earlier, but the next kernel starts only now, and so finds all before this one done.
__device__ inline void await_earlier_as_fence() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;\ngriddepcontrol.launch_dependents;" ::: "memory");
#endif
}

// Calls body(true), which must wait for the kernels ahead, and perhaps first body(false), which
// must neither wait nor write to global memory. In a short kernel, fetching each instruction and
// argument for the first time takes longer than the work. A warm-up does that while those ahead
// still run.
template <typename Body> __device__ void with_warm_up(bool warms_up, Body body) {
#pragma unroll 1
    for (unsigned real = !warms_up;; real = true) {
        asm volatile("" : "+r"(real)); // so that both turns run the same instructions
        body(bool(real));
        if (real)
            return;
        __syncthreads();
    }
}

// Into the L2 cache, by each aligned group of COUNT threads. That needs no registers, so more bytes
// can be in flight than loads allow.
template <unsigned COUNT> __device__ void prefetch(const void *from, unsigned bytes) {
    size_t start = __cvta_generic_to_global(from);
#if __CUDA_ARCH__ >= 900
    if (threadIdx.x % COUNT == 0 && bytes >= 16)
        asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(start & ~size_t(15)),
                     "r"(bytes & ~15U));
#else
    for (unsigned at = threadIdx.x % COUNT * 64; at < bytes; at += COUNT * 64)
        asm volatile("prefetch.global.L2 [%0];" ::"l"(start + at));
#endif
}

// The cache policy for what a step reads once. That then leaves the L2 cache first, and so does
// not push out the code and the small tables, whose every miss would delay the step.
__device__ inline uint64_t read_once() {
    uint64_t policy;
    asm("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(policy));
    return policy;
}

__device__ inline void prefetch_line(const void *from) {
    asm volatile("prefetch.global.L2 [%0];" ::"l"(__cvta_generic_to_global(from)));
}

// threadIdx.x, read anew. Else all that is derived from it would be lifted out of the
// loop, and hold registers throughout.
__device__ inline unsigned thread_index() {
    unsigned index;
    asm volatile("mov.u32 %0, %%tid.x;" : "=r"(index));
    return index;
}

// These keep the compiler from putting a value off until its use, after await_earlier.
__device__ inline unsigned made_now(unsigned value) {
    asm volatile("" : "+r"(value));
    return value;
}

__device__ inline float *made_now(float *pointer) {
    asm volatile("" : "+l"(pointer));
    return pointer;
}

__device__ inline float *at(const moe_view &view, size_t row, size_t head = 0) {
    return view.data + row * view.row_stride + head * view.head_stride;
}

// Over each aligned group of LANES lanes; all of them receive the same bits.
template <unsigned LANES = WARP, typename T> __device__ T lane_sum(T value) {
#pragma unroll
    for (unsigned distance = LANES / 2; distance; distance /= 2)
        value += __shfl_xor_sync(ALL_LANES, value, distance);
    return value;
}

template <unsigned LANES = WARP, typename T> __device__ T lane_max(T value) {
#pragma unroll
    for (unsigned distance = LANES / 2; distance; distance /= 2)
        value = max(value, __shfl_xor_sync(ALL_LANES, value, distance));
    return value;
}

// Over a block of COUNT threads: each lane receives what one warp gave.
template <unsigned COUNT> __device__ float across_warps(float value) {
    __shared__ float values[COUNT / WARP];
    __syncthreads(); // an earlier call may still be reading
    if (threadIdx.x % WARP == 0)
        values[threadIdx.x / WARP] = value;
    __syncthreads();
    return values[threadIdx.x % (COUNT / WARP)];
}

// All of the block's threads receive the same bits.
template <unsigned COUNT = THREADS> __device__ float block_sum(float value) {
    return lane_sum<COUNT / WARP>(across_warps<COUNT>(lane_sum(value)));
}

template <unsigned COUNT> __device__ float block_max(float value) {
    return lane_max<COUNT / WARP>(across_warps<COUNT>(lane_max(value)));
}

__device__ inline float sigmoid(float x) {
    return 1 / (1 + expf(-x));
}

__device__ inline float silu(float x) {
    return x / (1 + expf(-x));
}

__device__ inline float softplus(float x) {
    return x > 20 ? x : log1pf(expf(x));
}

// NaN stays NaN.
__device__ inline float clamped(float x, float low, float high) {
    return x > high ? high : x < low ? low : x;
}

__device__ inline half saturated_half(float x) {
    return __float2half_rn(clamped(x, -65504, 65504));
}

__device__ inline const moe_span &span_of(span_table table, unsigned row) {
    unsigned low = 0, high = unsigned(table.count);
    while (high - low > 1) {
        unsigned middle = (low + high) / 2;
        if (table.spans[middle].first_row <= row)
            low = middle;
        else
            high = middle;
    }
    return table.spans[low];
}

__device__ inline unsigned position_of(const moe_span &span, unsigned row) {
    return unsigned(span.position + row - span.first_row);
}

// NULL where the state is zero.
__device__ inline const float *old_state(const moe_span &span, size_t offset) {
    return span.position ? static_cast<const float *>(span.recurrent) + offset / 4 : nullptr;
}

__device__ inline float *new_state(const moe_span &span, size_t offset) {
    return static_cast<float *>(span.next_recurrent) + offset / 4;
}

// Kernels that treat every number of a view alike take a row in blockIdx.x, and a stretch of its
// heads * width numbers in blockIdx.y.
constexpr unsigned NUMBERS_EACH = 4;

inline launch_shape over_numbers(size_t rows, size_t numbers) {
    return {{unsigned(rows), blocks_for(numbers, THREADS * NUMBERS_EACH)}};
}

// Calls store(head, column, value(head, column)) for this thread's numbers. All the values come
// first, so that their loads are in flight together.
template <typename Value, typename Store>
__device__ void each_number(unsigned heads, unsigned width, Value value, Store store) {
    unsigned first = blockIdx.y * THREADS * NUMBERS_EACH + threadIdx.x, count = heads * width;
    decltype(value(0, 0)) values[NUMBERS_EACH];
#pragma unroll
    for (unsigned i = 0, index = first; i < NUMBERS_EACH; i++, index += THREADS)
        if (index < count)
            values[i] = value(index / width, index % width);
#pragma unroll
    for (unsigned i = 0, index = first; i < NUMBERS_EACH; i++, index += THREADS)
        if (index < count)
            store(index / width, index % width, values[i]);
}

} // namespace moe
