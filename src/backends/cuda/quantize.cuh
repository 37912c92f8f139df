// Activations as int8, in blocks with a scale each.
#pragma once

#include "backends/cuda/device.cuh"

namespace moe {

constexpr unsigned BLOCK = 32; // numbers that are quantized, or weights decoded, together
constexpr uint32_t EACH_BYTE = 0x01010101;

// What goes with a block's codes: their scale, and the sums of their two halves.
struct alignas(8) input_scale {
    float scale;
    int16_t sums[2];
};

// BLOCK_LANES neighbouring lanes quantize a block together, each with a part of it.
constexpr unsigned PART = 4, BLOCK_LANES = BLOCK / PART;

struct part {
    float x[PART];
};

__device__ inline part load_whole(const float *from) {
    float4 four = *reinterpret_cast<const float4 *>(from);
    return {{four.x, four.y, four.z, four.w}};
}

__device__ inline void store_whole(float *to, const part &numbers) {
    *reinterpret_cast<float4 *>(to) = {numbers.x[0], numbers.x[1], numbers.x[2], numbers.x[3]};
}

// At any alignment, with zeros past the row's end.
__device__ inline part load_ragged(const float *row, unsigned column, unsigned width) {
    part numbers;
#pragma unroll
    for (unsigned i = 0; i < PART; i++)
        numbers.x[i] = column + i < width ? row[column + i] : 0;
    return numbers;
}

__device__ inline part plus(part sum, float factor, const part &more) {
#pragma unroll
    for (unsigned i = 0; i < PART; i++)
        sum.x[i] = fmaf(factor, more.x[i], sum.x[i]);
    return sum;
}

// Magnitudes are compared as bits, so that NaN wins.
__device__ inline uint32_t largest_bits(const part &numbers) {
    uint32_t largest = 0;
#pragma unroll
    for (float x : numbers.x)
        largest = max(largest, __float_as_uint(x) & 0x7FFFFFFF);
    return largest;
}

struct quantized_part {
    uint32_t codes;
    input_scale about; // whole only in the first lane
};

__device__ inline quantized_part quantize_part(const part &numbers) {
    float top = __uint_as_float(lane_max<BLOCK_LANES>(largest_bits(numbers)));
    float inverse = top >= 0x1p-120F ? 127 / top : 0;
    uint32_t codes = 0;
#pragma unroll
    for (unsigned i = 0; i < PART; i++)
        codes |= (uint32_t(__float2int_rn(numbers.x[i] * inverse)) & 0xFF) << 8 * i;
    int sum = lane_sum<BLOCK_LANES / 2>(__dp4a(int(codes), int(EACH_BYTE), 0));
    int other_sum = __shfl_xor_sync(ALL_LANES, sum, BLOCK_LANES / 2);
    return {codes, {top / 127, {int16_t(sum), int16_t(other_sum)}}};
}

// `index` counts parts.
__device__ inline void store_quantized(void *codes, void *scales, size_t index,
                                       const quantized_part &q) {
    static_cast<uint32_t *>(codes)[index] = q.codes;
    if (index % BLOCK_LANES == 0)
        static_cast<input_scale *>(scales)[index / BLOCK_LANES] = q.about;
}

} // namespace moe
