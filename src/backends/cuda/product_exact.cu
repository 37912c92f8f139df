// Any weights, dequantized and multiplied in float32.
#include "backends/cuda/product.cuh"
#include "backends/cuda/weights_decode.cuh"

namespace moe {
namespace {

constexpr unsigned OUTPUTS = 64, TOKENS = 16, DEPTH = 128, EACH = OUTPUTS * TOKENS / THREADS;
static_assert(OUTPUTS * DEPTH == THREADS * BLOCK, "each thread dequantizes one block");

// Calls store(i, weight) for the BLOCK weights of a row from `col` on, with zeros past its end.
template <typename Store>
__device__ void dequantize(const weights &w, unsigned row, unsigned col, bool valid, Store store) {
    unsigned count = valid && col < w.cols ? w.cols - col : 0;
    if (!w.quantized || !count) {
#pragma unroll 4
        for (unsigned i = 0; i < BLOCK; i++)
            store(i, i < count ? float_weight(w, row, col + i) : 0);
        return;
    }
    weight_block blocks[1];
    if (w.decoder == decoder_kind::SCALAR)
        decode_scalar(blocks, w, {row}, col / BLOCK);
    else
        decode_tuned(blocks, w, {row}, col / BLOCK);
    const weight_block &block = blocks[0];
#pragma unroll
    for (unsigned i = 0; i < BLOCK; i++) {
        auto code = float(int8_t(block.codes[i / 4] >> i % 4 * 8));
        store(i, i < count ? fmaf(block.scale[i / 16], code, block.offset[i / 16]) : 0);
    }
}

// Transposed, the outputs are the weights' columns, and the sum runs down their rows.
template <bool TRANSPOSED>
__global__ void __launch_bounds__(THREADS, 2) exact_kernel(const __grid_constant__ batch b) {
    __shared__ float w[DEPTH][OUTPUTS + 1];
    __shared__ alignas(16) float x[DEPTH][TOKENS + 4];
    __shared__ tile t;
    find_tile(t, b, blockIdx.x);
    unsigned output = threadIdx.x % OUTPUTS, part = threadIdx.x / OUTPUTS, width = b.in.width;
    const float *input = b.input(t.token(threadIdx.x / (THREADS / TOKENS)));

    float sums[EACH] = {};
    for (unsigned first = 0; first < width; first += DEPTH) {
        if constexpr (TRANSPOSED) {
            unsigned depth = threadIdx.x % DEPTH, col = threadIdx.x / DEPTH * BLOCK;
            dequantize(t.w, t.first_row + first + depth, t.first_output + col,
                       first + depth < width,
                       [&](unsigned i, float weight) { w[depth][col + i] = weight; });
        } else {
            dequantize(t.w, t.row(output), first + part * BLOCK, true,
                       [&](unsigned i, float weight) { w[part * BLOCK + i][output] = weight; });
        }
        if (!first)
            await_earlier_as_fence();
#pragma unroll
        for (unsigned n = 0; n < DEPTH * TOKENS / THREADS; n++) {
            unsigned i = n * (THREADS / TOKENS) + threadIdx.x % (THREADS / TOKENS);
            x[i][threadIdx.x / (THREADS / TOKENS)] = first + i < width ? input[first + i] : 0;
        }
        __syncthreads();
        // Summing each stretch apart keeps the rounding error of long rows small.
        float stretch[EACH] = {};
        if (part * EACH < t.tokens)
#pragma unroll 8
            for (unsigned i = 0; i < DEPTH; i++)
#pragma unroll
                for (unsigned n = 0; n < EACH; n++)
                    stretch[n] = fmaf(w[i][output], x[i][part * EACH + n], stretch[n]);
#pragma unroll
        for (unsigned n = 0; n < EACH; n++)
            sums[n] += stretch[n];
        __syncthreads();
    }
#pragma unroll
    for (unsigned n = 0; n < EACH; n++)
        if (unsigned token = part * EACH + n; token < t.tokens && output < t.outputs)
            t.output(b, token)[output] = sums[n];
}

} // namespace

product_kernel exact_product(bool transposed) {
    return {transposed ? exact_kernel<true> : exact_kernel<false>, {OUTPUTS, TOKENS}, 0};
}

} // namespace moe
