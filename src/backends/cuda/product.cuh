// What the kernels that multiply by weights share.
//
// A launch is a batch of tasks. A task multiplies some tokens (rows of activations) by one matrix,
// and is cut into tiles, which blocks take. blockIdx.y is the head in `matmul_heads`.
#pragma once

#include "backends/cuda/activation.cuh"
#include "backends/cuda/weights.cuh"

namespace moe {

struct task {
    weights w;
    unsigned first_row, outputs; // of the weights
    unsigned first_token, tokens;
    unsigned first_tile, tiles;
    float *out;
    size_t row_stride, head_stride; // of `out`
};

constexpr unsigned VECTOR_TOKENS = 8; // the most in a tile of the vector kernel

struct tile_shape {
    unsigned outputs, tokens;
};

// The selections of a step, ordered by expert and cut into runs that share one.
struct expert_runs {
    static constexpr unsigned LONGEST = 3;
    struct run {
        unsigned first_token, tokens;
        int64_t shift;
    } runs[MOE_MAX_RESIDENT_SELECTED]; // those that are not needed have no tokens
    uint32_t list[MOE_MAX_RESIDENT_SELECTED];
};

struct batch {
    static constexpr unsigned FEW = 4, MOST = THREADS;
    task few[FEW];
    const task *table; // in device memory, if they are not in `few`
    unsigned count, tiles, head_rows;
    tile_shape tile;

    moe_view in;
    int8_t *codes; // `in` quantized: [rows, heads, blocks, BLOCK]
    input_scale *scales;
    const float *gate; // if any, with the strides of `in`: the input is in * silu(gate)
    float limit;       // on both of those, as in moe_activation, but infinite for none

    // For experts, a token is a selection. Its index, row * top_k + its place in the row, gives its
    // input row (gathers) or its output's place (scatters). Without a list, token i has index i.
    unsigned top_k;
    const uint32_t *list;
    // If any, a tile has one token, whose weights lie shifts[chosen[token].expert] bytes from its
    // task's.
    const moe_selected_expert *chosen;
    const int64_t *shifts;
    const expert_runs *grouped; // if any, a tile has a run instead, and `tiles` is for each run
    // What the next kernel will read of the first expert, which a chosen one's tiles prefetch.
    const uint8_t *ahead[MOE_OFFSETS + 1];
    unsigned ahead_bytes[MOE_OFFSETS + 1];
    uint16_t gathers, scatters;
    uint16_t chosen_early; // the kernel ahead is a fence, and so `chosen` is final
    uint16_t warms_up;     // as in with_warm_up
    uint16_t quantized;    // `codes` and `scales` are filled

    __device__ unsigned selection(unsigned token) const {
        return list ? list[token] : token;
    }
    __device__ int64_t shift(unsigned token) const {
        return shifts[chosen[selection(token)].expert];
    }
    __device__ unsigned input_row(unsigned token) const {
        return gathers ? selection(token) / top_k : token;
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
    int64_t shift; // of a chosen expert
    bool first_of_its_weights;

    // Past the tile's edges these two repeat the last one, so that loads need no guard.
    __device__ unsigned row(unsigned output) const {
        return first_row + first_output + min(output, outputs - 1);
    }
    __device__ unsigned token(unsigned index) const {
        return first_token + min(index, tokens - 1);
    }

    __device__ float *output(const batch &b, unsigned index) const {
        unsigned row = token(index), head = blockIdx.y;
        if (b.scatters) {
            head = b.selection(row) % b.top_k;
            row = b.selection(row) / b.top_k;
        }
        return out + row * row_stride + head * head_stride + first_output;
    }
};

// Fills in `found` if tile `index` belongs to this task. Tiles with the same weights are
// neighbours, to share the cache, and have about as many tokens each.
__device__ inline void look_for_tile(tile &found, const batch &b, unsigned index, unsigned which) {
    const task &t = (b.table ? b.table : b.few)[which];
    unsigned place = (b.grouped ? index % b.tiles : index) - t.first_tile;
    if (place >= t.tiles)
        return;
    unsigned token_tiles = b.grouped ? 1 : ceil_div(t.tokens, b.tile.tokens);
    unsigned each = b.tile.tokens;
    if (each > VECTOR_TOKENS)
        each = min(ceil_div(t.tokens, token_tiles * 8) * 8, each);
    unsigned output = place / token_tiles * b.tile.outputs, token = place % token_tiles * each;
    found = {t.w,
             t.first_row + blockIdx.y * b.head_rows,
             output,
             min(t.outputs - output, b.tile.outputs),
             t.first_token + token,
             min(t.tokens - token, each),
             t.out,
             t.row_stride,
             t.head_stride,
             0,
             token == 0};
    if (b.grouped) {
        unsigned number = index / b.tiles;
        auto run = number < t.tokens ? b.grouped->runs[number] : expert_runs::run{};
        found.first_token = run.first_token;
        found.tokens = run.tokens;
        found.w.shift(run.shift);
    } else if (b.chosen) {
        found.w.shift(found.shift = b.shift(t.first_token + token));
    }
}

// By the whole block. `found` is in shared memory.
__device__ inline void find_tile(tile &found, const batch &b, unsigned index) {
    if (b.chosen && !b.chosen_early)
        await_earlier_as_fence();
    if (threadIdx.x < b.count)
        look_for_tile(found, b, index, threadIdx.x);
    __syncthreads();
}

// Into the L2 cache, by COUNT threads.
template <unsigned COUNT>
__device__ void prefetch_rows(const weights &w, unsigned first, unsigned count) {
    const uint8_t *planes[] = {w.codes, w.scales, w.offsets};
#pragma unroll
    for (unsigned plane = MOE_CODES; plane <= MOE_OFFSETS; plane++)
        if (unsigned stride = w.stride(plane); planes[plane])
            prefetch<COUNT>(planes[plane] + size_t(first) * stride, count * stride);
}

// The order of a quantized product. Integer dot products are exact, so any kernel gives the same
// bits if it forms each block's term as below and, from 0, takes the blocks in ascending order:
//     sum = fma(term, the activations' scale, sum)
// So does the CPU, in moe_fold of src/backends/cpu/matmul/blocks.h.
__device__ inline float block_term(const float (&scales)[2], const float (&offsets)[2],
                                   const int (&dots)[2], float2 input_sums, bool halved) {
    float term = scales[0] * float(dots[0]);
    if (halved)
        term = fmaf(scales[1], float(dots[1]), term);
    term = fmaf(offsets[0], input_sums.x, term);
    return halved ? fmaf(offsets[1], input_sums.y, term) : term;
}

struct gated_part {
    part numbers, gates;

    __device__ part value(const batch &b) const {
        part x = numbers;
#pragma unroll
        for (unsigned i = 0; b.gate && i < PART; i++) {
            float gate = clamped(gates.x[i], -INFINITY, b.limit);
            x.x[i] = clamped(x.x[i], -b.limit, b.limit) * swish(gate, gate);
        }
        return x;
    }
};

// From a row of `b.in`, with zeros past its end.
__device__ inline gated_part load_input(const batch &b, const float *row, unsigned column) {
    unsigned width = b.in.width;
    return {load_ragged(row, column, width),
            load_ragged(b.gate + (row - b.in.data), column, b.gate ? width : 0)};
}

// Each calls await_earlier_as_fence.
struct product_kernel {
    void (*function)(batch);
    tile_shape tile;
    unsigned shared_bytes, threads = THREADS;
    unsigned most_blocks = 0; // unless 0, a block takes tile after tile
};

// What a launch has to do, from which its kernel and the shape of its tiles follow.
struct product_work {
    unsigned cols, row_bytes; // the most of any task, in all planes
    unsigned tokens;          // the most that can share a tile
    size_t outputs, products; // of all tasks: rows of weights, and those times their tokens
    bool tuned;               // every matrix has a tuned decoder
    bool in_runs = false;     // as batch::grouped
};

// Quantized weights and int8 activations, for few tokens and for many.
bool vector_serves(const gpu &g, product_work work);
bool vector_holds(const gpu &g, product_work work); // all of work.tokens in a tile
product_kernel vector_product(const gpu &g, product_work work);
product_kernel tile_product(const gpu &g, product_work work);
// Float and FP8 weights on tensor cores. Both shapes give the same bits.
product_kernel float_product(const gpu &g, product_work work, bool few_tokens);
// Any weights in float32.
product_kernel exact_product(bool transposed);

} // namespace moe
