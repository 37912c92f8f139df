// Quantized weights times many tokens, on int8 tensor cores.
//
// A block decodes DEPTH blocks of each row into shared memory, and then multiplies them. Two blocks
// share a multiprocessor, so that one multiplies while the other waits for its loads. A warp takes
// 64 rows, and 8 tokens out of each group of 32.
#include "backends/cuda/mma.cuh"
#include "backends/cuda/product.cuh"
#include "backends/cuda/weights_decode.cuh"

namespace moe {
namespace {

constexpr unsigned OUTPUTS = 128, GROUP = 32, GROUPS = TILE_TOKENS / GROUP, DEPTH = 4;
constexpr unsigned LINE = DEPTH * BLOCK;    // bytes of codes
constexpr unsigned PAIRS = THREADS / DEPTH; // a thread loads for two rows, and up to two tokens
static_assert(OUTPUTS == 2 * PAIRS && TILE_TOKENS <= 2 * PAIRS);

// A lane's sums belong to rows r and r + 8 and to two neighbouring tokens, so their numbers lie in
// such pairs.
struct alignas(LINE) stage {
    char weights[OUTPUTS * LINE], inputs[TILE_TOKENS * LINE];
    // The scale and the offset; or if halved, both scales and then both offsets.
    alignas(16) float2 weight_scales[2][DEPTH][PAIRS + 2][2];
    alignas(16) float2 input_scales[DEPTH][PAIRS + 2][2]; // scale, sum (of the first half)
    alignas(8) float second_sums[DEPTH][PAIRS + 4][2];
};

// Where 16 bytes of a line lie. They are swizzled, so that ldmatrix meets no bank conflicts.
__device__ unsigned piece_at(unsigned line, unsigned piece) {
    return line * LINE + (piece ^ line % 8) * 16;
}

__device__ void store_block(stage &s, moe_code_form form, const weight_block &w, unsigned depth,
                            unsigned line) {
#pragma unroll
    for (unsigned half = 0; half < 2; half++) {
        const uint32_t *codes = w.codes + 4 * half;
        *reinterpret_cast<uint4 *>(s.weights + piece_at(line, 2 * depth + half)) = {
            codes[0], codes[1], codes[2], codes[3]};
    }
    unsigned pair = line / 16 * 8 + line % 8, which = line / 8 % 2;
    s.weight_scales[0][depth][pair][which] = {w.scale[0], form.halved ? w.scale[1] : w.offset[0]};
    if (form.halved && form.offset)
        s.weight_scales[1][depth][pair][which] = {w.offset[0], w.offset[1]};
}

// The first or the second of a thread's two rows. Beside the sums, only the commonest decoders have
// the registers to load both at once. Returns how many it took.
template <bool TUNED>
__device__ unsigned decode_weights(stage &s, const tile &t, unsigned which, unsigned first,
                                   unsigned last) {
    unsigned thread = thread_index(), depth = thread % DEPTH, index = min(first + depth, last);
    unsigned line = thread / WARP * 16 + thread % WARP / DEPTH + which * 8;
    auto both = [&](auto decode) {
        const moe_code_form form = {0, false, true, false};
        weight_block w[] = {decode(t.row(line)), decode(t.row(line + 8))};
        store_block(s, form, w[0], depth, line);
        store_block(s, form, w[1], depth, line + 8);
        return 2;
    };
    if (thread / WARP * 16 >= t.outputs)
        return 2;
    if (TUNED && t.w.decoder == decoder_kind::Q4_K)
        return both([&](unsigned row) { return q45_k_block<4>(t.w, row, index); });
    if (TUNED && t.w.decoder == decoder_kind::AFFINE_4_BF16)
        return both([&](unsigned row) { return affine_block<4, true>(t.w, row, index); });
    weight_block w[1];
    decode_blocks<TUNED>(w, t.w, {t.row(line)}, index);
    store_block(s, t.w.form, w[0], depth, line);
    return 1;
}

// Starts to copy the blocks from `first` on. Here and above, those past a row's end repeat its
// last.
__device__ void fetch_inputs(stage &s, const batch &b, const tile &t, const unsigned *first_inputs,
                             unsigned first, unsigned last) {
    unsigned thread = thread_index(), depth = thread % DEPTH, pair = thread / DEPTH;
    if (2 * pair >= t.tokens)
        return;
#pragma unroll
    for (unsigned i = 0, token = 2 * pair; i < 2; i++, token++) {
        unsigned start = first_inputs[token];
#pragma unroll
        for (unsigned n = 0; n < 2; n++) {
            unsigned piece = depth + (n + pair) % 2 * DEPTH;
            size_t block = start + min(first + piece / 2, last);
            copy_async(s.inputs + piece_at(token, piece), b.codes + block * BLOCK + piece % 2 * 16,
                       true);
        }
        copy_few_async<8>(s.input_scales[depth][pair] + i,
                          b.scales + start + min(first + depth, last), true);
    }
}

// Also turns their sums into floats, and is a barrier for the block.
__device__ void await_inputs(stage &s, const tile &t) {
    unsigned thread = thread_index(), depth = thread % DEPTH, pair = thread / DEPTH;
    await_own_copies();
#pragma unroll
    for (unsigned i = 0; i < 2; i++) {
        float &place = s.input_scales[depth][pair][i].y;
        int bits = __float_as_int(place), sums[] = {int16_t(bits), bits >> 16};
        place = float(sums[0] + (t.w.form.halved ? 0 : sums[1]));
        if (t.w.form.halved && t.w.form.offset)
            s.second_sums[depth][pair][i] = float(sums[1]);
    }
    __syncthreads();
}

// [16 rows][group of tokens][as in mma.cuh]
using warp_sums = float[4][GROUPS][4];

// What a lane reads of a stage.
struct lane_share {
    unsigned thread = thread_index(), lane = thread % WARP;
    unsigned warp_output = thread / WARP % 2 * 64, warp_token = thread / WARP / 2 * 8;
    unsigned row_pair = warp_output / 2 + lane / 4, token_pair = warp_token / 2 + lane % 4;
    // For the stage's first block: its line of 16 rows, and of two groups of tokens.
    unsigned weights = piece_at(warp_output + lane % 16, lane / 16);
    unsigned inputs = piece_at(lane / 16 * GROUP + warp_token + lane % 8, lane / 8 % 2);
};

__device__ float4 load_pair(const float2 (&pair)[2]) {
    return *reinterpret_cast<const float4 *>(pair);
}

// With the bits of block_term, in three instructions for each sum, or two without offsets.
// It takes groups [FIRST, END).
template <bool HALVED, bool OFFSET, unsigned FIRST, unsigned END>
__device__ void multiply(warp_sums &sums, const stage &s, const lane_share &own, unsigned depth) {
    uint32_t b[ceil_div(GROUPS, 2)][4]; // a group past the last is loaded, but not used
    float4 x[GROUPS];
#pragma unroll
    for (unsigned n = FIRST; n < END; n++) {
        if (n % 2 == 0)
            load_fragments(b[n / 2], s.inputs + (own.inputs ^ depth * BLOCK) + n * GROUP * LINE);
        x[n] = load_pair(s.input_scales[depth][own.token_pair + n * GROUP / 2]);
    }
#pragma unroll
    for (unsigned m = 0; m < 4; m++) {
        uint32_t a[4];
        load_fragments(a, s.weights + (own.weights ^ depth * BLOCK) + m * 16 * LINE);
        unsigned row_pair = own.row_pair + m * 8;
        const float4 w = load_pair(s.weight_scales[0][depth][row_pair]);
#pragma unroll
        for (unsigned n = FIRST; n < END; n++) {
            const uint32_t *codes = b[n / 2] + n % 2 * 2;
            int dots[4], second_dots[4];
            if constexpr (HALVED) {
                mma_int8_half(dots, a[0], a[1], codes[0]);
                mma_int8_half(second_dots, a[2], a[3], codes[1]);
            } else {
                mma_int8(dots, a, codes[0], codes[1]);
            }
#pragma unroll
            for (unsigned i = 0; i < 4; i++) {
                float other = i / 2 ? w.w : w.y, input_sum = i % 2 ? x[n].w : x[n].y;
                float term = scaled_dot(i / 2 ? w.z : w.x, dots[i]);
                if constexpr (HALVED)
                    term = fmaf(other, unbiased(second_dots[i]), term);
                else if constexpr (OFFSET)
                    term = fmaf(other, input_sum, term);
                if constexpr (HALVED && OFFSET) {
                    float2 offsets = s.weight_scales[1][depth][row_pair][i / 2];
                    term =
                        fmaf(offsets.y, s.second_sums[depth][own.token_pair + n * GROUP / 2][i % 2],
                             fmaf(offsets.x, input_sum, term));
                }
                sums[m][n][i] = fmaf(term, i % 2 ? x[n].z : x[n].x, sums[m][n][i]);
            }
        }
    }
}

// For the fewest groups that hold the warp's tokens.
template <bool HALVED, bool OFFSET, unsigned COUNT = GROUPS>
__device__ void multiply_stage(warp_sums &sums, const stage &s, const lane_share &own,
                               unsigned depths, unsigned tokens) {
    if (own.warp_token + (COUNT - 1) * GROUP < tokens) {
        // Halved weights leave registers for only two groups at a time.
        constexpr unsigned FIRST = HALVED && COUNT > 2 ? 2 : 0;
#pragma unroll 1
        for (unsigned depth = 0; depth < depths; depth++)
            multiply<HALVED, OFFSET, FIRST, COUNT>(sums, s, own, depth);
        if constexpr (FIRST > 0)
#pragma unroll 1
            for (unsigned depth = 0; depth < depths; depth++)
                multiply<HALVED, OFFSET, 0, FIRST>(sums, s, own, depth);
    } else if constexpr (COUNT > 1) {
        multiply_stage<HALVED, OFFSET, COUNT - 1>(sums, s, own, depths, tokens);
    }
}

__device__ void store_sums(float *const *outputs, const tile &t, const warp_sums &sums) {
    const lane_share own;
    unsigned first = own.warp_output + own.lane / 4;
#pragma unroll
    for (unsigned j = 0; j < 2 * GROUPS; j++) {
        float *to = outputs[j / 2 * GROUP + own.token_pair * 2 + j % 2];
#pragma unroll
        for (unsigned i = 0; i < 8; i++)
            if (to && first + i * 8 < t.outputs)
                to[first + i * 8] = sums[i / 2][j / 2][i % 2 * 2 + j % 2];
    }
}

// DRAM is quicker with whole rows than with their pieces.
__device__ void prefetch_weights(const tile &t) {
    const uint8_t *planes[] = {t.w.codes, t.w.scales, t.w.offsets};
#pragma unroll
    for (unsigned plane = MOE_CODES; plane <= MOE_OFFSETS; plane++)
        if (unsigned stride = t.w.stride(plane); planes[plane])
            prefetch<THREADS>(planes[plane] + size_t(t.row(0)) * stride, t.outputs * stride);
}

template <bool TUNED>
__global__ void __launch_bounds__(THREADS, TUNED ? 2 : 1)
    tile_kernel(const __grid_constant__ batch b) {
    // In one piece, as the address of each would take a register.
    __shared__ struct {
        stage s;
        tile t;
        union {
            unsigned first_inputs[TILE_TOKENS];
            float *outputs[TILE_TOKENS];
        } tokens;
    } shared;
    auto &[s, t, tokens] = shared;
    find_tile(t, b);
    if (t.first_of_its_weights)
        prefetch_weights(t);
    await_earlier_as_fence();
    if (threadIdx.x < TILE_TOKENS)
        tokens.first_inputs[threadIdx.x] = unsigned(b.first_block(t.token(threadIdx.x)));
    __syncthreads();
    warp_sums sums = {};
    // One loop, not one within another, out of which every decoder's constants would be lifted.
#pragma unroll 1
    for (unsigned turn = 0, blocks = ceil_div(b.in.width, BLOCK); turn / 2 * DEPTH < blocks;) {
        unsigned first = turn / 2 * DEPTH;
        if (turn % 2 == 0)
            fetch_inputs(s, b, t, tokens.first_inputs, first, blocks - 1);
        turn += decode_weights<TUNED>(s, t, turn % 2, first, blocks - 1);
        if (turn % 2)
            continue;
        await_inputs(s, t);
        unsigned depths = min(blocks - first, DEPTH);
        const lane_share own;
        unsigned count = own.warp_output < t.outputs ? t.tokens : 0;
        if (t.w.form.halved && t.w.form.offset)
            multiply_stage<true, true>(sums, s, own, depths, count);
        else if (t.w.form.halved)
            multiply_stage<true, false>(sums, s, own, depths, count);
        else if (t.w.form.offset)
            multiply_stage<false, true>(sums, s, own, depths, count);
        else
            multiply_stage<false, false>(sums, s, own, depths, count);
        __syncthreads();
    }
    if (threadIdx.x < TILE_TOKENS)
        tokens.outputs[threadIdx.x] = threadIdx.x < t.tokens ? t.output(b, threadIdx.x) : nullptr;
    __syncthreads();
    store_sums(tokens.outputs, t, sums);
}

} // namespace

product_kernel tile_product(const gpu &g, product_work work) {
    // Where large tiles would leave multiprocessors idle, they have fewer tokens.
    unsigned tokens = TILE_TOKENS;
    while (tokens > GROUP && work.products < size_t(g.multiprocessors) * OUTPUTS * tokens)
        tokens -= GROUP;
    return {work.tuned ? tile_kernel<true> : tile_kernel<false>, {OUTPUTS, tokens}, 0};
}

} // namespace moe
