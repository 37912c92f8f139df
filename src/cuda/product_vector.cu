// Quantized weights times a few tokens.
//
// In each sweep a thread decodes one block of ROWS_EACH rows and leaves their terms in shared
// memory. At the end, one thread for each output folds them in order. The first sweep is decoded,
// and the rest is on its way to the cache, before the kernel ahead has ended.
#include "cuda/product.cuh"

namespace moe {
namespace {

constexpr unsigned ROWS_EACH = 4;
// Two blocks to a multiprocessor leave room for the next kernel to start.
constexpr unsigned RESIDENT_BLOCKS = 3, WANTED_BLOCKS = 2;
constexpr unsigned MOST_SWEEPS = 4, WANTED_SHARED_BYTES = 60 << 10;

// Shared memory, in words. Each token has the codes, sums and scales of its blocks, then its terms.
struct layout {
    unsigned blocks, outputs;

    __host__ __device__ unsigned padded() const {
        return ceil_div(blocks, 4) * 4;
    }
    // An odd number of float4s, so that the folding threads use different banks.
    __host__ __device__ unsigned stride() const {
        return padded() | 4;
    }
    __host__ __device__ unsigned token_words() const {
        return padded() * (BLOCK / 4 + 3) + outputs * stride();
    }
};

struct token_room {
    uint4 *codes; // [2 halves, blocks]
    float2 *sums; // of the block, or of each half if the weights are halved
    float *scales, *terms;

    __device__ token_room(layout shape, unsigned token) {
        extern __shared__ __align__(16) uint32_t words[];
        codes = reinterpret_cast<uint4 *>(words + token * shape.token_words());
        sums = reinterpret_cast<float2 *>(codes + 2 * shape.padded());
        scales = reinterpret_cast<float *>(sums + shape.padded());
        terms = scales + shape.padded();
    }

    __device__ void describe(unsigned block, input_scale about, bool halved) const {
        sums[block] = {float(about.sums[0] + (halved ? 0 : about.sums[1])), float(about.sums[1])};
        scales[block] = about.scale;
    }
};

__device__ void fetch_tokens(const batch &b, const tile &t, layout shape) {
#pragma unroll 1
    for (unsigned i = threadIdx.x; i < t.tokens * shape.blocks; i += THREADS) {
        unsigned token = t.tokens > 1 ? i / shape.blocks : 0, block = i - token * shape.blocks;
        size_t index = b.first_block(t.first_token + token) + block;
        const auto *codes = reinterpret_cast<const uint4 *>(b.codes) + 2 * index;
        uint4 first = codes[0], second = codes[1];
        token_room room(shape, token);
        room.describe(block, b.scales[index], t.w.halved);
        room.codes[block] = first;
        room.codes[shape.blocks + block] = second;
    }
}

// Where no kernel ahead has done it, each block quantizes the tokens for itself.
__device__ void quantize_tokens(const batch &b, const tile &t, layout shape) {
    unsigned parts = shape.blocks * BLOCK_LANES, lane = threadIdx.x % BLOCK_LANES;
#pragma unroll 1
    for (unsigned token = 0; token < t.tokens; token++) {
        token_room room(shape, token);
        const float *row = b.input(t.first_token + token);
#pragma unroll 1
        for (unsigned i = threadIdx.x; i - threadIdx.x % WARP < parts; i += THREADS) {
            quantized_part q = quantize_part(load_input(b, row, i * PART));
            if (i >= parts)
                continue;
            unsigned block = i / BLOCK_LANES;
            reinterpret_cast<uint32_t *>(room.codes + lane / 4 * shape.blocks + block)[lane % 4] =
                q.codes;
            if (lane == 0)
                room.describe(block, q.about, t.w.halved);
        }
    }
}

template <bool HALVED>
__device__ float term_of(const weight_block &w, const uint32_t (&x)[BLOCK / 4], float2 sums) {
    int dots[2] = {};
#pragma unroll
    for (unsigned i = 0; i < BLOCK / 4; i++)
        dots[HALVED ? i / 4 : 0] = __dp4a(int(w.codes[i]), int(x[i]), dots[HALVED ? i / 4 : 0]);
    float term = block_term(w.scale[0], float(dots[0]), w.offset[0], sums.x);
    return HALVED ? add_second_half(term, w.scale[1], float(dots[1]), w.offset[1], sums.y) : term;
}

template <bool HALVED>
__device__ void store_terms(const weight_block (&w)[ROWS_EACH], layout shape, unsigned tokens,
                            unsigned output, unsigned block) {
#pragma unroll 1
    for (unsigned token = 0; token < tokens; token++) {
        token_room room(shape, token);
        uint4 halves[] = {room.codes[block], room.codes[shape.blocks + block]};
        uint32_t x[BLOCK / 4];
        memcpy(x, halves, sizeof x);
        float2 sums = room.sums[block];
#pragma unroll
        for (unsigned i = 0; i < ROWS_EACH; i++)
            room.terms[(output + i) * shape.stride() + block] = term_of<HALVED>(w[i], x, sums);
    }
}

__device__ void fold(const batch &b, const tile &t, layout shape) {
#pragma unroll 1
    for (unsigned i = threadIdx.x; i < t.tokens * t.outputs; i += THREADS) {
        unsigned token = t.tokens > 1 ? i / t.outputs : 0, output = i - token * t.outputs;
        token_room room(shape, token);
        const float *terms = room.terms + output * shape.stride();
        float *to = t.output(b, token) + output, sum = 0;
#pragma unroll 4
        for (unsigned j = 0; j < shape.blocks / 4; j++) {
            float4 term = reinterpret_cast<const float4 *>(terms)[j];
            float4 scale = reinterpret_cast<const float4 *>(room.scales)[j];
            sum = fmaf(term.y, scale.y, fmaf(term.x, scale.x, sum));
            sum = fmaf(term.w, scale.w, fmaf(term.z, scale.z, sum));
        }
#pragma unroll 1
        for (unsigned j = shape.blocks / 4 * 4; j < shape.blocks; j++)
            sum = fmaf(terms[j], room.scales[j], sum);
        *to = sum;
    }
}

__global__ void __launch_bounds__(THREADS, RESIDENT_BLOCKS)
    vector_kernel(const __grid_constant__ batch b) {
    const tile &t = find_tile(b);
    const layout shape = {ceil_div(b.in.width, BLOCK), b.tile.outputs};
    unsigned items = ceil_div(t.outputs, ROWS_EACH) * shape.blocks;
    if (items > THREADS)
        prefetch_weights(t);
#pragma unroll 1
    for (unsigned item = threadIdx.x; item - threadIdx.x < items; item += THREADS) {
        unsigned output = item / shape.blocks * ROWS_EACH, block = item % shape.blocks;
        unsigned rows[ROWS_EACH];
#pragma unroll
        for (unsigned i = 0; i < ROWS_EACH; i++)
            rows[i] = t.row(output + i);
        weight_block w[ROWS_EACH];
        decode_blocks(w, t.w, rows, block);
        if (item < THREADS) {
            await_earlier_as_fence();
            if (b.quantized)
                fetch_tokens(b, t, shape);
            else
                quantize_tokens(b, t, shape);
            __syncthreads();
        }
        if (item < items && t.w.halved)
            store_terms<true>(w, shape, t.tokens, output, block);
        else if (item < items)
            store_terms<false>(w, shape, t.tokens, output, block);
    }
    __syncthreads();
    fold(b, t, shape);
}

} // namespace

product_kernel vector_product(unsigned cols, unsigned outputs_each, unsigned tokens) {
    layout shape = {ceil_div(cols, BLOCK), ROWS_EACH};
    auto bytes = [&] { return tokens * shape.token_words() * unsigned(sizeof(uint32_t)); };
    auto outputs_in = [&](unsigned sweeps) {
        return max(sweeps * THREADS / shape.blocks, 1U) * ROWS_EACH;
    };
    tokens = min(tokens, VECTOR_TOKENS);
    while (tokens > 1 && bytes() > WANTED_SHARED_BYTES)
        tokens = ceil_div(tokens, 2);
    unsigned sweeps = 1;
    while (sweeps < MOST_SWEEPS && outputs_in(sweeps) * WANTED_BLOCKS < outputs_each)
        sweeps++;
    shape.outputs = outputs_in(sweeps);
    while (shape.outputs > ROWS_EACH && bytes() > WANTED_SHARED_BYTES)
        shape.outputs = sweeps > 1 ? outputs_in(--sweeps) : shape.outputs - ROWS_EACH;
    return {vector_kernel, {shape.outputs, tokens}, bytes()};
}

} // namespace moe
