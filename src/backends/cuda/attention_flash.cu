// The kernel in which a block walks through its keys a step at a time, and the choice of kernels.
#include "backends/cuda/attention_warp.cuh"
#include "backends/cuda/ops.cuh"

namespace moe {
namespace {

// Where heads are so wide that a block has its multiprocessor to itself, it has more warps. Where
// it has only a few queries of one row, it has fewer, and more blocks fit.
constexpr unsigned USUAL_WARPS = 4, MORE_WARPS = 8, FEWER_WARPS = 2;
constexpr unsigned NARROW = 128, WIDE = 256; // columns of the values that one block sums
constexpr size_t MOST_SCRATCH = 32 * MOE_MIB, SPLIT_ROWS = 16, FEW_QUERIES = 128;

// Columns [first, first + width) of `count` cached rows, padded with zeros to STEP rows that fill
// `stride`. Each thread brings its own row; those beyond `count` may hold NaN.
template <unsigned KEY_LANES>
__device__ void fetch_rows(char *tile, unsigned stride, moe_kv_row row, unsigned row_width,
                           unsigned count, unsigned first, unsigned width) {
    unsigned key = threadIdx.x / KEY_LANES, lane = threadIdx.x % KEY_LANES,
             padded = (stride - 16) / 2;
    auto *to = reinterpret_cast<half *>(tile + key * stride);
    unsigned valid = key < count ? width : 0;
    if (row_width % 8 == 0)
#pragma unroll 1
        for (unsigned i = lane * 8; i < padded; i += KEY_LANES * 8)
            fetch_piece(to + i, row, i < valid ? first + i : 0, i < valid);
    else
#pragma unroll 1
        for (unsigned i = lane; i < padded; i += KEY_LANES)
            to[i] = i < valid ? cached_half(row, first + i) : half(0.0F);
}

// Also a barrier for the block.
template <unsigned KEY_LANES>
__device__ void await_rows(char *tile, unsigned stride, const problem &p, unsigned row_width) {
    await_own_copies();
    if (p.int8_kv && row_width % 8 == 0)
#pragma unroll 1
        for (unsigned at = threadIdx.x % KEY_LANES * 16; at < stride - 16; at += KEY_LANES * 16)
            expand_piece(tile + threadIdx.x / KEY_LANES * stride + at);
    __syncthreads();
}

// A warp's walk through one segment, for keys of any width.
template <unsigned COLUMNS, pattern PATTERN> struct segment_walk : warp_attention<COLUMNS> {
    using warp_attention<COLUMNS>::sums;
    unsigned positions[2];
    step_weights weights = {}; // of the current step

    __device__ void score_keys(const char *queries, const char *keys, unsigned stride,
                               unsigned first_key, const problem &p, const query_tile &tile,
                               unsigned lane_query) {
        step_scores scores = {};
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
            mask_scores<PATTERN>(scores, r, first_key, positions[r], p, tile, lane_query + 8 * r);
        this->weigh_keys(weights, scores);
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
                                unsigned index, bool has_earlier, unsigned first_column,
                                softmax (&whole)[2]) {
#pragma unroll
        for (unsigned r = 0; r < 2; r++) {
            unsigned query = lane_query + 8 * r, last = positions[r] / SEGMENT;
            softmax own = this->segment(r);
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
            bool ends = !p.partials && index == last;
            store(r, to + first_column, int(p.out.width - first_column), !p.partials && has_earlier,
                  both, ends ? final_factor(p, whole[r], tile.row(query), tile.head(query)) : 1);
        }
    }
};

// blockIdx.x is a tile of queries (the longest first) and, when split, a segment; blockIdx.y a
// cache head and a stretch of the values' columns; blockIdx.z a span.
template <unsigned COLUMNS, pattern PATTERN, unsigned WARPS = USUAL_WARPS>
__global__ void __launch_bounds__(WARPS *WARP) flash_kernel(const __grid_constant__ problem p) {
    constexpr unsigned KEY_LANES = WARPS * WARP / STEP; // threads that fetch one key
    extern __shared__ __align__(16) char shared[];
    unsigned stride = row_bytes(p.q.width), cache_heads = p.keys.heads;
    char *keys = shared + p.queries * stride, *values = keys + STEP * stride;

    __shared__ query_tile tile; // registers are scarce here
    await_earlier();
    if (threadIdx.x == 0)
        tile = tile_of<PATTERN>(p, (gridDim.x - 1 - blockIdx.x) / p.segments,
                                blockIdx.y % cache_heads);
    __syncthreads();
    if (!tile.count)
        return;
    unsigned first = (p.first_segment + blockIdx.x % p.segments) * SEGMENT;
    unsigned end = min(tile.position(tile.count - 1) + 1, p.partials ? first + SEGMENT : UINT_MAX);
    if (first >= end)
        return;
    // A walk through all segments starts with the tile's window.
    unsigned start = 0;
    if (PATTERN == LOCAL && !p.partials) {
        start = moe_window_start(p.keys.window, tile.position(0)) / STEP * STEP;
        first = start / SEGMENT * SEGMENT;
    }

    unsigned first_column = blockIdx.y / cache_heads * COLUMNS;
    auto fetch_keys = [&](unsigned key) {
        fetch_rows<KEY_LANES>(keys, stride,
                              tile.cached<PATTERN>(p, p.keys, key + threadIdx.x / KEY_LANES),
                              p.keys.width, end - key, 0, p.q.width);
    };
    fetch_keys(max(first, start));
    constexpr unsigned QUERY_LANES = WARPS * WARP / WARP_QUERIES;
    for (unsigned query = threadIdx.x / QUERY_LANES; query < p.queries; query += WARP_QUERIES)
        fetch_query<QUERY_LANES>(shared + query * stride, stride, p, source_of(p, tile, query));

    unsigned warp_query = threadIdx.x / WARP * WARP_QUERIES;
    unsigned lane_query = warp_query + threadIdx.x % WARP / 4;
    bool busy = warp_query < tile.count;
    softmax whole[2];
    for (; first < end; first += SEGMENT) {
        segment_walk<COLUMNS, PATTERN> warp;
        warp.positions[0] = tile.position(lane_query);
        warp.positions[1] = tile.position(lane_query + 8);
        for (unsigned key = max(first, start); key < min(first + SEGMENT, end); key += STEP) {
            await_rows<KEY_LANES>(keys, stride, p, p.keys.width);
            fetch_rows<KEY_LANES>(values, row_bytes(COLUMNS),
                                  tile.cached<PATTERN>(p, p.values, key + threadIdx.x / KEY_LANES),
                                  p.values.width, end - key, first_column,
                                  unsigned(p.out.width) - first_column);
            if (busy)
                warp.score_keys(shared + warp_query * stride, keys, stride, key, p, tile,
                                lane_query);
            await_rows<KEY_LANES>(values, row_bytes(COLUMNS), p, p.values.width);
            if (key + STEP < end)
                fetch_keys(key + STEP);
            if (busy)
                warp.add_values(warp.weights, values);
        }
        warp.end_segment(p, tile, lane_query, first / SEGMENT, first > start, first_column, whole);
    }
}

size_t slot_bytes(size_t rows, size_t heads, size_t width) {
    return rows * heads * partial_floats(width) * sizeof(float);
}

using flash_function = void (*)(problem);

template <unsigned COLUMNS> flash_function kernel_for(pattern kind) {
    return kind == DENSE      ? flash_kernel<COLUMNS, DENSE>
           : kind == SELECTED ? flash_kernel<COLUMNS, SELECTED>
                              : flash_kernel<COLUMNS, LOCAL>;
}

unsigned columns_for(size_t value_width) {
    return value_width <= NARROW ? NARROW : WIDE;
}

size_t block_bytes(unsigned queries, size_t key_width, size_t value_width) {
    return (queries + STEP) * row_bytes(key_width) + STEP * row_bytes(columns_for(value_width));
}

// Rows that select every key can share them, as dense attention does. Returns the position up to
// which they are done.
unsigned attend_to_early_rows(gpu &g, problem p, unsigned end) {
    size_t start = g.step.count == 1 ? g.positions - g.longest_span : 0;
    p.selected = {};
    p.end_position = end;
    return start < end && attend_to_prompt(g, p, moe_min(end - start, g.longest_span)) ? end : 0;
}

} // namespace

void load_flash_attention(gpu &g) {
    for (pattern kind : {DENSE, SELECTED, LOCAL})
        load_kernels(g, kernel_for<NARROW>(kind), kernel_for<WIDE>(kind));
    load_kernels(g, flash_kernel<WIDE, DENSE, MORE_WARPS>,
                 flash_kernel<WIDE, SELECTED, FEWER_WARPS>);
}

bool supports_flash_attention(gpu &g, size_t key_width, size_t value_width) {
    return supports(g, block_bytes(WARP_QUERIES, key_width, value_width),
                    g.shared_limit - sizeof(query_tile),
                    "bytes of shared memory for an attention head");
}

size_t flash_attention_scratch(const moe_limits &limits) {
    size_t slots = 1 + moe_ceil_div(limits.positions, SEGMENT),
           rows = moe_min(limits.rows, SPLIT_ROWS);
    return moe_min(slots * slot_bytes(rows, limits.heads, limits.value_width), MOST_SCRATCH);
}

void flash_attention(gpu &g, moe_view out, moe_view q, const moe_attention &attention) {
    if (!q.rows || !supports_flash_attention(g, q.width, out.width))
        return;
    const moe_kv &keys = attention.keys;
    problem p = {};
    p.step = g.step;
    p.out = out;
    p.q = q;
    p.keys = keys;
    p.values = attention.values;
    p.int8_kv = g.base.int8_kv;
    p.scale = attention.scale * float(M_LOG2E);
    p.group = unsigned(q.heads / keys.heads);
    p.segments = 1;
    p.selected = attention.selected;
    p.sinks = attention.sinks;
    p.distance_bias = attention.distance_bias;
    p.whole_span = attention.whole_span;
    p.end_position = UINT_MAX;
    if (attend_to_prompt(g, p, g.longest_span))
        return;
    pattern kind = pattern_of(p);
    unsigned columns = columns_for(out.width);
    auto kernel = columns == NARROW ? kernel_for<NARROW>(kind) : kernel_for<WIDE>(kind);
    size_t tiled_rows = g.longest_span, positions = g.positions; // the rows that tiles run across
    if (kind == SELECTED) {
        tiled_rows = 1;
        positions = (size_t(p.selected.most) + 1) * p.selected.ratio - 1;
    } else if (keys.window) {
        positions = moe_min(positions, SEGMENT - 1 + keys.window - 1 + g.longest_span);
    }
    auto shared_bytes = [&] { return block_bytes(p.queries, q.width, out.width); };
    size_t span_queries = tiled_rows * p.group, limit = g.shared_limit - sizeof(query_tile);
    unsigned warps = USUAL_WARPS;
    if (columns == WIDE && kind == SELECTED && span_queries <= FEWER_WARPS * WARP_QUERIES) {
        kernel = flash_kernel<WIDE, SELECTED, FEWER_WARPS>;
        warps = FEWER_WARPS;
    }
    p.queries = moe_min(moe_ceil_div(span_queries, WARP_QUERIES), warps) * WARP_QUERIES;
    if (columns == WIDE && kind == DENSE && span_queries > FEW_QUERIES &&
        2 * shared_bytes() > limit && shared_bytes() + p.queries * row_bytes(q.width) <= limit) {
        kernel = flash_kernel<WIDE, DENSE, MORE_WARPS>;
        warps = MORE_WARPS;
        p.queries = warps * WARP_QUERIES;
    }
    while (p.queries > WARP_QUERIES && shared_bytes() > limit)
        p.queries -= WARP_QUERIES;

    unsigned tiles = blocks_for(span_queries, p.queries) * blocks_for(g.longest_span, tiled_rows),
             segments = blocks_for(positions, SEGMENT);
    launch_shape shape = {
        {tiles, unsigned(keys.heads) * blocks_for(out.width, columns), unsigned(g.step.count)},
        warps * WARP,
        unsigned(shared_bytes())};
    bool fills_gpu = size_t(tiles) * shape.grid.y * shape.grid.z >= 2 * g.multiprocessors;
    auto slots = [&](size_t score_floats) {
        return g.scratch_bytes / slot_bytes(q.rows, q.heads, out.width + score_floats);
    };
    if (!fills_gpu && span_queries <= FEW_QUERIES && segments_serve(g, p) &&
        slots(SEGMENT) > moe_min(segments, 2)) {
        p.score_floats = SEGMENT;
        p.queries = WARP_QUERIES;
        tiles = blocks_for(span_queries, p.queries) * blocks_for(g.longest_span, tiled_rows);
    } else if (fills_gpu || segments == 1 || slots(0) < 3) {
        if (kind == SELECTED)
            p.first_position = attend_to_early_rows(g, p, unsigned(positions));
        launch(g, kernel, shape, p);
        return;
    }
    p.partials = reinterpret_cast<float *>(g.scratch);
    p.segments = moe_min(segments, slots(p.score_floats) - 1);
    shape.grid.x *= p.segments;
    for (; p.first_segment < segments; p.first_segment += p.segments) {
        if (p.score_floats)
            sum_segments(g, p, tiles);
        else
            launch(g, kernel, shape, p);
        fold_segments(g, p);
    }
}

} // namespace moe
