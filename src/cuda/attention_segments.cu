// Attention for few rows: a block for each segment, and then the fold.
//
// The eight warps score a step each, side by side. The running maximum of a walk through the steps
// is then a prefix of theirs, so every number is formed just as the walk would form it.
#include "cuda/attention.cuh"
#include "cuda/ops.cuh"

namespace moe {
namespace {

constexpr unsigned STEPS = SEGMENT / STEP;
constexpr unsigned SLICE = STEPS * 16, STRIDE = row_bytes(SLICE); // columns in shared memory
static_assert(SEGMENT == THREADS, "a thread finds one key, and a warp takes one step");

struct segment_memory {
    alignas(16) char slice[SEGMENT][STRIDE];
    const half *keys[SEGMENT], *values[SEGMENT]; // past the end, NULL
    uint4 weights[STEPS][STEP / 16][WARP];
    float tops[STEPS][WARP_QUERIES], shrinks[STEPS][WARP_QUERIES];
};

// A warp fetches SLICE columns of its step's rows, with zeros past their ends.
__device__ void fetch_slice(segment_memory &s, const half *const *rows, unsigned first_column,
                            unsigned width) {
    constexpr unsigned LANES = SLICE / 8;
    unsigned column = threadIdx.x % LANES * 8, first = threadIdx.x / WARP * STEP;
#pragma unroll 8
    for (unsigned i = threadIdx.x % WARP / LANES; i < STEP; i += WARP / LANES) {
        const half *row = rows[first + i];
        bool valid = row && first_column + column < width;
        copy_async(s.slice[first + i] + 2 * column, valid ? row + first_column + column : rows[0],
                   valid);
    }
}

struct segment_runner {
    const problem &p;
    const query_tile &tile;
    segment_memory &s;
    unsigned first, steps;
    unsigned warp = threadIdx.x / WARP, lane = threadIdx.x % WARP;

    // The first slice of keys is on its way, and that of values is when this returns.
    __device__ void weigh_keys(const char *queries) const {
        unsigned width = p.q.width, stride = row_bytes(width);
        step_scores scores = {};
        for (unsigned column = 0; column < width && warp < steps; column += SLICE) {
            asm volatile("cp.async.wait_all;" ::: "memory");
            __syncwarp();
            add_scores(scores, queries + 2 * column, stride, s.slice[warp * STEP], STRIDE,
                       min(stride - 16 - 2 * column, 2 * SLICE));
            __syncwarp();
            if (column + SLICE < width)
                fetch_slice(s, s.keys, column + SLICE, width);
            else
                fetch_slice(s, s.values, 0, p.out.width);
        }
#pragma unroll
        for (unsigned r = 0, query = lane / 4; r < 2; r++, query += 8) {
            float top = mask_scores(scores, r, first + warp * STEP, tile.position(query), p.scale);
            if (lane % 4 == 0)
                s.tops[warp][query] = top;
        }
        __syncthreads();
        step_weights weights;
#pragma unroll
        for (unsigned r = 0, query = lane / 4; r < 2; r++, query += 8) {
            float before = top_before(warp, query), top = fmaxf(before, s.tops[warp][query]);
            weigh(weights, scores, r, top);
            if (lane % 4 == 0)
                s.shrinks[warp][query] = exp2f(before - top);
        }
#pragma unroll
        for (unsigned k = 0; k < STEP / 16; k++)
            s.weights[warp][k][lane] = {weights[k][0], weights[k][1], weights[k][2], weights[k][3]};
    }

    __device__ float top_before(unsigned end, unsigned query) const {
        float top = -INFINITY;
#pragma unroll
        for (unsigned step = 0; step < STEPS; step++)
            top = step < end ? fmaxf(top, s.tops[step][query]) : top;
        return top;
    }

    // Each warp sums 16 columns of the slice, and the weights too.
    __device__ void add_values(float (&sums)[2][4], float (&totals)[2]) const {
#pragma unroll 2
        for (unsigned step = 0; step < steps; step++) {
            uint4 halves[] = {s.weights[step][0][lane], s.weights[step][1][lane]};
            step_weights weights;
            memcpy(weights, halves, sizeof weights);
            float shrink[] = {s.shrinks[step][lane / 4], s.shrinks[step][lane / 4 + 8]};
#pragma unroll
            for (unsigned i = 0; i < 8; i++)
                sums[i / 4][i % 4] *= shrink[i % 4 / 2];
#pragma unroll
            for (unsigned k = 0; k < 2; k++) {
                uint32_t b[4];
                load_b_transposed(b, s.slice[step * STEP + k * 16] + warp * 32, STRIDE);
                mma_f16(sums[0], weights[k], b[0], b[1]);
                mma_f16(sums[1], weights[k], b[2], b[3]);
                totals[k] = add_weights(totals[k] * shrink[k], weights, k);
            }
        }
    }

    __device__ void store(const float (&sums)[2][4], const float (&totals)[2],
                          unsigned first_column) const {
        unsigned width = p.out.width, slot = 1 + first / SEGMENT - p.first_segment;
#pragma unroll
        for (unsigned r = 0, query = lane / 4; r < 2; r++, query += 8) {
            float total = lane_sum<4>(totals[r]);
            if (query >= tile.count || tile.position(query) < first)
                continue;
            float *to = partial_of(p, tile.row(query), tile.head(query), slot);
            unsigned lane_column = first_column + warp * 16 + lane % 4 * 2;
#pragma unroll
            for (unsigned i = 0; i < 4; i++)
                if (unsigned column = lane_column + i / 2 * 8 + i % 2; column < width)
                    to[column] = sums[i / 2][2 * r + i % 2];
            if (!lane_column) {
                to[width] = top_before(steps, query);
                to[width + 1] = total;
            }
        }
    }
};

// blockIdx.x is a tile of queries and a segment, blockIdx.y a cache head, blockIdx.z a span.
template <bool PICKED>
__global__ void __launch_bounds__(THREADS, 2) segment_kernel(const __grid_constant__ problem p) {
    extern __shared__ __align__(16) char shared[];
    auto &s = *reinterpret_cast<segment_memory *>(shared);
    __shared__ query_tile tile;
    unsigned tiles = gridDim.x / p.segments;
    if (threadIdx.x == 0)
        tile = tile_of<PICKED>(p, blockIdx.x % tiles, blockIdx.y);
    __syncthreads();
    unsigned first = (p.first_segment + blockIdx.x / tiles) * SEGMENT;
    unsigned end = tile.count ? min(tile.position(tile.count - 1) + 1, first + SEGMENT) : 0;
    if (PICKED || first >= end)
        await_earlier();
    if (first >= end)
        return;
    unsigned key = first + threadIdx.x;
    const half *key_row = key < end ? tile.cached<PICKED>(p, p.keys, key) : nullptr;
    const half *value_row = key < end ? tile.cached<PICKED>(p, p.values, key) : nullptr;
    s.keys[threadIdx.x] = key_row;
    s.values[threadIdx.x] = value_row;
    if (!PICKED) {
        // A step's rows lie side by side.
        unsigned rows = min(end - min(key, end), STEP);
        prefetch<WARP>(key_row, rows * p.keys.width * sizeof(half));
        if (value_row != key_row)
            prefetch<WARP>(value_row, rows * p.values.width * sizeof(half));
        await_earlier();
    }
    __syncthreads();

    segment_runner run = {p, tile, s, first, ceil_div(end - first, STEP)};
    bool fetches = run.warp < run.steps;
    if (fetches)
        fetch_slice(s, s.keys, 0, p.q.width);
    fetch_queries<THREADS>(shared + sizeof s, row_bytes(p.q.width), p, tile);
    __syncthreads();
    run.weigh_keys(shared + sizeof s);
    for (unsigned column = 0; column < p.out.width; column += SLICE) {
        float sums[2][4] = {}, totals[2] = {};
        await_copies();
        run.add_values(sums, totals);
        __syncthreads();
        if (fetches && column + SLICE < p.out.width)
            fetch_slice(s, s.values, column + SLICE, p.out.width);
        run.store(sums, totals, column);
    }
}

constexpr unsigned FOLD_THREADS = 64, FOLDED = 32; // segments at a time

// A block folds the segments of some columns of one query. Each warp first finds how FOLDED
// segments blend, a lane for each.
__global__ void __launch_bounds__(FOLD_THREADS) fold_kernel(const __grid_constant__ problem p) {
    unsigned row = blockIdx.x, head = blockIdx.y, width = p.out.width, lane = threadIdx.x % WARP;
    unsigned column = blockIdx.z * FOLD_THREADS + threadIdx.x, safe = min(column, width - 1);
    unsigned segments =
        moe_picked_last(p.picked, position_of(span_of(p.step, row), row)) / SEGMENT + 1;
    await_earlier();
    if (segments <= p.first_segment)
        return;
    unsigned count = min(segments - p.first_segment, p.segments), stride = partial_floats(width);
    // Between rounds the sums wait in `out`, and their softmax in two places used in turn.
    float *carried = partial_of(p, row, head, 0), *out = at(p.out, row, head);
    unsigned turn = p.first_segment / p.segments % 2 * 2;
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
        out[column] = p.first_segment + count == segments ? sum * (1 / whole.total) : sum;
    if (column == 0) {
        carried[2 - turn] = whole.top;
        carried[3 - turn] = whole.total;
    }
}

} // namespace

void load_segment_attention(gpu &g) {
    load_kernels(g, segment_kernel<false>, segment_kernel<true>, fold_kernel);
}

attention_kernel segment_kernel_for(const gpu &g, const problem &p, launch_shape *shape) {
    size_t bytes = sizeof(segment_memory) + WARP_QUERIES * row_bytes(unsigned(p.q.width));
    if ((p.q.width | p.out.width | p.keys.width | p.values.width) % 8 ||
        bytes + 2 * sizeof(query_tile) > g.shared_limit)
        return nullptr;
    *shape = {{1, unsigned(p.keys.heads), unsigned(p.step.count)}, THREADS, unsigned(bytes)};
    return p.picked.groups ? segment_kernel<true> : segment_kernel<false>;
}

void fold_segments(gpu &g, const problem &p) {
    dim3 grid = {unsigned(p.q.rows), unsigned(p.q.heads), blocks_for(p.out.width, FOLD_THREADS)};
    launch(g, fold_kernel, {grid, FOLD_THREADS}, p);
}

} // namespace moe
