// The 8-bit KV cache. Attention turns its codes into half floats on their way to shared memory.
#pragma once

#include "backends/cuda/mma.cuh"

namespace moe {

// By a warp.
__device__ inline void store_int8_row(moe_kv_row to, const float *from, unsigned width) {
    uint32_t largest = 0;
    for (unsigned i = threadIdx.x % WARP; i < width; i += WARP)
        largest = max(largest, __float_as_uint(from[i]) & 0x7FFFFFFF);
    moe_kv_int8_scaling scaling = moe_kv_int8_scaling_of(lane_max(largest));
    for (unsigned i = threadIdx.x % WARP; i < width; i += WARP)
        to.values[i] = char(scaling.factor == 0 ? 0 : __float2int_rn(from[i] * scaling.factor));
    if (threadIdx.x % WARP == 0)
        *to.scale = scaling.scale;
}

// So that every code's value is a finite half float.
__device__ inline float bounded_scale(float scale) {
    return clamped(scale, 0, 65504.0F / 127);
}

__device__ inline half cached_half(moe_kv_row row, unsigned column) {
    if (!row.scale)
        return reinterpret_cast<const half *>(row.values)[column];
    return __float2half_rn(float(int8_t(row.values[column])) * bounded_scale(*row.scale));
}

// Starts to copy 8 codes and their scale, or zeros, to 16 bytes of shared memory. The same thread
// must expand them once they are there.
__device__ inline void fetch_codes(void *to, const char *codes, const float *scale, bool valid) {
    copy_few_async<8>(to, codes, valid);
    copy_few_async<4>(static_cast<char *>(to) + 8, scale, valid);
}

// The 8 numbers from `column` on, of either type.
__device__ inline void fetch_piece(void *to, moe_kv_row row, unsigned column, bool valid) {
    if (row.scale)
        fetch_codes(to, row.values + column, row.scale, valid);
    else
        copy_async(to, row.values + column * sizeof(half), valid);
}

__device__ inline void expand_piece(void *piece) {
    uint4 stored = *static_cast<const uint4 *>(piece);
    float scale = bounded_scale(__uint_as_float(stored.z));
    // Code + 128 becomes the last bits of 2^23, which is quicker than a conversion.
    auto value = [&](uint32_t codes, unsigned i) {
        uint32_t bits = __byte_perm(codes ^ 0x80808080, 0x4B000000, 0x7440 + i);
        return (__uint_as_float(bits) - (0x1p23F + 128)) * scale;
    };
    auto pair = [&](uint32_t codes, unsigned i) {
        return bits_of(__floats2half2_rn(value(codes, i), value(codes, i + 1)));
    };
    *static_cast<uint4 *>(piece) = {pair(stored.x, 0), pair(stored.x, 2), pair(stored.y, 0),
                                    pair(stored.y, 2)};
}

} // namespace moe
