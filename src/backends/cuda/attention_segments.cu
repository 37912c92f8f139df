// Attention for few rows, spread over the whole GPU: scores by page, sums by segment, then the
// fold.
//
// Eight warps weigh a segment's steps side by side. The top of a walk through the steps follows
// from their highest scores, so every number is formed just as the walk would form it.
#include "backends/cuda/attention.cuh"
#include "backends/cuda/ops.cuh"

namespace moe {
namespace {

constexpr unsigned STEPS = SEGMENT / STEP, PAGE = MOE_PAGE_POSITIONS;
constexpr unsigned SLICE = 64, SLICE_STRIDE = row_bytes(SLICE); // columns of the values
static_assert(SEGMENT == THREADS && PAGE == THREADS / WARP * 8, "how the warps share the keys");

// The keys of a block, for one tile of queries.
struct stretch {
    query_tile tile;
    unsigned first, end;

    __device__ float *scores(const problem &p, unsigned query) const {
        return partial_of(p, tile.row(query), tile.head(query),
                          1 + first / SEGMENT - p.first_segment) -
               p.score_floats;
    }
};

// blockIdx.x is a tile of queries and a stretch of KEYS keys, and blockIdx.z a span.
template <pattern PATTERN, unsigned KEYS>
__device__ const stretch &find_stretch(const problem &p, unsigned kv_head) {
    __shared__ stretch found;
    let_next_start();
    if (threadIdx.x == 0) {
        unsigned tiles = gridDim.x / (p.segments * (SEGMENT / KEYS));
        query_tile tile = tile_of<PATTERN>(p, blockIdx.x % tiles, kv_head);
        unsigned first = p.first_segment * SEGMENT + blockIdx.x / tiles * KEYS;
        found = {tile, first,
                 tile.count ? min(tile.position(tile.count - 1) + 1, first + KEYS) : 0};
    }
    __syncthreads();
    return found;
}

template <unsigned KEYS> constexpr unsigned KEY_LANES = KEYS == PAGE ? 4 : 8; // that fetch one key

// Calls visit(its place, n, row, column) for this thread's pieces of KEYS rows, of which this is
// its nth.
template <unsigned KEYS, typename Visit>
__device__ void each_piece(char *tile, unsigned stride, Visit visit) {
    constexpr unsigned LANES = KEY_LANES<KEYS>, ROWS = THREADS / LANES;
#pragma unroll 1
    for (unsigned i = threadIdx.x % LANES * 8; i < (stride - 16) / 2; i += LANES * 8)
#pragma unroll
        for (unsigned n = 0, row = threadIdx.x / LANES; n < KEYS / ROWS; n++, row += ROWS)
            visit(tile + row * stride + 2 * i, n, row, i);
}

// Starts to copy KEYS rows, from `column` on, with zeros past `width` and past the stretch's end.
// What can be fetched before the kernel ahead ends, is.
template <pattern PATTERN, unsigned KEYS>
__device__ void fetch_rows(char *to, unsigned stride, const problem &p, const stretch &own,
                           const moe_kv &cache, unsigned column, unsigned width) {
    constexpr unsigned LANES = KEY_LANES<KEYS>, ROWS = THREADS / LANES;
    if (PATTERN == SELECTED)
        await_earlier();
    moe_kv_row rows[KEYS / ROWS];
#pragma unroll
    for (unsigned n = 0; n < KEYS / ROWS; n++) {
        unsigned key = min(own.first + n * ROWS + threadIdx.x / LANES, own.end - 1);
        rows[n] = own.tile.cached<PATTERN>(p, cache, key);
    }
    // Rows that earlier steps stored are settled, unless another span shares their pages.
    bool some_settled = PATTERN != SELECTED && p.step.count == 1 && cache.window != 1;
    unsigned settled = some_settled ? unsigned(own.tile.span.position) - own.tile.dropped : 0;
    auto is_late = [&](unsigned row) {
        return PATTERN != SELECTED && own.first + row >= settled && own.first + row < own.end;
    };
    each_piece<KEYS>(to, stride, [&](char *place, unsigned n, unsigned row, unsigned i) {
        bool valid = own.first + row < own.end && column + i < width;
        if (!is_late(row))
            fetch_piece(place, rows[n], valid ? column + i : 0, valid);
    });
    if (PATTERN == SELECTED)
        return;
    await_earlier();
    // The same threads take the same pieces, in few instructions: each is slow to fetch.
#pragma unroll 1
    for (unsigned row = threadIdx.x / LANES; own.end > settled && row < KEYS; row += ROWS) {
        if (!is_late(row))
            continue;
        moe_kv_row from = own.tile.cached<PATTERN>(p, cache, own.first + row);
#pragma unroll 1
        for (unsigned i = threadIdx.x % LANES * 8; i < (stride - 16) / 2; i += LANES * 8)
            fetch_piece(to + row * stride + 2 * i, from, column + i < width ? column + i : 0,
                        column + i < width);
    }
}

// Also a barrier for the block.
template <unsigned KEYS> __device__ void await_rows(char *tile, unsigned stride, const problem &p) {
    await_own_copies();
    if (p.int8_kv)
        each_piece<KEYS>(tile, stride,
                         [](char *place, unsigned, unsigned, unsigned) { expand_piece(place); });
    __syncthreads();
}

// A warp scores 8 keys of each page. blockIdx.y is the cache head.
template <pattern PATTERN, unsigned KEYS = PAGE>
__global__ void __launch_bounds__(THREADS, KEYS == PAGE ? 4 : 2)
    score_kernel(const __grid_constant__ problem p) {
    extern __shared__ __align__(16) char shared[];
    const stretch &own = find_stretch<PATTERN, KEYS>(p, blockIdx.y);
    if (own.first >= own.end)
        return await_earlier();
    unsigned stride = row_bytes(p.q.width), warp = threadIdx.x / WARP, lane = threadIdx.x % WARP;
    char *keys = shared + WARP_QUERIES * stride;
    // As in the next kernel, addresses are made while those ahead still run.
    constexpr unsigned QUERY_LANES = THREADS / WARP_QUERIES;
    const query_source queries = source_of(p, own.tile, threadIdx.x / QUERY_LANES);
    float *places[2];
#pragma unroll
    for (unsigned r = 0, query = lane / 4; r < 2; r++, query += 8)
        places[r] = made_now(query < own.tile.count ? own.scores(p, query) + own.first % SEGMENT +
                                                          warp * 8 + lane % 4 * 2
                                                    : nullptr);
    fetch_rows<PATTERN, KEYS>(keys, stride, p, own, p.keys, 0, p.q.width);
    fetch_query<QUERY_LANES>(shared + threadIdx.x / QUERY_LANES * stride, stride, p, queries);
    await_rows<KEYS>(keys, stride, p);
    float scores[KEYS / PAGE][4] = {};
#pragma unroll 4
    for (unsigned byte = 0; byte < stride - 16; byte += 32) {
        uint32_t a[4], b[4];
        load_a(a, shared + byte, stride);
#pragma unroll
        for (unsigned page = 0; page < KEYS / PAGE; page++) {
            load_b(b, keys + (page * PAGE + warp / 2 * 16) * stride + byte, stride);
            mma_f16(scores[page], a, warp % 2 ? b[2] : b[0], warp % 2 ? b[3] : b[1]);
        }
    }
#pragma unroll
    for (unsigned i = 0; i < 2 * KEYS / PAGE; i++)
        if (const float *pair = scores[i / 2] + i % 2 * 2; places[i % 2])
            *reinterpret_cast<float2 *>(places[i % 2] + i / 2 * PAGE) = {pair[0], pair[1]};
}

struct segment_memory {
    alignas(16) char values[SEGMENT][SLICE_STRIDE];
    uint4 weights[STEPS][STEP / 16][WARP];
    float highest[STEPS][WARP_QUERIES], shrinks[STEPS][WARP_QUERIES];
};

struct segment_runner {
    const problem &p;
    const stretch &own;
    segment_memory &s;
    unsigned steps = ceil_div(own.end - own.first, STEP);
    unsigned warp = threadIdx.x / WARP, lane = threadIdx.x % WARP;
    // Of the lane's two queries. They take divisions, so they are made while the kernel ahead runs.
    float *results[2] = {scores_of(lane / 4), scores_of(lane / 4 + 8)};
    unsigned positions[2] = {made_now(own.tile.position(lane / 4)),
                             made_now(own.tile.position(lane / 4 + 8))};

    __device__ float *scores_of(unsigned query) const {
        return made_now(own.scores(p, min(query, own.tile.count - 1)));
    }

    __device__ float top_before(unsigned end, unsigned query) const {
        float top = NO_TOP;
#pragma unroll
        for (unsigned step = 0; step < STEPS; step++)
            top = step < end ? next_top(top, s.highest[step][query]) : top;
        return top;
    }

    // Each warp takes a step.
    template <pattern PATTERN> __device__ void weigh_keys() const {
        step_scores scores;
#pragma unroll
        for (unsigned r = 0; r < 2; r++) {
            const float *from = results[r] + warp * STEP;
#pragma unroll
            for (unsigned n = 0; n < STEP / 8; n++) {
                float2 pair = warp < steps
                                  ? reinterpret_cast<const float2 *>(from)[n * 4 + lane % 4]
                                  : float2{};
                scores[n][2 * r] = pair.x;
                scores[n][2 * r + 1] = pair.y;
            }
        }
#pragma unroll
        for (unsigned r = 0, query = lane / 4; r < 2; r++, query += 8) {
            mask_scores<PATTERN>(scores, r, own.first + warp * STEP, positions[r], p, own.tile,
                                 query);
            float highest = lane_max<4>(highest_score(scores, r));
            if (lane % 4 == 0)
                s.highest[warp][query] = highest;
        }
        __syncthreads();
        step_weights weights;
#pragma unroll
        for (unsigned r = 0, query = lane / 4; r < 2; r++, query += 8) {
            float before = top_before(warp, query), top = next_top(before, s.highest[warp][query]);
            weigh(weights, scores, r, top);
            if (lane % 4 == 0)
                s.shrinks[warp][query] = power_of_two(before - top);
        }
#pragma unroll
        for (unsigned k = 0; k < STEP / 16; k++)
            s.weights[warp][k][lane] = {weights[k][0], weights[k][1], weights[k][2], weights[k][3]};
    }

    // Each warp sums 8 columns, and the weights too.
    __device__ void add_values(float (&sums)[4], float (&totals)[4]) const {
#pragma unroll 1
        for (unsigned step = 0; step < steps; step++) {
            uint4 halves[] = {s.weights[step][0][lane], s.weights[step][1][lane]};
            step_weights weights;
            memcpy(weights, halves, sizeof weights);
            float shrink[] = {s.shrinks[step][lane / 4], s.shrinks[step][lane / 4 + 8]};
#pragma unroll
            for (unsigned i = 0; i < 4; i++) {
                sums[i] *= shrink[i / 2];
                totals[i] *= shrink[i / 2];
            }
#pragma unroll
            for (unsigned k = 0; k < 2; k++) {
                uint32_t b[4];
                load_b_transposed(b, s.values[step * STEP + k * 16] + warp / 2 * 32, SLICE_STRIDE);
                mma_f16(sums, weights[k], warp % 2 ? b[2] : b[0], warp % 2 ? b[3] : b[1]);
                add_weights(totals, weights[k]);
            }
        }
    }

    __device__ void store(const float (&sums)[4], const float (&totals)[4],
                          unsigned first_column) const {
        unsigned width = p.out.width, column = first_column + warp * 8 + lane % 4 * 2;
#pragma unroll
        for (unsigned r = 0, query = lane / 4; r < 2; r++, query += 8) {
            if (query >= own.tile.count || column >= width)
                continue;
            auto *to = reinterpret_cast<float2 *>(results[r] + SEGMENT);
            to[column / 2] = {sums[2 * r], sums[2 * r + 1]};
            if (!column)
                to[width / 2] = {top_before(steps, query), totals[2 * r]};
        }
    }
};

// blockIdx.y is a cache head and a slice of the values' columns.
template <pattern PATTERN>
__global__ void __launch_bounds__(THREADS, 3) segment_kernel(const __grid_constant__ problem p) {
    __shared__ segment_memory s;
    unsigned cache_heads = p.keys.heads, column = blockIdx.y / cache_heads * SLICE;
    const stretch &own = find_stretch<PATTERN, SEGMENT>(p, blockIdx.y % cache_heads);
    if (own.first >= own.end)
        return await_earlier();
    const segment_runner run = {p, own, s};
    fetch_rows<PATTERN, SEGMENT>(s.values[0], SLICE_STRIDE, p, own, p.values, column, p.out.width);
    run.weigh_keys<PATTERN>();
    await_rows<SEGMENT>(s.values[0], SLICE_STRIDE, p);
    float sums[4] = {}, totals[4] = {};
    run.add_values(sums, totals);
    run.store(sums, totals, column);
}

constexpr unsigned FOLD_THREADS = 64, FOLDED = 32; // segments at a time

// A block folds the segments of some columns of one query. Each warp first finds how FOLDED
// segments blend, a lane for each.
__global__ void __launch_bounds__(FOLD_THREADS) fold_kernel(const __grid_constant__ problem p) {
    let_next_start();
    unsigned row = blockIdx.x, head = blockIdx.y, width = p.out.width, lane = threadIdx.x % WARP;
    unsigned column = blockIdx.z * FOLD_THREADS + threadIdx.x, safe = min(column, width - 1);
    const moe_span &span = span_of(p.step, row);
    unsigned last = p.whole_span ? unsigned(span.position + span.rows - 1)
                                 : moe_selected_last(p.selected, position_of(span, row));
    unsigned segments = (last - keys_before_window(p, span)) / SEGMENT + 1;
    if (segments <= p.first_segment)
        return await_earlier();
    unsigned count = min(segments - p.first_segment, p.segments),
             stride = partial_floats(width) + p.score_floats;
    // Between rounds the sums wait in `out`, and their softmax in two places used in turn.
    float *carried = made_now(partial_of(p, row, head, 0)), *out = made_now(at(p.out, row, head));
    unsigned turn = made_now(p.first_segment / p.segments % 2 * 2);
    await_earlier();
    softmax whole = p.first_segment ? softmax{carried[turn], carried[turn + 1]} : softmax{};
    float sum = p.first_segment && column < width ? out[column] : 0;
    for (unsigned first = 0; first < count; first += FOLDED) {
        float next[FOLDED];
#pragma unroll
        for (unsigned n = 0; n < FOLDED; n++)
            next[n] = carried[(1 + min(first + n, count - 1)) * stride + safe];
        const float *own = carried + (1 + min(first + lane, count - 1)) * stride + width;
        softmax segment = {own[0], own[1]};
        float top = fmaxf(whole.top, segment.top);
#pragma unroll
        for (unsigned distance = 1; distance < WARP; distance *= 2)
            top = fmaxf(top, __shfl_up_sync(ALL_LANES, top, distance));
        float before = __shfl_up_sync(ALL_LANES, top, 1);
        softmax earlier = {lane ? before : whole.top, 0};
        blend mine = fold(earlier, segment);
#pragma unroll
        for (unsigned n = 0; n < FOLDED; n++) {
            blend both = {__shfl_sync(ALL_LANES, mine.earlier, n),
                          __shfl_sync(ALL_LANES, mine.next, n)};
            float total = __shfl_sync(ALL_LANES, segment.total, n);
            if (first + n < count) {
                sum = both(sum, next[n]);
                whole.total = both(whole.total, total);
            }
        }
        whole.top = __shfl_sync(ALL_LANES, top, WARP - 1);
    }
    if (column < width)
        out[column] =
            p.first_segment + count == segments ? sum * final_factor(p, whole, row, head) : sum;
    if (column == 0) {
        carried[2 - turn] = whole.top;
        carried[3 - turn] = whole.total;
    }
}

size_t score_bytes(const problem &p, unsigned keys = PAGE) {
    return (WARP_QUERIES + keys) * row_bytes(unsigned(p.q.width));
}

struct kernel_pair {
    void (*score)(problem), (*sum)(problem);
};

kernel_pair kernels_for(pattern kind) {
    if (kind == DENSE)
        return {score_kernel<DENSE>, segment_kernel<DENSE>};
    if (kind == SELECTED)
        return {score_kernel<SELECTED>, segment_kernel<SELECTED>};
    return {score_kernel<LOCAL>, segment_kernel<LOCAL>};
}

} // namespace

void load_segment_attention(gpu &g) {
    for (pattern kind : {DENSE, SELECTED, LOCAL})
        load_kernels(g, kernels_for(kind).score, kernels_for(kind).sum);
    load_kernels(g, score_kernel<DENSE, SEGMENT>, fold_kernel);
}

bool segments_serve(const gpu &g, const problem &p) {
    return (p.q.width | p.out.width | p.keys.width | p.values.width) % 8 == 0 &&
           score_bytes(p) + 2 * sizeof(stretch) <= g.shared_limit;
}

void sum_segments(gpu &g, const problem &p, unsigned tiles) {
    kernel_pair kernels = kernels_for(pattern_of(p));
    unsigned heads = unsigned(p.keys.heads), spans = unsigned(p.step.count);
    // Where the segments alone fill the GPU, a block takes one whole, and so has more under way.
    bool whole = pattern_of(p) == DENSE && tiles * p.segments * heads >= g.multiprocessors &&
                 2 * score_bytes(p, SEGMENT) < g.shared_limit;
    unsigned keys = whole ? SEGMENT : PAGE;
    launch(g, whole ? score_kernel<DENSE, SEGMENT> : kernels.score,
           {{tiles * p.segments * (SEGMENT / keys), heads, spans},
            THREADS,
            unsigned(score_bytes(p, keys))},
           p);
    launch(g, kernels.sum, {{tiles * p.segments, heads * blocks_for(p.out.width, SLICE), spans}},
           p);
}

void fold_segments(gpu &g, const problem &p) {
    dim3 grid = {unsigned(p.q.rows), unsigned(p.q.heads), blocks_for(p.out.width, FOLD_THREADS)};
    launch(g, fold_kernel, {grid, FOLD_THREADS}, p);
}

} // namespace moe
