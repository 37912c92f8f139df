// What the kernels that multiply by weights share.
//
// A launch is a batch of tasks. A task multiplies some tokens (rows of activations) by one matrix,
// and is cut into tiles, one to a block. blockIdx.y is the head in `matmul_heads`.
#pragma once

#include "cuda/weights.cuh"

namespace moe {

struct task {
    weights w;
    unsigned first_row, outputs; // of the weights
    unsigned first_token, tokens;
    unsigned first_tile, tiles;
    float *out;
    size_t row_stride, head_stride; // of `out`
};

// What goes with BLOCK int8 activations: their scale, and the sums of their two halves.
struct alignas(8) input_scale {
    float scale;
    int16_t sums[2];
};

struct tile_shape {
    unsigned outputs, tokens;
    unsigned lanes = 0, groups = 0; // how the matrix-vector kernel's threads are laid out
};

struct batch {
    static constexpr unsigned FEW = 4, MOST = THREADS;
    unsigned count;
    task few[FEW];
    const task *table; // in device memory, if they are not in `few`
    tile_shape tile;

    moe_view in;
    const float *gate; // if any, with the strides of `in`: the input is in * silu(gate)
    float limit;       // on both of those, as in the `experts` op
    int8_t *codes;     // `in` quantized: [rows, heads, blocks, BLOCK]
    input_scale *scales;
    unsigned head_rows;
    // For experts, a token's pick gives its input row (gather) or its output's place (scatter).
    const uint32_t *gather, *scatter;
    unsigned picks;

    __device__ unsigned input_row(unsigned token) const {
        return gather ? gather[token] / picks : token;
    }
    __device__ const float *input(unsigned token) const {
        return at(in, input_row(token), blockIdx.y);
    }
    __device__ size_t first_block(unsigned token) const {
        return (size_t(input_row(token)) * gridDim.y + blockIdx.y) * ceil_div(in.width, BLOCK);
    }
};

// A block's part of a task.
struct tile {
    weights w;
    unsigned first_row, first_output, outputs;
    unsigned first_token, tokens;
    float *out;
    size_t row_stride, head_stride;

    // Past the tile's edges these two repeat the last one, so that loads need no guard.
    __device__ unsigned row(unsigned output) const {
        return first_row + first_output + min(output, outputs - 1);
    }
    __device__ unsigned token(unsigned index) const {
        return first_token + min(index, tokens - 1);
    }

    __device__ float *output(const batch &b, unsigned index) const {
        unsigned row = token(index), head = blockIdx.y;
        if (b.scatter) {
            head = b.scatter[row] % b.picks;
            row = b.scatter[row] / b.picks;
        }
        return out + row * row_stride + head * head_stride + first_output;
    }
};

// Each thread looks at one task. Tiles with the same weights are neighbours, to share the cache.
__device__ inline const tile &find_tile(const batch &b) {
    __shared__ tile found;
    if (threadIdx.x < b.count) {
        const task &t = (b.table ? b.table : b.few)[threadIdx.x];
        if (unsigned index = blockIdx.x - t.first_tile; index < t.tiles) {
            unsigned token_tiles = ceil_div(t.tokens, b.tile.tokens);
            unsigned output = index / token_tiles * b.tile.outputs;
            unsigned token = index % token_tiles * b.tile.tokens;
            found = {t.w,
                     t.first_row + blockIdx.y * b.head_rows,
                     output,
                     min(t.outputs - output, b.tile.outputs),
                     t.first_token + token,
                     min(t.tokens - token, b.tile.tokens),
                     t.out,
                     t.row_stride,
                     t.head_stride};
        }
    }
    __syncthreads();
    return found;
}

// The order of a quantized product. Integer dot products are exact, so any kernel gives the same
// bits if it forms each block's term as below and, from 0, takes the blocks in ascending order:
//     sum = fma(term, the activations' scale, sum)
__device__ inline float block_term(float scale, float dot, float offset, float input_sum) {
    return fmaf(scale, dot, offset * input_sum);
}

// For halved weights, block_term covers the first half.
__device__ inline float add_second_half(float term, float scale, float dot, float offset,
                                        float input_sum) {
    return fmaf(scale, dot, fmaf(offset, input_sum, term));
}

struct input_block {
    uint32_t codes[BLOCK / 4];
    input_scale about;
};

// BLOCK_LANES neighbouring lanes quantize a block together, each with a part of it.
constexpr unsigned PART = 4, BLOCK_LANES = BLOCK / PART;

struct input_part {
    float x[PART];
};

struct quantized_part {
    uint32_t codes;
    input_scale about; // whole only in the first lane
};

__device__ inline unsigned part_column(unsigned block) {
    return block * BLOCK + threadIdx.x % BLOCK_LANES * PART;
}

// From a row of `b.in`, with zeros past its end.
__device__ inline input_part load_part(const batch &b, const float *row, unsigned block) {
    unsigned col = part_column(block), width = b.in.width;
    input_part part;
#pragma unroll
    for (unsigned i = 0; i < PART; i++)
        part.x[i] = col + i < width ? row[col + i] : 0;
    if (!b.gate)
        return part;
    float gates[PART];
#pragma unroll
    for (unsigned i = 0; i < PART; i++)
        gates[i] = col + i < width ? b.gate[row - b.in.data + col + i] : 0;
#pragma unroll
    for (unsigned i = 0; i < PART; i++)
        part.x[i] =
            clamped(part.x[i], -b.limit, b.limit) * silu(clamped(gates[i], -INFINITY, b.limit));
    return part;
}

__device__ inline quantized_part quantize_part(const input_part &part) {
    uint32_t largest = 0, codes = 0; // compared as bits, so that NaN wins
#pragma unroll
    for (float x : part.x)
        largest = max(largest, __float_as_uint(x) & 0x7FFFFFFF);
    float top = __uint_as_float(lane_max<BLOCK_LANES>(largest));
    float inverse = top >= 0x1p-120F ? 127 / top : 0;
#pragma unroll
    for (unsigned i = 0; i < PART; i++)
        codes |= (uint32_t(__float2int_rn(part.x[i] * inverse)) & 0xFF) << 8 * i;
    int sum = lane_sum<BLOCK_LANES / 2>(__dp4a(int(codes), int(EACH_BYTE), 0));
    int other_sum = __shfl_xor_sync(ALL_LANES, sum, BLOCK_LANES / 2);
    return {codes, {top / 127, {int16_t(sum), int16_t(other_sum)}}};
}

struct product_kernel {
    void (*function)(batch);
    tile_shape tile;
    size_t shared_bytes_per_token;
};

// Quantized weights and int8 activations: up to VECTOR_TOKENS tokens, and any number.
constexpr unsigned VECTOR_TOKENS = 8;
product_kernel vector_product(unsigned cols, unsigned outputs_each); // for each multiprocessor
product_kernel tile_product();
// Float and FP8 weights on tensor cores. Both shapes give the same bits.
product_kernel float_product(bool few_tokens);
// Any weights in float32.
product_kernel exact_product(bool transposed);

} // namespace moe
