// Attention over half-float caches, on tensor cores.
//
// Keys fall into segments at absolute positions. Each segment has a softmax of its own, and a row
// folds its segments in ascending order. With many rows, a block walks all the segments and folds
// as it goes. With few, each segment gets a block and a second kernel folds. The bits are the same.
// Where rows pick their keys, positions count only those, and a block has the queries of one row.
#include "cuda/mma.cuh"
#include "cuda/ops.cuh"

namespace moe {
namespace {

constexpr unsigned SEGMENT = 256, STEP = 32; // keys
constexpr unsigned WARPS = 4, WARP_QUERIES = 16;
constexpr unsigned NARROW = 128, WIDE = 256; // columns of the values that one block sums
constexpr int TOGETHER = 16;                 // loads in flight
constexpr size_t MOST_SCRATCH = 32 * MOE_MIB, SPLIT_ROWS = 16;
static_assert(MOE_PAGE_POSITIONS % STEP == 0, "a step's keys lie in one page");

struct problem {
    span_table step;
    moe_view out, q;
    moe_cache keys, values;
    float scale;    // to base-2 logarithms
    unsigned group; // query heads to a cache head
    // A query is one head of one row. A block takes `queries` of one span and one cache head.
    unsigned queries;
    // When split: [rows, heads, 1 + segments] results, each the sums, the top score and the
    // total weight. The first is the fold of the segments before `first_segment`.
    float *partials;
    unsigned first_segment, segments;
    moe_picked picked;
};

__host__ __device__ constexpr unsigned row_bytes(unsigned width) {
    return ceil_div(width, 16) * 32 + 16;
}

__host__ __device__ size_t partial_floats(size_t width) {
    return width + 2;
}

__device__ float *partial_of(const problem &p, unsigned row, unsigned head, unsigned slot) {
    return p.partials +
           ((row * p.q.heads + head) * (1 + p.segments) + slot) * partial_floats(p.out.width);
}

struct softmax {
    float top = -INFINITY, total = 0;
};

// How the sums of the earlier segments and of the next one are weighed against each other.
struct blend {
    float earlier, next;

    __device__ float operator()(float earlier_sum, float next_sum) const {
        return fmaf(next_sum, next, earlier_sum * earlier);
    }
};

__device__ blend fold(softmax &whole, softmax segment) {
    float top = fmaxf(whole.top, segment.top);
    blend weights = {exp2f(whole.top - top), exp2f(segment.top - top)};
    whole = {top, weights(whole.total, segment.total)};
    return weights;
}

constexpr unsigned KEY_LANES = WARPS * WARP / STEP; // threads that fetch one key

// Columns [first, first + width) of `count` cached rows, padded with zeros to STEP rows that fill
// `stride`. Each thread brings its own row; those beyond `count` may hold NaN.
__device__ void fetch_rows(char *tile, unsigned stride, const half *row, unsigned row_width,
                           unsigned count, unsigned first, unsigned width) {
    unsigned key = threadIdx.x / KEY_LANES, lane = threadIdx.x % KEY_LANES,
             padded = (stride - 16) / 2;
    auto *to = reinterpret_cast<half *>(tile + key * stride);
    const half *from = row + first;
    unsigned valid = key < count ? width : 0;
    if (row_width % 8 == 0)
#pragma unroll 1
        for (unsigned i = lane * 8; i < padded; i += KEY_LANES * 8)
            copy_async(to + i, i < valid ? from + i : row, i < valid);
    else
#pragma unroll 1
        for (unsigned i = lane; i < padded; i += KEY_LANES)
            to[i] = i < valid ? from[i] : half(0.0F);
}

// The queries of a block, numbered row by row within their span.
struct query_tile {
    moe_span span;
    unsigned cache_head, group, first, count;
    unsigned dropped; // the keys that its one row does not see, where rows pick

    __device__ unsigned row(unsigned query) const {
        return unsigned(span.first_row) + (first + query) / group;
    }
    __device__ unsigned head(unsigned query) const {
        return cache_head * group + (first + query) % group;
    }
    __device__ unsigned position(unsigned query) const {
        return position_of(span, row(query)) - dropped;
    }
    // This thread's row of the step that begins at `key`.
    template <bool PICKED>
    __device__ const half *cached(const problem &p, const moe_cache &cache, unsigned key) const {
        key += threadIdx.x / KEY_LANES;
        if (PICKED)
            key =
                moe_picked_key(p.picked, row(0), position_of(span, row(0)), min(key, position(0)));
        return cached_row<half>(span, cache, cache_head, key);
    }
};

__device__ void fetch_queries(char *to, unsigned stride, const problem &p, const query_tile &tile) {
    constexpr unsigned LANES = WARPS * WARP / WARP_QUERIES;
    for (unsigned query = threadIdx.x / LANES; query < p.queries; query += WARP_QUERIES) {
        const float *from = at(p.q, tile.row(query), tile.head(query));
        unsigned valid = query < tile.count ? p.q.width : 0;
#pragma unroll 16
        for (unsigned i = threadIdx.x % LANES; i < (stride - 16) / 2; i += LANES)
            reinterpret_cast<half *>(to + query * stride)[i] =
                saturated_half(i < valid ? __ldg(from + i) : 0);
    }
}

// A warp's 16 queries within one segment. A lane has a share of two of them.
template <unsigned COLUMNS> struct warp_attention {
    float sums[COLUMNS / 8][4] = {};
    softmax segment[2];
    unsigned positions[2];
    // The current step: its keys' weights as half floats, and the factor for the sums before it.
    uint32_t weights[STEP / 16][4] = {};
    float shrink[2] = {};

    __device__ void weigh_keys(const char *queries, const char *keys, unsigned stride,
                               unsigned first_key, float scale) {
        float scores[STEP / 8][4] = {};
#pragma unroll 2
        for (unsigned byte = 0; byte < stride - 16; byte += 32) {
            uint32_t a[4], b[4];
            load_a(a, queries + byte, stride);
#pragma unroll
            for (unsigned n = 0; n < STEP / 8; n += 2) {
                load_b(b, keys + n * 8 * stride + byte, stride);
                mma_f16(scores[n], a, b[0], b[1]);
                mma_f16(scores[n + 1], a, b[2], b[3]);
            }
        }
#pragma unroll
        for (unsigned r = 0; r < 2; r++)
            update_softmax(r, scores, first_key + threadIdx.x % 4 * 2, scale);
    }

    // A step that lies wholly after a query's position leaves its bits as they are.
    __device__ void update_softmax(unsigned r, float (&scores)[STEP / 8][4], unsigned lane_key,
                                   float scale) {
        float top = segment[r].top;
#pragma unroll
        for (unsigned i = 0; i < STEP / 4; i++) {
            float &score = scores[i / 2][2 * r + i % 2];
            score = lane_key + i / 2 * 8 + i % 2 <= positions[r] ? score * scale : -INFINITY;
            top = fmaxf(top, score);
        }
        top = lane_max<4>(top);
        shrink[r] = exp2f(segment[r].top - top);
        float total = segment[r].total * shrink[r];
#pragma unroll
        for (unsigned n = 0; n < STEP / 8; n++) {
            half2 pair =
                __floats2half2_rn(exp2f(scores[n][2 * r] - top), exp2f(scores[n][2 * r + 1] - top));
            weights[n / 2][n % 2 * 2 + r] = bits_of(pair);
            total += __low2float(pair) + __high2float(pair);
        }
        segment[r] = {top, total};
    }

    __device__ void add_values(const char *values) {
#pragma unroll
        for (unsigned i = 0; i < COLUMNS / 2; i++)
            sums[i / 4][i % 4] *= shrink[i % 4 / 2];
#pragma unroll
        for (unsigned k = 0; k < STEP / 16; k++)
#pragma unroll
            for (unsigned n = 0; n < COLUMNS / 8; n += 2) {
                uint32_t b[4];
                load_b_transposed(b, values + k * 16 * row_bytes(COLUMNS) + n * 16,
                                  row_bytes(COLUMNS));
                mma_f16(sums[n], weights[k], b[0], b[1]);
                mma_f16(sums[n + 1], weights[k], b[2], b[3]);
            }
    }

    // to = (earlier, if there are any, blended with this segment's sums) * factor
    __device__ void store(unsigned r, float *to, int width, bool has_earlier, blend both,
                          float factor) {

        to += threadIdx.x % 4 * 2;
        width -= int(threadIdx.x % 4 * 2);
#pragma unroll
        for (int first = 0; first < int(COLUMNS / 4); first += TOGETHER) {
            float earlier[TOGETHER];
#pragma unroll
            for (int i = first; i < first + TOGETHER; i++) {
                int column = i / 2 * 8 + i % 2;
                earlier[i - first] = has_earlier && column < width ? to[column] : 0;
            }
#pragma unroll
            for (int i = first; i < first + TOGETHER; i++)
                if (int column = i / 2 * 8 + i % 2; column < width)
                    to[column] = both(earlier[i - first], sums[i / 2][2 * r + i % 2]) * factor;
        }
    }

    __device__ void end_segment(const problem &p, const query_tile &tile, unsigned lane_query,
                                unsigned index, unsigned first_column, softmax (&whole)[2]) {
#pragma unroll
        for (unsigned r = 0; r < 2; r++) {
            unsigned query = lane_query + 8 * r, last = positions[r] / SEGMENT;
            softmax own = {segment[r].top, lane_sum<4>(segment[r].total)};
            if (query >= tile.count || index > last)
                continue;
            blend both = fold(whole[r], own);
            float *to = at(p.out, tile.row(query), tile.head(query));
            if (p.partials) {
                to = partial_of(p, tile.row(query), tile.head(query), 1 + index - p.first_segment);
                if (!first_column && threadIdx.x % 4 == 0) {
                    to[p.out.width] = own.top;
                    to[p.out.width + 1] = own.total;
                }
            }
            store(r, to + first_column, int(p.out.width - first_column), !p.partials && index, both,
                  !p.partials && index == last ? 1 / whole[r].total : 1);
        }
    }
};

// blockIdx.x is a tile of queries (the longest first) and, when split, a segment; blockIdx.y a
// cache head and a stretch of the values' columns; blockIdx.z a span.
template <unsigned COLUMNS, bool PICKED>
__global__ void __launch_bounds__(WARPS *WARP) flash_kernel(const __grid_constant__ problem p) {
    extern __shared__ __align__(16) char shared[];
    unsigned stride = row_bytes(p.q.width), cache_heads = p.keys.heads;
    char *keys = shared + p.queries * stride, *values = keys + STEP * stride;

    __shared__ query_tile tile; // registers are scarce here
    if (threadIdx.x == 0) {
        const moe_span &span = p.step.spans[blockIdx.z];
        unsigned index = (gridDim.x - 1 - blockIdx.x) / p.segments, first = index * p.queries;
        unsigned rows = unsigned(span.rows), dropped = 0;
        if (PICKED) {
            unsigned row_tiles = ceil_div(p.group, p.queries), row = index / row_tiles;
            unsigned position = unsigned(span.position) + row;
            first = row * p.group + index % row_tiles * p.queries;
            rows = min(rows, row + 1);
            dropped = position - moe_picked_last(p.picked, position);
        }
        unsigned end = min(rows * p.group, first + p.queries);
        tile = {span, blockIdx.y % cache_heads, p.group, first, max(end, first) - first, dropped};
    }
    __syncthreads();
    if (!tile.count)
        return;
    unsigned first = (p.first_segment + blockIdx.x % p.segments) * SEGMENT;
    unsigned end = min(tile.position(tile.count - 1) + 1, p.partials ? first + SEGMENT : UINT_MAX);
    if (first >= end)
        return;

    unsigned first_column = blockIdx.y / cache_heads * COLUMNS;
    auto fetch_keys = [&](unsigned key) {
        fetch_rows(keys, stride, tile.cached<PICKED>(p, p.keys, key), p.keys.width, end - key, 0,
                   p.q.width);
    };
    fetch_keys(first);
    fetch_queries(shared, stride, p, tile);

    unsigned warp_query = threadIdx.x / WARP * WARP_QUERIES;
    unsigned lane_query = warp_query + threadIdx.x % WARP / 4;
    bool busy = warp_query < tile.count;
    softmax whole[2];
    for (; first < end; first += SEGMENT) {
        warp_attention<COLUMNS> warp;
        warp.positions[0] = tile.position(lane_query);
        warp.positions[1] = tile.position(lane_query + 8);
        for (unsigned key = first; key < min(first + SEGMENT, end); key += STEP) {
            await_copies();
            fetch_rows(values, row_bytes(COLUMNS), tile.cached<PICKED>(p, p.values, key),
                       p.values.width, end - key, first_column,
                       unsigned(p.out.width) - first_column);
            if (busy)
                warp.weigh_keys(shared + warp_query * stride, keys, stride, key, p.scale);
            await_copies();
            if (key + STEP < end)
                fetch_keys(key + STEP);
            if (busy)
                warp.add_values(values);
        }
        warp.end_segment(p, tile, lane_query, first / SEGMENT, first_column, whole);
    }
}

// A block folds the segments of one query.
__global__ void __launch_bounds__(THREADS, 1) fold_kernel(const __grid_constant__ problem p) {
    unsigned row = blockIdx.x, head = blockIdx.y, width = p.out.width;
    unsigned segments =
        moe_picked_last(p.picked, position_of(span_of(p.step, row), row)) / SEGMENT + 1;
    if (segments <= p.first_segment)
        return;
    unsigned count = min(segments - p.first_segment, p.segments);
    bool finished = p.first_segment + count == segments;
    float *carried = partial_of(p, row, head, 0);
    softmax before = p.first_segment ? softmax{carried[width], carried[width + 1]} : softmax{};
    softmax whole = before;
    __syncthreads();
    for (unsigned i = threadIdx.x; i < width; i += THREADS) {
        float sum = p.first_segment ? carried[i] : 0;
        whole = before;
        for (unsigned first = 1; first <= count; first += TOGETHER) {
            float3 next[TOGETHER];
#pragma unroll
            for (unsigned n = 0; n < TOGETHER; n++) {
                const float *partial = carried + min(first + n, count) * partial_floats(width);
                next[n] = {partial[width], partial[width + 1], partial[i]};
            }
#pragma unroll
            for (unsigned n = 0; n < TOGETHER; n++)
                if (first + n <= count)
                    sum = fold(whole, {next[n].x, next[n].y})(sum, next[n].z);
        }
        if (finished)
            at(p.out, row, head)[i] = sum * (1 / whole.total);
        else
            carried[i] = sum;
    }
    if (threadIdx.x == 0) {
        carried[width] = whole.top;
        carried[width + 1] = whole.total;
    }
}

size_t slot_bytes(size_t rows, size_t heads, size_t width) {
    return rows * heads * partial_floats(width) * sizeof(float);
}

} // namespace

void load_flash_attention(gpu &g) {
    load_kernels(g, flash_kernel<NARROW, false>, flash_kernel<WIDE, false>,
                 flash_kernel<NARROW, true>, flash_kernel<WIDE, true>, fold_kernel);
}

size_t flash_attention_scratch(const moe_limits &limits) {
    size_t slots = 1 + moe_ceil_div(limits.positions, SEGMENT),
           rows = moe_min(limits.rows, SPLIT_ROWS);
    return moe_min(slots * slot_bytes(rows, limits.heads, limits.value_width), MOST_SCRATCH);
}

void flash_attention(gpu &g, moe_view out, moe_view q, moe_cache keys, moe_cache values,
                     float scale, moe_picked picked) {
    if (!q.rows)
        return;
    problem p = {
        g.step, out,     q, keys, values, scale * float(M_LOG2E), unsigned(q.heads / keys.heads),
        0,      nullptr, 0, 1,    picked};
    unsigned columns = out.width <= NARROW ? NARROW : WIDE;
    auto kernel = columns == NARROW ? flash_kernel<NARROW, false> : flash_kernel<WIDE, false>;
    size_t tiled_rows = g.longest_span, positions = g.positions; // the rows that tiles run across
    if (picked.groups) {
        kernel = columns == NARROW ? flash_kernel<NARROW, true> : flash_kernel<WIDE, true>;
        tiled_rows = 1;
        positions = (size_t(picked.most) + 1) * picked.ratio - 1;
    }
    auto shared_bytes = [&] {
        return (p.queries + STEP) * row_bytes(q.width) + STEP * row_bytes(columns);
    };
    size_t span_queries = tiled_rows * p.group, limit = g.shared_limit - sizeof(query_tile);
    p.queries = moe_min(moe_ceil_div(span_queries, WARP_QUERIES), WARPS) * WARP_QUERIES;
    while (p.queries > WARP_QUERIES && shared_bytes() > limit)
        p.queries -= WARP_QUERIES;
    if (!fits(g, shared_bytes(), limit, "bytes of shared memory for an attention head"))
        return;

    unsigned tiles = blocks_for(span_queries, p.queries) * blocks_for(g.longest_span, tiled_rows),
             segments = blocks_for(positions, SEGMENT);
    launch_shape shape = {
        {tiles, unsigned(keys.heads) * blocks_for(out.width, columns), g.step.count},
        WARPS * WARP,
        shared_bytes()};
    size_t slots = g.scratch_bytes / slot_bytes(q.rows, q.heads, out.width);
    bool fills_gpu = size_t(tiles) * shape.grid.y * shape.grid.z >= 2 * g.multiprocessors;
    if (fills_gpu || segments == 1 || slots < 3) {
        launch(g, kernel, shape, p);
        return;
    }
    p.partials = reinterpret_cast<float *>(g.scratch);
    p.segments = moe_min(segments, slots - 1);
    shape.grid.x *= p.segments;
    for (; p.first_segment < segments; p.first_segment += p.segments) {
        launch(g, kernel, shape, p);
        launch(g, fold_kernel, {{unsigned(q.rows), unsigned(q.heads)}}, p);
    }
}

} // namespace moe
