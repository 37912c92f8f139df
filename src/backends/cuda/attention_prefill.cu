// Flash attention for the usual long prompt: dense, with keys and values of one common width.
//
// The queries stay in registers, and whole stretches of a page arrive while the one before is
// multiplied. The bits are those of attention_flash.cu.
#include "backends/cuda/attention_warp.cuh"
#include "backends/cuda/ops.cuh"

namespace moe {
namespace {

constexpr unsigned QUERIES = THREADS / WARP * WARP_QUERIES;

// Two of them fit 99 KB.
template <unsigned WIDTH> struct alignas(16) stage {
    static constexpr unsigned STEPS = WIDTH <= 128 ? 2 : 1, KEYS = STEPS * STEP;
    static constexpr unsigned STRIDE = row_bytes(WIDTH);
    char keys[KEYS * STRIDE], values[KEYS * STRIDE];

    // Calls visit(offset, row, column) for this thread's pieces of the keys, and so of the values.
    template <typename Visit> __device__ static void each_piece(Visit visit) {
        constexpr unsigned PIECES = WIDTH / 8, ROWS = THREADS / PIECES;
        unsigned thread = thread_index(), row = thread / PIECES, column = thread % PIECES * 8;
#pragma unroll
        for (unsigned n = 0; n < KEYS / ROWS; n++)
            visit((row + n * ROWS) * STRIDE + 2 * column, row + n * ROWS, column);
    }

    // The keys from `first` on, with zeros from `end` on.
    template <moe_kv_type TYPE>
    __device__ void fetch_as(const problem &p, char *page, unsigned kv_head, unsigned first,
                             unsigned end) {
        page += kv_head * moe_kv_head_bytes(TYPE, WIDTH);
        auto fetch_from = [&](char *to, const moe_kv &cache) {
            moe_kv_row start = moe_kv_head_row(page + cache.offset, TYPE, WIDTH, first);
            each_piece([&](unsigned offset, unsigned row, unsigned column) {
                if (TYPE == MOE_KV_TYPE_INT8)
                    fetch_codes(to + offset, start.values + row * WIDTH + column, start.scale + row,
                                first + row < end);
                else
                    copy_async(to + offset, start.values + 2 * (row * WIDTH + column),
                               first + row < end);
            });
        };
        fetch_from(keys, p.keys);
        fetch_from(values, p.values);
    }

    __device__ void fetch(const problem &p, char *page, unsigned kv_head, unsigned first,
                          unsigned end) {
        if (p.int8_kv)
            fetch_as<MOE_KV_TYPE_INT8>(p, page, kv_head, first, end);
        else
            fetch_as<MOE_KV_TYPE_F16>(p, page, kv_head, first, end);
    }

    // Also a barrier for the block.
    __device__ void await(const problem &p) {
        await_own_copies();
        if (p.int8_kv)
            each_piece([&](unsigned offset, unsigned, unsigned) {
                expand_piece(keys + offset);
                expand_piece(values + offset);
            });
        __syncthreads();
    }
};

// A lane's two queries are `query` and query + 8. Those past the tile's end repeat its last.
template <unsigned WIDTH> struct prefill_warp {
    // The sums of earlier segments wait in registers if there is room, and else in the output.
    static constexpr bool HOLDS_SUMS = WIDTH <= 128;
    // Of each 16 columns of the queries, so many stay in registers, and the rest in shared memory.
    static constexpr unsigned HELD_QUERIES = WIDTH <= 192 ? WIDTH / 16 : 11;
    const problem &p;
    const query_tile &tile;
    uint32_t queries[HELD_QUERIES][4];
    float held[HOLDS_SUMS ? WIDTH / 8 : 1][4] = {};

    // Of the segments so far. It is seldom needed, and registers are scarce.
    __device__ static softmax &whole(unsigned r) {
        __shared__ float2 all[2][THREADS];
        return reinterpret_cast<softmax &>(all[r][threadIdx.x]);
    }

    __device__ static unsigned query(unsigned r) {
        return threadIdx.x / WARP * WARP_QUERIES + threadIdx.x % WARP / 4 + 8 * r;
    }
    __device__ float *place(const moe_view &view, unsigned r) const {
        unsigned own = min(query(r), tile.count - 1);
        return at(view, tile.row(own), tile.head(own));
    }

    __device__ static uint4 &spare_queries(unsigned k) {
        __shared__ uint4 all[WIDTH / 16 - HELD_QUERIES + 1][THREADS];
        return all[k - HELD_QUERIES][threadIdx.x];
    }

    __device__ void load_queries() {
        const float *rows[] = {place(p.q, 0), place(p.q, 1)};
#pragma unroll
        for (unsigned k = 0; k < WIDTH / 16; k++) {
            uint32_t a[4];
#pragma unroll
            for (unsigned i = 0; i < 4; i++) {
                float2 two = reinterpret_cast<const float2 *>(
                    rows[i % 2])[8 * k + i / 2 * 4 + threadIdx.x % 4];
                a[i] = bits_of(__halves2half2(scaled_query(p, two.x), scaled_query(p, two.y)));
            }
            if (k < HELD_QUERIES)
                memcpy(queries[k % HELD_QUERIES], a, sizeof a);
            else
                spare_queries(k) = {a[0], a[1], a[2], a[3]};
        }
    }

    __device__ void attend(warp_attention<WIDTH> &warp, const stage<WIDTH> &s, unsigned first_key,
                           bool masked) const {
        step_scores scores[s.STEPS] = {};
#pragma unroll
        for (unsigned k = 0; k < WIDTH / 16; k++) {
            const uint32_t *own = queries[k % HELD_QUERIES];
            uint4 a = k < HELD_QUERIES ? uint4{own[0], own[1], own[2], own[3]} : spare_queries(k);
#pragma unroll
            for (unsigned n = 0; n < s.KEYS / 8; n += 2) {
                uint32_t b[4];
                load_b(b, s.keys + n * 8 * s.STRIDE + k * 32, s.STRIDE);
                mma_f16(scores[n / 4][n % 4], {a.x, a.y, a.z, a.w}, b[0], b[1]);
                mma_f16(scores[n / 4][n % 4 + 1], {a.x, a.y, a.z, a.w}, b[2], b[3]);
            }
        }
        if (masked)
#pragma unroll
            for (unsigned i = 0; i < 2 * s.STEPS; i++)
                mask_scores<DENSE>(scores[i / 2], i % 2, first_key + i / 2 * STEP,
                                   tile.position(query(i % 2)), p, tile, query(i % 2));
#pragma unroll
        for (unsigned step = 0; step < s.STEPS; step++) {
            step_weights weights;
            warp.weigh_keys(weights, scores[step]);
            warp.add_values(weights, s.values + step * STEP * s.STRIDE);
        }
    }

    // A segment that lies wholly after a query's position weighs nothing, and changes no bit.
    __device__ void end_segment(warp_attention<WIDTH> &warp, bool has_earlier) {
#pragma unroll
        for (unsigned r = 0; r < 2; r++) {
            blend both = fold(whole(r), warp.segment(r));
            if constexpr (HOLDS_SUMS) {
#pragma unroll
                for (unsigned i = 0; i < WIDTH / 4; i++) {
                    float &sum = held[i / 2][2 * r + i % 2];
                    sum = both(sum, warp.sums[i / 2][2 * r + i % 2]);
                }
            } else if (query(r) < tile.count) {
                // In an order of the lane's own, for wide loads.
                float4 *kept = reinterpret_cast<float4 *>(place(p.out, r)) + threadIdx.x % 4;
#pragma unroll
                for (unsigned n = 0; n < WIDTH / 8; n += 2) {
                    float4 earlier = has_earlier ? kept[2 * n] : float4{};
                    float *a = warp.sums[n] + 2 * r, *b = warp.sums[n + 1] + 2 * r;
                    kept[2 * n] = {a[0] = both(earlier.x, a[0]), a[1] = both(earlier.y, a[1]),
                                   b[0] = both(earlier.z, b[0]), b[1] = both(earlier.w, b[1])};
                }
            }
        }
    }

    __device__ void store(const float (&sums)[WIDTH / 8][4]) const {
        __syncwarp();
#pragma unroll
        for (unsigned r = 0; r < 2; r++) {
            if (query(r) >= tile.count)
                continue;
            float factor = final_factor(p, whole(r), tile.row(query(r)), tile.head(query(r)));
            float2 *to = reinterpret_cast<float2 *>(place(p.out, r)) + threadIdx.x % 4;
#pragma unroll
            for (unsigned n = 0; n < WIDTH / 8; n++)
                to[4 * n] = {sums[n][2 * r] * factor, sums[n][2 * r + 1] * factor};
        }
    }
};

// blockIdx.x is a tile of queries (the longest first) and a cache head, and blockIdx.z a span.
template <unsigned WIDTH>
__global__ void __launch_bounds__(THREADS, 1) prefill_kernel(const __grid_constant__ problem p) {
    constexpr unsigned KEYS = stage<WIDTH>::KEYS;
    extern __shared__ __align__(16) char shared[];
    auto *stages = reinterpret_cast<stage<WIDTH> *>(shared);
    __shared__ query_tile tile;
    await_earlier();
    if (unsigned index = gridDim.x - 1 - blockIdx.x, heads = p.keys.heads; threadIdx.x == 0)
        tile = tile_of<DENSE>(p, index / heads, index % heads);
    __syncthreads();
    if (!tile.count)
        return;
    const unsigned end = tile.position(tile.count - 1) + 1;
    auto page_of = [&](unsigned key) {
        return static_cast<char *>(tile.span.pages[key / MOE_PAGE_POSITIONS]);
    };
    stages[0].fetch(p, page_of(0), tile.kv_head, 0, end);
    prefill_warp<WIDTH> own = {p, tile};
    own.load_queries();
    own.whole(0) = own.whole(1) = {};
    warp_attention<WIDTH> warp;
    for (unsigned key = 0;; warp = {}) {
#pragma unroll 1
        do {
            stages[key / KEYS % 2].await(p);
            if (key + KEYS < end)
                stages[(key / KEYS + 1) % 2].fetch(p, page_of(key + KEYS), tile.kv_head, key + KEYS,
                                                   end);
            // No query lies QUERIES positions before the last.
            own.attend(warp, stages[key / KEYS % 2], key, key + KEYS + QUERIES > end);
            key += KEYS;
        } while (key % SEGMENT && key < end);
        own.end_segment(warp, key > SEGMENT);
        if (key >= end)
            break;
    }
    if constexpr (own.HOLDS_SUMS)
        own.store(own.held);
    else
        own.store(warp.sums);
}

bool is_aligned(const moe_view &view) {
    return reinterpret_cast<uintptr_t>(view.data) % 16 == 0 &&
           (view.row_stride | view.head_stride) % 4 == 0;
}

template <unsigned WIDTH> bool launch_if_as_wide(gpu &g, const problem &p, dim3 grid) {
    if (p.q.width == WIDTH)
        launch(g, prefill_kernel<WIDTH>, {grid, THREADS, 2 * sizeof(stage<WIDTH>)}, p);
    return p.q.width == WIDTH;
}

} // namespace

void load_prefill_attention(gpu &g) {
    load_kernels(g, prefill_kernel<64>, prefill_kernel<128>, prefill_kernel<256>);
}

bool attend_to_prompt(gpu &g, problem p, size_t rows) {
    size_t width = p.q.width;
    dim3 grid = {blocks_for(rows * p.group, QUERIES) * unsigned(p.keys.heads), 1,
                 unsigned(g.step.count)};
    bool fills_gpu =
        2 * moe_min(p.q.rows * p.q.heads / QUERIES, grid.x * grid.z) >= g.multiprocessors;
    if (pattern_of(p) != DENSE || !fills_gpu || rows * p.group < QUERIES || p.keys.width != width ||
        p.values.width != width || p.out.width != width || !is_aligned(p.q) || !is_aligned(p.out))
        return false;
    p.queries = QUERIES;
    return launch_if_as_wide<64>(g, p, grid) || launch_if_as_wide<128>(g, p, grid) ||
           launch_if_as_wide<256>(g, p, grid);
}

} // namespace moe
