// Quantized weights times a few tokens.
//
// A tile's weights are copied to shared memory as they are, while the kernel ahead still runs. In
// each sweep a thread then decodes one block of ROWS_EACH rows and leaves their terms there too. At
// the end, one thread for each output folds them in order.
#define MOE_WEIGHTS_IN_SHARED_MEMORY

#include "backends/cuda/mma.cuh"
#include "backends/cuda/product.cuh"
#include "backends/cuda/weights_decode.cuh"

namespace moe {
namespace {

constexpr unsigned ROWS_EACH = 4;       // with a tuned decoder
constexpr unsigned RESIDENT_BLOCKS = 3; // on a multiprocessor
constexpr unsigned MOST_SWEEPS = 4, ENOUGH_OUTPUTS = 64;
constexpr unsigned PLANE_SLACK = 32;      // a plane's part is copied in whole 16s
constexpr unsigned BLOCK_OVERHEAD = 1280; // bytes of shared memory: the driver's, and the tile

// Shared memory. Each token has the codes, sums and scales of its blocks, then its terms.
// The weights come last.
struct layout {
    unsigned blocks, outputs;

    __host__ __device__ unsigned padded() const {
        return ceil_div(blocks, 4) * 4;
    }
    // An odd number of float4s, so that the folding threads use different banks.
    __host__ __device__ unsigned stride() const {
        return padded() | 4;
    }
    __host__ __device__ unsigned token_bytes() const {
        return padded() * BLOCK + (3 * padded() + outputs * stride()) * unsigned(sizeof(float));
    }
};

struct token_room {
    uint4 *codes; // [2 halves, blocks]
    float2 *sums; // of the block, or of each half if the weights are halved
    float *scales, *terms;

    __device__ token_room(layout shape, unsigned token) {
        codes = reinterpret_cast<uint4 *>(shared_memory + token * shape.token_bytes());
        sums = reinterpret_cast<float2 *>(codes + 2 * shape.padded());
        scales = reinterpret_cast<float *>(sums + shape.padded());
        terms = scales + shape.padded();
    }

    __device__ void describe(unsigned block, input_scale about, bool halved) const {
        sums[block] = {float(about.sums[0] + (halved ? 0 : about.sums[1])), float(about.sums[1])};
        scales[block] = about.scale;
    }
};

// From compute capability 9.0 on, the copy engine of the multiprocessor does it. Unlike loads, that
// does not hold up those of the kernel ahead, which return in order.
struct weight_copy {
    uint64_t arrived; // a barrier

    __device__ void begin() {
#if __CUDA_ARCH__ >= 900
        if (threadIdx.x == 0)
            asm volatile("mbarrier.init.shared.b64 [%0], 1;\nfence.mbarrier_init.release.cluster;"
                         :
                         : "r"(shared_address(&arrived))
                         : "memory");
#endif
    }

    __device__ void add(uint8_t *to, const uint8_t *from, unsigned bytes) {
#if __CUDA_ARCH__ >= 900
        if (threadIdx.x == 0)
            asm volatile("mbarrier.expect_tx.shared.b64 [%3], %2;\n"
                         "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes"
                         ".L2::cache_hint [%0], [%1], %2, [%3], %4;"
                         :
                         : "r"(shared_address(to)), "l"(__cvta_generic_to_global(from)), "r"(bytes),
                           "r"(shared_address(&arrived)), "l"(read_once())
                         : "memory");
#else
        for (unsigned at = threadIdx.x * 16; at < bytes; at += THREADS * 16)
            copy_async(to + at, from + at, true);
#endif
    }

    // For the block's tile of this number. Also a barrier for the block.
    __device__ void await([[maybe_unused]] unsigned number) {
#if __CUDA_ARCH__ >= 900
        __syncthreads();
        if (threadIdx.x == 0)
            asm volatile("mbarrier.arrive.shared.b64 _, [%0];" ::"r"(shared_address(&arrived))
                         : "memory");
        await_phase(shared_address(&arrived), number);
#else
        await_copies();
#endif
    }
};

// Returns the tile's weights where they will lie, with its first output in row 0. Planes that
// cannot be cut by rows stay where they are.
__device__ weights fetch_weights(weight_copy &copy, const tile &t, size_t to) {
    weights w = t.w;
    auto fetch = [&](const uint8_t *&rows, unsigned plane) {
        if (!rows || !w.tiles(plane))
            return;
        const uint8_t *first = rows + size_t(t.row(0)) * w.stride(plane);
        unsigned lead = reinterpret_cast<uintptr_t>(first) % 16;
        unsigned bytes = ceil_div(lead + max(t.outputs * w.stride(plane), 1U), 16) * 16;
        copy.add(shared_memory + to, first - lead, bytes);
        rows = reinterpret_cast<const uint8_t *>(to + lead);
        to += bytes;
    };
    fetch(w.codes, MOE_CODES);
    fetch(w.scales, MOE_SCALES);
    fetch(w.offsets, MOE_OFFSETS);
    fetch(w.divisor, MOE_DIVISOR);
    w.first_row += t.row(0);
    return w;
}

// While this kernel computes, DRAM would be idle. Each of a token's tiles takes a share.
__device__ void prefetch_ahead(const batch &b, const tile &t) {
    if (threadIdx.x < THREADS - WARP)
        return;
    unsigned tokens = b.few->tokens, shares = gridDim.x / tokens, share = blockIdx.x / tokens;
#pragma unroll 1
    for (unsigned plane = MOE_CODES; plane <= MOE_OFFSETS && b.ahead_bytes[plane]; plane++) {
        unsigned each = ceil_div(b.ahead_bytes[plane], shares * 16) * 16, start = share * each;
        if (start < b.ahead_bytes[plane])
            prefetch<WARP>(b.ahead[plane] + t.shift + start,
                           min(each, b.ahead_bytes[plane] - start));
    }
}

__device__ void fetch_tokens(const batch &b, const tile &t, layout shape) {
#pragma unroll 2
    for (unsigned i = threadIdx.x; i < t.tokens * shape.blocks; i += THREADS) {
        unsigned token = t.tokens > 1 ? i / shape.blocks : 0, block = i - token * shape.blocks;
        size_t index = b.first_block(t.first_token + token) + block;
        const auto *codes = reinterpret_cast<const uint4 *>(b.codes) + 2 * index;
        uint4 first = codes[0], second = codes[1];
        token_room room(shape, token);
        room.describe(block, b.scales[index], t.w.form.halved);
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
        for (unsigned first = threadIdx.x; first - threadIdx.x % WARP < parts;
             first += 2 * THREADS) {
            gated_part inputs[] = {load_input(b, row, first * PART),
                                   load_input(b, row, (first + THREADS) * PART)};
#pragma unroll
            for (unsigned n = 0, i = first; n < 2 && i - threadIdx.x % WARP < parts;
                 n++, i += THREADS) {
                quantized_part q = quantize_part(inputs[n].value(b));
                uint4 *half = room.codes + lane / 4 * shape.blocks + i / BLOCK_LANES;
                if (i < parts)
                    reinterpret_cast<uint32_t *>(half)[lane % 4] = q.codes;
                if (i < parts && lane == 0)
                    room.describe(i / BLOCK_LANES, q.about, t.w.form.halved);
            }
        }
    }
}

template <bool HALVED>
__device__ float term_of(const weight_block &w, const uint32_t (&x)[BLOCK / 4], float2 sums) {
    int dots[2] = {};
#pragma unroll
    for (unsigned i = 0; i < BLOCK / 4; i++)
        dots[HALVED ? i / 4 : 0] = __dp4a(int(w.codes[i]), int(x[i]), dots[HALVED ? i / 4 : 0]);
    return block_term(w.scale, w.offset, dots, sums, HALVED);
}

template <bool HALVED, unsigned ROWS>
__device__ void store_terms(const weight_block (&w)[ROWS], layout shape, unsigned tokens,
                            unsigned output, unsigned block) {
#pragma unroll 1
    for (unsigned token = 0; token < tokens; token++) {
        token_room room(shape, token);
        uint4 halves[] = {room.codes[block], room.codes[shape.blocks + block]};
        uint32_t x[BLOCK / 4];
        memcpy(x, halves, sizeof x);
        float2 sums = room.sums[block];
#pragma unroll
        for (unsigned i = 0; i < ROWS; i++)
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

template <bool TUNED>
__device__ void run_tile(const batch &b, const tile &t, weight_copy &copy, unsigned number) {
    constexpr unsigned ROWS = TUNED ? ROWS_EACH : 1;
    __shared__ weights fetched;
    const layout shape = {ceil_div(b.in.width, BLOCK), b.tile.outputs};
    weights mine = fetch_weights(copy, t, b.tile.tokens * shape.token_bytes());
    if (threadIdx.x == 0)
        fetched = mine;
    if (TUNED)
        prefetch_codebook(t.w.decoder);
    await_earlier_as_fence();
    if (b.quantized)
        fetch_tokens(b, t, shape);
    else
        quantize_tokens(b, t, shape);
    copy.await(number);
    if (b.ahead[MOE_CODES])
        prefetch_ahead(b, t);
    unsigned items = ceil_div(t.outputs, ROWS) * shape.blocks;
#pragma unroll 1
    for (unsigned item = threadIdx.x; item < items; item += THREADS) {
        unsigned output = item / shape.blocks * ROWS, block = item % shape.blocks;
        unsigned rows[ROWS];
#pragma unroll
        for (unsigned i = 0; i < ROWS; i++)
            rows[i] = min(output + i, t.outputs - 1);
        weight_block w[ROWS];
        decode_blocks<TUNED>(w, fetched, rows, block);
        if (t.w.form.halved)
            store_terms<true>(w, shape, t.tokens, output, block);
        else
            store_terms<false>(w, shape, t.tokens, output, block);
    }
    __syncthreads();
    fold(b, t, shape);
}

// A block has one tile. But only the device knows the number of runs, so with those it has several.
template <bool TUNED>
__global__ void __launch_bounds__(THREADS, RESIDENT_BLOCKS)
    vector_kernel(const __grid_constant__ batch b) {
    __shared__ weight_copy copy;
    __shared__ tile t;
    copy.begin();
#pragma unroll 1
    for (unsigned number = 0;; number++) {
        find_tile(t, b, blockIdx.x + number * gridDim.x);
        if (!t.tokens)
            return;
        run_tile<TUNED>(b, t, copy, number);
        if (!b.grouped)
            return;
        __syncthreads();
    }
}

unsigned shared_bytes(product_work work, unsigned outputs) {
    layout shape = {ceil_div(work.cols, BLOCK), outputs};
    return work.tokens * shape.token_bytes() + outputs * work.row_bytes + MOE_PLANES * PLANE_SLACK;
}

// On a card with 99 KB, a third of that would hold only one token, and each would decode anew.
size_t usual_bytes(const gpu &g, product_work work) {
    bool small = work.tokens > 1 && g.shared_limit < 128 * MOE_KIB;
    return (g.shared_limit + MOE_KIB) / (small ? 2 : RESIDENT_BLOCKS) - BLOCK_OVERHEAD;
}

unsigned outputs_of(product_work work, unsigned sweeps) {
    return max(sweeps * THREADS / ceil_div(work.cols, BLOCK), 1U) * ROWS_EACH;
}

} // namespace

bool vector_holds(const gpu &g, product_work work) {
    return shared_bytes(work, min(outputs_of(work, 1), ENOUGH_OUTPUTS)) <= usual_bytes(g, work);
}

bool vector_serves(const gpu &g, product_work work) {
    return shared_bytes(work, ROWS_EACH) + BLOCK_OVERHEAD <= g.shared_limit;
}

product_kernel vector_product(const gpu &g, product_work work) {
    auto outputs_in = [&](unsigned sweeps) { return outputs_of(work, sweeps); };
    work.tokens = min(work.tokens, VECTOR_TOKENS);
    while (work.tokens > 1 && !vector_holds(g, work))
        work.tokens = ceil_div(work.tokens, 2);
    size_t wanted_bytes = usual_bytes(g, work);
    unsigned sweeps = 1, outputs_each = blocks_for(work.outputs, g.multiprocessors);
    while (sweeps < MOST_SWEEPS && outputs_in(sweeps) * RESIDENT_BLOCKS < outputs_each &&
           shared_bytes(work, outputs_in(sweeps + 1)) <= wanted_bytes)
        sweeps++;
    unsigned outputs = outputs_in(sweeps);
    // No larger than it takes for all tiles to run at once, so that no multiprocessor has fewer.
    if (sweeps > 1)
        outputs =
            min(outputs, ceil_div(outputs_each + outputs_each / 32, RESIDENT_BLOCKS * ROWS_EACH) *
                             ROWS_EACH);
    while (outputs > ROWS_EACH && shared_bytes(work, outputs) > wanted_bytes)
        outputs -= ROWS_EACH;
    unsigned bytes = shared_bytes(work, outputs);
    size_t resident =
        moe_min((g.shared_limit + MOE_KIB) / (bytes + BLOCK_OVERHEAD), RESIDENT_BLOCKS);
    return {work.tuned ? vector_kernel<true> : vector_kernel<false>,
            {outputs, work.tokens},
            bytes,
            THREADS,
            work.in_runs ? unsigned(resident) * g.multiprocessors : 0};
}

} // namespace moe
