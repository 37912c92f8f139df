// Quantized weights times many tokens, on int8 tensor cores.
//
// Four warps decode DEPTH blocks of each row into one half of shared memory, while eight multiply
// what is in the other: each takes 32 rows by two groups of 16 tokens, one block at a time.
#include "backends/cuda/mma.cuh"
#include "backends/cuda/product.cuh"
#include "backends/cuda/weights_decode.cuh"

namespace moe {
namespace {

constexpr unsigned OUTPUTS = 128, TOKENS = 64, DEPTH = 4;
constexpr unsigned STRIDE = DEPTH * BLOCK + 16;
constexpr unsigned DECODERS = 128, LINES = DECODERS / DEPTH; // threads, and rows at a time
constexpr unsigned TURNS = TOKENS / LINES, ROWS_EACH = OUTPUTS / LINES / TURNS;
static_assert(TURNS == 2, "a decoder fills a stage in two turns, with one token in each");

struct alignas(16) stage {
    char weights[OUTPUTS][STRIDE], inputs[TOKENS][STRIDE];
    float2 weight_scales[2][DEPTH][OUTPUTS + 4]; // for each half: scale, offset
    float2 input_scales[DEPTH][TOKENS + 4];      // scale, sum (of the first half, if halved)
    float second_sums[DEPTH][TOKENS + 8];
};

// Between the turns of the two kinds of warp, which meet in different code.
__device__ void meet() {
    asm volatile("bar.sync 1, %0;" ::"n"(THREADS + DECODERS) : "memory");
}

template <bool ANY_TYPE>
__device__ void decode_rows(stage &s, const tile &t, unsigned row, unsigned index) {
    unsigned depth = threadIdx.x % DEPTH, rows[ROWS_EACH];
#pragma unroll
    for (unsigned i = 0; i < ROWS_EACH; i++)
        rows[i] = t.row(row + i * LINES);
    weight_block w[ROWS_EACH];
    decode_blocks<ANY_TYPE>(w, t.w, rows, index);
#pragma unroll
    for (unsigned i = 0; i < ROWS_EACH; i++, row += LINES) {
        auto *to = reinterpret_cast<uint4 *>(s.weights[row] + depth * BLOCK);
        const uint32_t *codes = w[i].codes;
        to[0] = {codes[0], codes[1], codes[2], codes[3]};
        to[1] = {codes[4], codes[5], codes[6], codes[7]};
        s.weight_scales[0][depth][row] = {w[i].scale[0], w[i].offset[0]};
        if (t.w.form.halved)
            s.weight_scales[1][depth][row] = {w[i].scale[1], w[i].offset[1]};
    }
}

template <bool ANY_TYPE>
__device__ void decode(stage *stages, const batch &b, const tile &t, unsigned blocks) {
    unsigned depth = threadIdx.x % DEPTH, line = (threadIdx.x - THREADS) / DEPTH;
    unsigned first_inputs[] = {unsigned(b.first_block(t.token(line))),
                               unsigned(b.first_block(t.token(line + LINES)))};
    // One loop, not one within another, out of which every encoding's constants would be lifted.
#pragma unroll 1
    for (unsigned turn = 0; turn < ceil_div(blocks, DEPTH) * TURNS; turn++) {
        stage &s = stages[turn / TURNS % 2];
        unsigned index = min(turn / TURNS * DEPTH + depth, blocks - 1);
        unsigned token = line + turn % TURNS * LINES;
        size_t input = size_t(turn % TURNS ? first_inputs[1] : first_inputs[0]) + index;
        copy_async(s.inputs[token] + depth * BLOCK, b.codes + input * BLOCK, true);
        copy_async(s.inputs[token] + depth * BLOCK + 16, b.codes + input * BLOCK + 16, true);
        input_scale about = b.scales[input];
        decode_rows<ANY_TYPE>(s, t, line + turn % TURNS * ROWS_EACH * LINES, index);
        s.input_scales[depth][token] = {
            about.scale, float(about.sums[0] + (t.w.form.halved ? 0 : about.sums[1]))};
        s.second_sums[depth][token] = about.sums[1];
        if (turn % TURNS == TURNS - 1) {
            await_own_copies();
            meet();
        }
    }
}

// Where a warp's sums[m][n] lie in the tile. The token groups of the two halves of the block
// interleave, so that both have work when the tile is not full.
__device__ unsigned warp_output(unsigned m) {
    return threadIdx.x / WARP % 4 * 32 + m * 16;
}

__device__ unsigned warp_token(unsigned n) {
    return n / 2 * 32 + threadIdx.x / WARP / 4 * 16 + n % 2 * 8;
}

// Rows [16 * FIRST, 16 * END) of the warp's.
template <bool HALVED, unsigned FIRST, unsigned END>
__device__ void multiply(float (&sums)[2][4][4], const stage &s, unsigned depth, unsigned tokens) {
    unsigned lane_output = threadIdx.x % WARP / 4, lane_token = threadIdx.x % 4 * 2;
    uint32_t a[2][4], b[4];
    float2 scales[2][2][2]; // [m][row][half]
#pragma unroll
    for (unsigned m = FIRST; m < END; m++) {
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
        __syncwarp(); // or the compiler loads all the scales first, and runs out of registers
        unsigned token = warp_token(n) + lane_token;
        float4 two = *reinterpret_cast<const float4 *>(&s.input_scales[depth][token]);
        float2 second_sums = *reinterpret_cast<const float2 *>(&s.second_sums[depth][token]);
#pragma unroll
        for (unsigned m = FIRST; m < END; m++) {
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

__device__ void store_sums(float *const *outputs, const tile &t, const float (&sums)[2][4][4]) {
    unsigned first = warp_output(0) + threadIdx.x % WARP / 4;
#pragma unroll
    for (unsigned j = 0; j < 8; j++) {
        float *to = outputs[warp_token(j / 2) + threadIdx.x % 4 * 2 + j % 2];
#pragma unroll
        for (unsigned i = 0; i < 4; i++)
            if (to && first + i * 8 < t.outputs)
                to[first + i * 8] = sums[i / 2][j / 2][i % 2 * 2 + j % 2];
    }
}

template <bool HALVED>
__device__ void multiply_all(const stage *stages, float *const *outputs, const tile &t,
                             unsigned blocks) {
    float sums[2][4][4] = {};
    unsigned tokens = t.tokens;
#pragma unroll 1
    for (unsigned block = 0; block < blocks; block++) {
        const stage &s = stages[block / DEPTH % 2];
        if (block % DEPTH == 0)
            meet();
        if (warp_token(0) >= tokens)
            continue;
        // Twice the scales leave registers for only half the rows at a time.
        multiply<HALVED, 0, HALVED ? 1 : 2>(sums, s, block % DEPTH, tokens);
        if constexpr (HALVED)
            multiply<HALVED, 1, 2>(sums, s, block % DEPTH, tokens);
    }
    store_sums(outputs, t, sums);
}

template <bool ANY_TYPE>
__global__ void __launch_bounds__(THREADS + DECODERS, ANY_TYPE ? 1 : TWICE_IF_IT_FITS)
    tile_kernel(const __grid_constant__ batch b) {
    extern __shared__ stage stages[];
    const tile &t = find_tile(b);
    unsigned blocks = ceil_div(b.in.width, BLOCK);
    await_earlier_as_fence();
    if (threadIdx.x >= THREADS)
        return decode<ANY_TYPE>(stages, b, t, blocks);
    __shared__ float *outputs[TOKENS];
    if (threadIdx.x < TOKENS)
        outputs[threadIdx.x] = threadIdx.x < t.tokens ? t.output(b, threadIdx.x) : nullptr;
    // Experts' weights come from DRAM, which is quicker with whole rows than with their pieces.
    if (b.top_k && t.first_of_its_weights)
        prefetch<THREADS>(t.w.row(t.row(0)), t.outputs * t.w.row_bytes);
    if (t.w.form.halved)
        multiply_all<true>(stages, outputs, t, blocks);
    else
        multiply_all<false>(stages, outputs, t, blocks);
}

} // namespace

product_kernel tile_product(bool any_type) {
    return {any_type ? tile_kernel<true> : tile_kernel<false>,
            {OUTPUTS, TOKENS},
            2 * sizeof(stage),
            THREADS + DECODERS};
}

} // namespace moe
