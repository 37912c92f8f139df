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

// Threads arrive at a stage's FULL once they have filled it, and at its EMPTY once they have read
// it.
enum stage_event { FULL, EMPTY };

__device__ unsigned barrier_of(stage_event event, unsigned turn) {
    __shared__ uint64_t barriers[2][RING];
    return shared_address(&barriers[event][turn % RING]);
}

__device__ void open_barriers() {
    if (threadIdx.x < 2 * RING) {
        auto event = stage_event(threadIdx.x / RING);
        asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(barrier_of(event, threadIdx.x)),
                     "r"(event == FULL ? PRODUCERS : CONSUMERS)
                     : "memory");
    }
    __syncthreads();
}

__device__ void arrive(stage_event event, unsigned turn) {
    asm volatile("{ .reg .b64 state; mbarrier.arrive.shared.b64 state, [%0]; }" ::"r"(
                     barrier_of(event, turn))
                 : "memory");
}

__device__ void await(stage_event event, unsigned turn) {
    await_phase(barrier_of(event, turn), turn / RING);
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
        asm volatile("bar.sync 1, %0;" ::"n"(PRODUCERS) : "memory");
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
                await(EMPTY, turn - RING);
            stage &s = stage_at(turn);
            if (!thread) {
                s.tile_number = done;
                s.depths = min(blocks - first, DEPTH);
                s.ends_tile = first + DEPTH >= blocks;
                s.ends_work = index + gridDim.x >= b.tiles;
            }
            own.fill(s, first);
            arrive(FULL, turn);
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
    for (unsigned turn = 0;;) {
        await(FULL, turn);
        const stage &s = stage_at(turn);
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
        const volatile stage &after = stage_at(turn = made_now(turn));
        const placed_tile &ended = tile_at(after.tile_number);
        bool ends_tile = after.ends_tile, ends_work = after.ends_work;
        arrive(EMPTY, turn++);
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
    open_barriers();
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
