// Small pieces that many kernels use.
#pragma once

#include <cuda_fp16.h>

#include "cuda/backend.cuh"

namespace moe {

constexpr unsigned ALL_LANES = 0xFFFFFFFF;

__host__ __device__ constexpr unsigned ceil_div(unsigned value, unsigned unit) {
    return (value + unit - 1) / unit;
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

// Over a block of THREADS threads, all of which receive the same bits.
__device__ inline float block_sum(float value) {
    __shared__ float warp_sums[THREADS / WARP];
    value = lane_sum(value);
    __syncthreads(); // an earlier call may still be reading
    if (threadIdx.x % WARP == 0)
        warp_sums[threadIdx.x / WARP] = value;
    __syncthreads();
    return lane_sum<THREADS / WARP>(warp_sums[threadIdx.x % (THREADS / WARP)]);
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
    unsigned low = 0, high = table.count;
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

template <typename T>
__device__ T *cached_row(const moe_span &span, const moe_cache &cache, unsigned head,
                         unsigned position) {
    char *page = static_cast<char *>(span.pages[position / MOE_PAGE_POSITIONS]);
    return reinterpret_cast<T *>(page + cache.offset) +
           (head * MOE_PAGE_POSITIONS + position % MOE_PAGE_POSITIONS) * cache.width;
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

// Sets each of this thread's numbers of `out` to value(head, column).
template <typename Value> __device__ void fill(const moe_view &out, Value value) {
    each_number(out.heads, out.width, value,
                [&](unsigned head, unsigned i, float x) { at(out, blockIdx.x, head)[i] = x; });
}

} // namespace moe
