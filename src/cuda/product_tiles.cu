// Quantized weights times many tokens, on int8 tensor cores.
//
// The block decodes DEPTH blocks of each row into shared memory. Each warp then multiplies 32 rows
// by two groups of 16 tokens, one block at a time.
#include "cuda/mma.cuh"
#include "cuda/product.cuh"

namespace moe {
namespace {

constexpr unsigned OUTPUTS = 128, TOKENS = 64, DEPTH = 4;
constexpr unsigned STRIDE = DEPTH * BLOCK + 16, ROWS_EACH = OUTPUTS * DEPTH / THREADS;
static_assert(TOKENS * DEPTH == THREADS, "each thread fetches one block of activations");

struct alignas(16) stage {
    char weights[OUTPUTS][STRIDE], inputs[TOKENS][STRIDE];
    float2 weight_scales[2][DEPTH][OUTPUTS + 4]; // for each half: scale, offset
    float2 input_scales[DEPTH][TOKENS + 4];      // scale, sum (of the first half, if halved)
    float second_sums[DEPTH][TOKENS + 8];
};

struct input_block {
    uint32_t codes[BLOCK / 4];
    input_scale about;
};

__device__ input_block load_block(const batch &b, size_t index) {
    const auto *codes = reinterpret_cast<const uint4 *>(b.codes) + 2 * index;
    uint4 low = codes[0], high = codes[1];
    return {{low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w}, b.scales[index]};
}

__device__ void store_codes(char *to, const uint32_t (&codes)[BLOCK / 4]) {
    reinterpret_cast<uint4 *>(to)[0] = {codes[0], codes[1], codes[2], codes[3]};
    reinterpret_cast<uint4 *>(to)[1] = {codes[4], codes[5], codes[6], codes[7]};
}

__device__ void store_blocks(stage &s, const weight_block (&w)[ROWS_EACH], const input_block &x,
                             bool halved) {
    unsigned depth = threadIdx.x % DEPTH, line = threadIdx.x / DEPTH;
#pragma unroll
    for (unsigned i = 0, row = line; i < ROWS_EACH; i++, row += TOKENS) {
        store_codes(s.weights[row] + depth * BLOCK, w[i].codes);
        s.weight_scales[0][depth][row] = {w[i].scale[0], w[i].offset[0]};
        s.weight_scales[1][depth][row] = {w[i].scale[1], w[i].offset[1]};
    }
    const int16_t *sums = x.about.sums;
    store_codes(s.inputs[line] + depth * BLOCK, x.codes);
    s.input_scales[depth][line] = {x.about.scale, float(sums[0] + (halved ? 0 : sums[1]))};
    s.second_sums[depth][line] = sums[1];
}

// Where a warp's sums[m][n] lie in the tile. The token groups of the two halves of the block
// interleave, so that both have work when the tile is not full.
__device__ unsigned warp_output(unsigned m) {
    return threadIdx.x / WARP % 4 * 32 + m * 16;
}

__device__ unsigned warp_token(unsigned n) {
    return n / 2 * 32 + threadIdx.x / WARP / 4 * 16 + n % 2 * 8;
}

template <bool HALVED>
__device__ void multiply(float (&sums)[2][4][4], const stage &s, unsigned depth, unsigned tokens) {
    unsigned lane_output = threadIdx.x % WARP / 4, lane_token = threadIdx.x % 4 * 2;
    uint32_t a[2][4], b[4];
    float2 scales[2][2][2]; // [m][row][half]
#pragma unroll
    for (unsigned m = 0; m < 2; m++) {
        load_a(a[m], s.weights[warp_output(m)] + depth * BLOCK, STRIDE);
#pragma unroll
        for (unsigned i = 0; i < (HALVED ? 4 : 2); i++)
            scales[m][i % 2][i / 2] =
                s.weight_scales[i / 2][depth][warp_output(m) + lane_output + i % 2 * 8];
    }
#pragma unroll
    for (unsigned n = 0; n < 4; n++) {
        if (n % 2 == 0) {
            if (warp_token(n) >= tokens)
                break;
            load_b(b, s.inputs[warp_token(n)] + depth * BLOCK, STRIDE);
        }
        unsigned token = warp_token(n) + lane_token;
        float4 two = *reinterpret_cast<const float4 *>(&s.input_scales[depth][token]);
        float2 second_sums = *reinterpret_cast<const float2 *>(&s.second_sums[depth][token]);
#pragma unroll
        for (unsigned m = 0; m < 2; m++) {
            float dots[4], second_dots[4];
            if constexpr (HALVED) {
                mma_int8_half(dots, a[m][0], a[m][1], b[n % 2 * 2]);
                mma_int8_half(second_dots, a[m][2], a[m][3], b[n % 2 * 2 + 1]);
            } else {
                mma_int8(dots, a[m], b[n % 2 * 2], b[n % 2 * 2 + 1]);
            }
#pragma unroll
            for (unsigned i = 0; i < 4; i++) {
                const float2 *w = scales[m][i / 2];
                float term = block_term(w[0].x, dots[i], w[0].y, i % 2 ? two.w : two.y);
                if constexpr (HALVED)
                    term = add_second_half(term, w[1].x, second_dots[i], w[1].y,
                                           i % 2 ? second_sums.y : second_sums.x);
                sums[m][n][i] = fmaf(term, i % 2 ? two.z : two.x, sums[m][n][i]);
            }
        }
    }
}

__device__ void store_sums(const batch &b, const tile &t, const float (&sums)[2][4][4]) {
#pragma unroll
    for (unsigned j = 0; j < 8; j++) {
        unsigned token = warp_token(j / 2) + threadIdx.x % 4 * 2 + j % 2;
        if (token >= t.tokens)
            continue;
        float *to = t.output(b, token);
#pragma unroll
        for (unsigned i = 0; i < 4; i++)
            if (unsigned output = warp_output(0) + threadIdx.x % WARP / 4 + i * 8;
                output < t.outputs)
                to[output] = sums[i / 2][j / 2][i % 2 * 2 + j % 2];
    }
}

__global__ void __launch_bounds__(THREADS, 2) tile_kernel(const __grid_constant__ batch b) {
    __shared__ stage s;
    const tile &t = find_tile(b);
    unsigned blocks = ceil_div(b.in.width, BLOCK), line = threadIdx.x / DEPTH, rows[ROWS_EACH];
#pragma unroll
    for (unsigned i = 0; i < ROWS_EACH; i++)
        rows[i] = t.row(line + i * TOKENS);
    size_t first_input = b.first_block(t.token(line));
    unsigned tokens = t.tokens;
    bool halved = t.w.halved;

    float sums[2][4][4] = {};
    await_earlier_as_fence();
    for (unsigned first = 0; first < blocks; first += DEPTH) {
        unsigned index = min(first + threadIdx.x % DEPTH, blocks - 1);
        input_block x = load_block(b, first_input + index);
        weight_block w[ROWS_EACH];
        decode_blocks(w, t.w, rows, index);
        __syncthreads();
        store_blocks(s, w, x, halved);
        __syncthreads();
        unsigned count = warp_token(0) < tokens ? min(blocks - first, DEPTH) : 0;
        if (halved)
            for (unsigned depth = 0; depth < count; depth++)
                multiply<true>(sums, s, depth, tokens);
        else
#pragma unroll
            for (unsigned depth = 0; depth < DEPTH; depth++)
                if (depth < count)
                    multiply<false>(sums, s, depth, tokens);
    }
    store_sums(b, t, sums);
}

} // namespace

product_kernel tile_product() {
    return {tile_kernel, {OUTPUTS, TOKENS}, 0};
}

} // namespace moe
