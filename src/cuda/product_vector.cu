// Quantized weights times a few tokens, at the speed of memory.
//
// Each thread decodes one block of ROWS_EACH rows and leaves their terms in shared memory. Then one
// thread for each output folds them in order.
#include "cuda/product.cuh"

namespace moe {
namespace {

constexpr unsigned ROWS_EACH = 3, MOST_LANES = 128;

// `lanes` threads lie along a row, in as few passes as will cover it, and `groups` of them abreast.
struct layout {
    unsigned lanes, groups;

    // In floats. An odd number of float4s, so that the folding threads use different banks.
    __host__ __device__ unsigned stride() const {
        return lanes | 4;
    }
    // A row of terms for each output, then one of the activations' scales.
    __host__ __device__ unsigned floats_per_token() const {
        return (groups * ROWS_EACH + 1) * stride();
    }
};

__device__ float term_of(const weight_block &w, const input_block &x, bool halved) {
    int dots[2] = {};
#pragma unroll
    for (unsigned i = 0; i < BLOCK / 4; i++)
        dots[i / 4] = __dp4a(int(w.codes[i]), int(x.codes[i]), dots[i / 4]);
    const int16_t *sums = x.about.sums;
    if (!halved)
        return block_term(w.scale[0], float(dots[0] + dots[1]), w.offset[0],
                          float(sums[0] + sums[1]));
    float first = block_term(w.scale[0], float(dots[0]), w.offset[0], float(sums[0]));
    return add_second_half(first, w.scale[1], float(dots[1]), w.offset[1], float(sums[1]));
}

__device__ float fold_terms(float sum, const float *terms, const float *scales, unsigned count) {
#pragma unroll 4
    for (unsigned i = 0; i < count; i += 4) {
        float4 term = *reinterpret_cast<const float4 *>(terms + i);
        float4 scale = *reinterpret_cast<const float4 *>(scales + i);
        sum = fmaf(term.y, scale.y, fmaf(term.x, scale.x, sum));
        sum = fmaf(term.w, scale.w, fmaf(term.z, scale.z, sum));
    }
    return sum;
}

__global__ void __launch_bounds__(THREADS, 3) vector_kernel(const __grid_constant__ batch b) {
    extern __shared__ __align__(16) float terms[];
    const tile &t = find_tile(b);
    const layout shape = {b.tile.lanes, b.tile.outputs / ROWS_EACH};
    unsigned blocks = ceil_div(b.in.width, BLOCK), stride = shape.stride();
    unsigned lane = threadIdx.x % shape.lanes, group = threadIdx.x / shape.lanes;
    unsigned scales_at = b.tile.outputs * stride;

    for (unsigned first = 0; first < blocks; first += shape.lanes) {
        if (first)
            __syncthreads();
        if (group < shape.groups) {
            unsigned index = min(first + lane, blocks - 1), rows[ROWS_EACH];
            bool padding = first + lane >= blocks; // adds -0, which changes no sum
#pragma unroll
            for (unsigned i = 0; i < ROWS_EACH; i++)
                rows[i] = t.row(i * shape.groups + group);
            weight_block w[ROWS_EACH];
            decode_blocks(w, t.w, rows, index);
#pragma unroll 1
            for (unsigned token = 0; token < t.tokens; token++) {
                input_block x = load_input(b, b.first_block(t.first_token + token) + index);
                float *to = terms + token * shape.floats_per_token() + lane;
#pragma unroll
                for (unsigned i = 0; i < ROWS_EACH; i++)
                    to[(i * shape.groups + group) * stride] =
                        padding ? -0.0F : term_of(w[i], x, t.w.halved);
                if (group == 0)
                    to[scales_at] = padding ? 0 : x.about.scale;
            }
        }
        __syncthreads();
#pragma unroll 1
        for (unsigned i = threadIdx.x; i < t.tokens * t.outputs; i += THREADS) {
            unsigned token = i / t.outputs, output = i % t.outputs;
            const float *from = terms + token * shape.floats_per_token();
            float *sum = t.output(b, token) + output;
            *sum =
                fold_terms(first ? *sum : 0, from + output * stride, from + scales_at, shape.lanes);
        }
    }
}

} // namespace

product_kernel vector_product(unsigned cols) {
    unsigned blocks = ceil_div(cols, BLOCK), passes = ceil_div(blocks, MOST_LANES);
    unsigned lanes = ceil_div(blocks, 4 * passes) * 4;
    layout shape = {lanes, THREADS / lanes};
    return {vector_kernel,
            {shape.groups * ROWS_EACH, VECTOR_TOKENS, lanes},
            shape.floats_per_token() * sizeof(float)};
}

} // namespace moe
