// Quantized weights times a few tokens.
//
// The block quantizes the tokens itself, which saves a launch. In each step, a
// thread decodes one block of ROWS_EACH rows and leaves their terms in shared memory; then one
// thread for each output folds them in order.
#include "cuda/product.cuh"

namespace moe {
namespace {

constexpr unsigned ROWS_EACH = 3, MOST_LANES = 128, MOST_GROUPS = 16;
constexpr unsigned RESIDENT_BLOCKS = 3, MOST_STEPS = 16;

// `lanes` threads lie along a row, in as few passes as will cover it, and `groups` of them abreast.
struct layout {
    unsigned lanes, groups;

    __host__ __device__ unsigned step_rows() const {
        return groups * ROWS_EACH;
    }
    // In floats. An odd number of float4s, so that the folding threads use different banks.
    __host__ __device__ unsigned stride() const {
        return lanes | 4;
    }
    __host__ __device__ unsigned token_words() const {
        return lanes * (BLOCK / 4 + 2) + step_rows() * stride();
    }
};

// One token's part of shared memory.
struct token_room {
    uint32_t *codes; // [2 halves, lanes, 4]
    float *scales;
    uint32_t *sums;
    float *terms; // [step rows, stride]

    __device__ token_room(layout shape, unsigned token) {
        extern __shared__ __align__(16) uint32_t words[];
        codes = words + token * shape.token_words();
        sums = codes + shape.lanes * (BLOCK / 4);
        scales = reinterpret_cast<float *>(sums + shape.lanes);
        terms = scales + shape.lanes;
    }
};

__device__ void quantize_pass(const batch &b, const tile &t, layout shape, unsigned first_block) {
    unsigned part = threadIdx.x % BLOCK_LANES;
    for (unsigned token = 0; token < t.tokens; token++) {
        token_room room(shape, token);
        const float *row = b.input(t.first_token + token);
#pragma unroll 2
        for (unsigned lane = threadIdx.x / BLOCK_LANES; lane < shape.lanes;
             lane += THREADS / BLOCK_LANES) {
            quantized_part q = quantize_part(load_part(b, row, first_block + lane));
            room.codes[(part / 4 * shape.lanes + lane) * 4 + part % 4] = q.codes;
            if (part == 0) {
                room.scales[lane] = q.about.scale;
                memcpy(room.sums + lane, q.about.sums, sizeof q.about.sums);
            }
        }
    }
}

__device__ input_block input_of(const token_room &room, layout shape, unsigned lane) {
    input_block x;
#pragma unroll
    for (unsigned half = 0; half < 2; half++) {
        uint4 codes = reinterpret_cast<const uint4 *>(room.codes)[half * shape.lanes + lane];
        memcpy(x.codes + 4 * half, &codes, sizeof codes);
    }
    uint32_t sums = room.sums[lane];
    memcpy(x.about.sums, &sums, sizeof sums);
    return x;
}

template <bool HALVED> __device__ float term_of(const weight_block &w, const input_block &x) {
    int dots[2] = {};
#pragma unroll
    for (unsigned i = 0; i < BLOCK / 4; i++)
        dots[HALVED ? i / 4 : 0] =
            __dp4a(int(w.codes[i]), int(x.codes[i]), dots[HALVED ? i / 4 : 0]);
    const int16_t *sums = x.about.sums;
    float term = block_term(w.scale[0], float(dots[0]), w.offset[0],
                            float(sums[0] + (HALVED ? 0 : sums[1])));
    return HALVED ? add_second_half(term, w.scale[1], float(dots[1]), w.offset[1], float(sums[1]))
                  : term;
}

template <bool HALVED>
__device__ void store_terms(const weight_block (&w)[ROWS_EACH], layout shape, unsigned tokens,
                            unsigned group, unsigned lane, bool padding) {
#pragma unroll 1
    for (unsigned token = 0; token < tokens; token++) {
        token_room room(shape, token);
        input_block x = input_of(room, shape, lane);
#pragma unroll
        for (unsigned i = 0; i < ROWS_EACH; i++) {
            float term = term_of<HALVED>(w[i], x);
            // Adding -0 changes no sum.
            room.terms[(group * ROWS_EACH + i) * shape.stride() + lane] = padding ? -0.0F : term;
        }
    }
}

__device__ void fold_step(const batch &b, const tile &t, layout shape, unsigned step, bool again) {
    unsigned rows = min(t.outputs - step, shape.step_rows());
#pragma unroll 1
    for (unsigned i = threadIdx.x; i < t.tokens * rows; i += THREADS) {
        token_room room(shape, i / rows);
        const auto *terms =
            reinterpret_cast<const float4 *>(room.terms + i % rows * shape.stride());
        float *to = t.output(b, i / rows) + step + i % rows, sum = again ? *to : 0;
#pragma unroll 4
        for (unsigned j = 0; j < shape.lanes / 4; j++) {
            float4 term = terms[j], scale = reinterpret_cast<const float4 *>(room.scales)[j];
            sum = fmaf(term.y, scale.y, fmaf(term.x, scale.x, sum));
            sum = fmaf(term.w, scale.w, fmaf(term.z, scale.z, sum));
        }
        *to = sum;
    }
}

__global__ void __launch_bounds__(THREADS, RESIDENT_BLOCKS)
    vector_kernel(const __grid_constant__ batch b) {
    const tile &t = find_tile(b);
    const layout shape = {b.tile.lanes, b.tile.groups};
    unsigned blocks = ceil_div(b.in.width, BLOCK), step_rows = shape.step_rows();
    unsigned lane = threadIdx.x % shape.lanes, group = threadIdx.x / shape.lanes;
    for (unsigned first = 0; first < blocks; first += shape.lanes) {
        if (first)
            __syncthreads();
        quantize_pass(b, t, shape, first);
        for (unsigned step = 0; step < t.outputs; step += step_rows) {
            unsigned rows[ROWS_EACH];
#pragma unroll
            for (unsigned i = 0; i < ROWS_EACH; i++)
                rows[i] = t.row(step + group * ROWS_EACH + i);
            weight_block w[ROWS_EACH];
            decode_blocks(w, t.w, rows, min(first + lane, blocks - 1));
            __syncthreads();
            if (group < shape.groups && t.w.halved)
                store_terms<true>(w, shape, t.tokens, group, lane, first + lane >= blocks);
            else if (group < shape.groups)
                store_terms<false>(w, shape, t.tokens, group, lane, first + lane >= blocks);
            __syncthreads();
            fold_step(b, t, shape, step, first);
        }
    }
}

} // namespace

product_kernel vector_product(unsigned cols, unsigned outputs_each) {
    unsigned blocks = ceil_div(cols, BLOCK), passes = ceil_div(blocks, MOST_LANES);
    unsigned lanes = ceil_div(blocks, 4 * passes) * 4;
    layout shape = {lanes, min(THREADS / lanes, MOST_GROUPS)};
    unsigned steps = min(ceil_div(outputs_each, RESIDENT_BLOCKS * shape.step_rows()), MOST_STEPS);
    return {vector_kernel,
            {steps * shape.step_rows(), VECTOR_TOKENS, shape.lanes, shape.groups},
            shape.token_words() * sizeof(uint32_t)};
}

} // namespace moe
