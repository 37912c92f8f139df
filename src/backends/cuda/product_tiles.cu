// Quantized weights times many tokens, on int8 tensor cores.
//
// A block stays on its multiprocessor and takes tile after tile. Its producer warps decode weights
// and copy tokens into a ring of stages in shared memory, while its consumer warps multiply the
// stages that are full.
#include "backends/cuda/product_stages.cuh"
#include "backends/cuda/weights_decode.cuh"

namespace moe {
namespace {

constexpr unsigned CONSUMERS = 8 * WARP, PRODUCERS = 4 * WARP, ALL = CONSUMERS + PRODUCERS;
constexpr unsigned RING = 2; // stages, which fit 99 KB
static_assert(PRODUCERS == TILE_TOKENS);

// Hardware barriers, of which each stage has a FULL and an EMPTY.
enum : unsigned { AMONG_PRODUCERS = 1, FULL, EMPTY = FULL + RING };

template <unsigned COUNT> __device__ void wait_at(unsigned barrier) {
    asm volatile("bar.sync %0, %1;" ::"r"(barrier), "n"(COUNT) : "memory");
}

__device__ void arrive_at(unsigned barrier) {
    asm volatile("bar.arrive %0, %1;" ::"r"(barrier), "n"(ALL) : "memory");
}

__device__ stage &stage_at(unsigned turn) {
    extern __shared__ stage stages[];
    return stages[turn % RING];
}

struct placed_tile : tile {
    float *token_outputs[TILE_TOKENS];
};

// While the consumers store one tile, the producers can fill a stage each of more, and find
// another.
__device__ placed_tile &tile_at(unsigned number) {
    __shared__ placed_tile tiles[RING + 2];
    return tiles[number % (RING + 2)];
}

// In each stage, a thread copies one piece of several tokens, and takes one block of four rows and
// of four tokens' scales. Blocks past a row's end repeat its last.
template <bool TUNED> struct producer {
    static constexpr unsigned PIECES = 2 * DEPTH, EACH = 4;
    const batch &b;
    const tile &t;
    const unsigned thread, last_block;
    const moe_code_form form = t.w.form;
    const bool has_rows = thread / DEPTH * EACH < t.outputs;
    const unsigned tokens = t.tokens;
    unsigned starts[PIECES]; // of its tokens, in blocks

    __device__ unsigned token(unsigned n) const {
        return thread / PIECES + n * (PRODUCERS / PIECES);
    }

    __device__ void find_tokens() {
#pragma unroll
        for (unsigned n = 0; n < PIECES; n++)
            starts[n] = unsigned(b.first_block(t.token(token(n))));
    }

    __device__ void decode_weights(stage &s, unsigned first) const {
        slab &to = s.slabs[thread % DEPTH];
        unsigned block = min(first + thread % DEPTH, last_block);
        constexpr unsigned TOGETHER = TUNED ? EACH : 1;
#pragma unroll 1
        for (unsigned done = 0; has_rows && done < EACH; done += TOGETHER) {
            unsigned rows[TOGETHER], output = thread / DEPTH * EACH + done;
#pragma unroll
            for (unsigned i = 0; i < TOGETHER; i++)
                rows[i] = t.row(output + i);
            weight_block w[TOGETHER];
            decode_blocks<TUNED>(w, t.w, rows, block);
#pragma unroll
            for (unsigned i = 0; i < TOGETHER; i++)
                to.store(line_of(output) + 8 * i, form, w[i]);
        }
    }

    __device__ void fill(stage &s, unsigned first) const {
        unsigned piece = thread % PIECES, half = piece % 2,
                 block = min(first + piece / 2, last_block);
        char *to = s.inputs + piece_at(token(0), piece);
        const int8_t *codes = b.codes + block * BLOCK + half * 16;
        input_scale about[EACH];
#pragma unroll
        for (unsigned n = 0; n < PIECES; n++)
            if (token(n) < tokens)
                copy_async(to + piece_at(n * (PRODUCERS / PIECES), 0),
                           codes + size_t(starts[n]) * BLOCK, true);
#pragma unroll
        for (unsigned i = 0; i < EACH; i++)
            about[i] = b.scales[(half ? starts[2 * i + 1] : starts[2 * i]) + block];
        if (TUNED)
            decode_weights(s, first);
#pragma unroll
        for (unsigned i = 0; i < EACH; i++) {
            auto [scale, sums] = about[i];
            slab &own = s.slabs[piece / 2];
            own.input_scales[token(2 * i + half)] = {scale,
                                                     float(sums[0] + (form.halved ? 0 : sums[1]))};
            if (form.halved && form.offset)
                own.second_sums[token(2 * i + half)] = float(sums[1]);
        }
        if (!TUNED) // the scalar decoders leave no registers for scales that are under way
            decode_weights(s, first);
        await_own_copies();
    }
};

template <bool TUNED> __device__ void produce(const batch &b) {
    const unsigned thread = threadIdx.x - CONSUMERS, blocks = ceil_div(b.in.width, BLOCK);
    if (b.chosen)
        await_earlier_as_fence();
#pragma unroll 1
    for (unsigned done = 0, turn = 0, index = blockIdx.x; index < b.tiles;
         index += gridDim.x, done++) {
        placed_tile &t = tile_at(done);
        for (unsigned task = thread; task < b.count; task += PRODUCERS)
            look_for_tile(t, b, index, task);
        wait_at<PRODUCERS>(AMONG_PRODUCERS);
        // DRAM is quicker with whole rows than with their pieces.
        if (t.first_of_its_weights)
            prefetch_rows<PRODUCERS>(t.w, t.row(0), t.outputs);
        t.token_outputs[thread] = thread < t.tokens ? t.output(b, thread) : nullptr;
        producer<TUNED> own = {b, t, thread, blocks - 1};
        own.find_tokens();
        if (!done)
            await_earlier_as_fence();
#pragma unroll 1
        for (unsigned first = 0; first < blocks; first += DEPTH, turn++) {
            if (turn >= RING)
                wait_at<ALL>(EMPTY + turn % RING);
            stage &s = stage_at(turn);
            if (!thread) {
                s.tile_number = done;
                s.depths = min(blocks - first, DEPTH);
                s.ends_tile = first + DEPTH >= blocks;
                s.ends_work = index + gridDim.x >= b.tiles;
            }
            own.fill(s, first);
            arrive_at(FULL + turn % RING);
        }
    }
}

// Those in which this warp has tokens.
__device__ unsigned groups_of(const tile &t) {
    const lane_share own;
    return own.first_line < t.outputs ? (t.tokens + GROUP - 1 - own.first_token) / GROUP : 0;
}

// Each stage says what it holds, since there are no registers to spare for counters.
__device__ void consume() {
    await_earlier_as_fence();
    warp_sums sums = {};
#pragma unroll 1
    for (bool second = false;; second = !second) {
        wait_at<ALL>(second ? FULL + 1 : FULL);
        const stage &s = stage_at(second);
        const tile &t = tile_at(s.tile_number);
        unsigned groups = groups_of(t);
        if (!t.w.form.halved && t.w.form.offset)
            multiply_groups<false, true>(sums, s, s.depths, groups);
        else if (!t.w.form.halved)
            multiply_groups<false, false>(sums, s, s.depths, groups);
        else if (!t.w.form.offset)
            multiply_groups<true, false>(sums, s, s.depths, groups);
        else
            multiply_groups<true, true>(sums, s, s.depths, groups);
        const volatile stage &after = stage_at(made_now(second));
        const placed_tile &ended = tile_at(after.tile_number);
        bool ends_tile = after.ends_tile, ends_work = after.ends_work;
        arrive_at(EMPTY + made_now(second));
        if (!ends_tile)
            continue;
        store_sums(ended.token_outputs, ended.outputs, sums);
        if (ends_work)
            return;
        memset(sums, 0, sizeof sums);
    }
}

template <bool TUNED>
__global__ void __launch_bounds__(ALL, 1) tile_kernel(const __grid_constant__ batch b) {
    if (threadIdx.x < CONSUMERS)
        consume();
    else
        produce<TUNED>(b);
}

} // namespace

product_kernel tile_product(const gpu &g, product_work work) {
    // Where large tiles would leave multiprocessors idle, they have fewer tokens.
    unsigned tokens = TILE_TOKENS;
    while (tokens > GROUP &&
           work.products <= size_t(g.multiprocessors) * TILE_OUTPUTS * (tokens - GROUP))
        tokens -= GROUP;
    return {work.tuned ? tile_kernel<true> : tile_kernel<false>,
            {TILE_OUTPUTS, tokens},
            RING * sizeof(stage),
            ALL,
            g.multiprocessors};
}

} // namespace moe
