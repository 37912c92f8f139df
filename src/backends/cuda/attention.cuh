// Attention in half floats, on tensor cores.
//
// Keys fall into segments at absolute positions. Each segment has a softmax of its own, and a row
// folds its segments in ascending order. With many rows, a block walks all the segments and folds
// as it goes. With few, each segment gets a block and a second kernel folds. The bits are the same.
// Where rows select their keys, positions count only those, and a block has the queries of one row.
// Under a sliding window, they count from the segment of the first key that the span sees.
#pragma once

#include <float.h>

#include "backends/cuda/kv_int8.cuh"

namespace moe {

constexpr unsigned SEGMENT = 256, STEP = 32; // keys
constexpr unsigned WARP_QUERIES = 16;
constexpr int TOGETHER = 16; // loads in flight
static_assert(MOE_PAGE_POSITIONS % STEP == 0, "a step's keys lie in one page");

// Each has kernels of its own. LOCAL is for a sliding window, a distance bias, or both.
enum pattern { DENSE, SELECTED, LOCAL };

struct problem {
    span_table step;
    moe_view out, q;
    moe_kv keys, values;
    bool int8_kv;
    float scale;    // to base-2 logarithms
    unsigned group; // query heads to a cache head
    // A query is one head of one row. A block takes `queries` of one span and one cache head.
    unsigned queries;
    unsigned score_floats; // that lie before each result: a segment's scores, or none
    // When split: [rows, heads, 1 + segments] results, each the sums, the top score and the
    // total weight. The first has the softmax of the segments before `first_segment`.
    float *partials;
    unsigned first_segment, segments;
    moe_selected_groups selected;
    moe_view sinks, distance_bias;
    bool whole_span;
    unsigned first_position, end_position; // of the rows that a launch takes
};

inline pattern pattern_of(const problem &p) {
    return p.selected.groups ? SELECTED : p.keys.window || p.distance_bias.data ? LOCAL : DENSE;
}

// The keys in the whole segments before a span's window.
__device__ inline unsigned keys_before_window(const problem &p, const moe_span &span) {
    return moe_window_start(p.keys.window, unsigned(span.position)) / SEGMENT * SEGMENT;
}

__host__ __device__ constexpr unsigned row_bytes(unsigned width) {
    return ceil_div(width, 16) * 32 + 16;
}

__host__ __device__ inline size_t partial_floats(size_t width) {
    return width < 2 ? 4 : width + 2;
}

__device__ inline float *partial_of(const problem &p, unsigned row, unsigned head, unsigned slot) {
    size_t index = (row * p.q.heads + head) * (1 + p.segments) + slot;
    return p.partials + index * (p.score_floats + partial_floats(p.out.width)) + p.score_floats;
}

// Weights count from a `top` that is raised only when a score passes it by HEADROOM, which half
// floats allow. So the sums are seldom rescaled. It starts out finite, so that a step whose keys
// are all masked weighs nothing.
constexpr float HEADROOM = 8, NO_TOP = -FLT_MAX;

__device__ inline bool outgrows(float score, float top) {
    return score > top + HEADROOM;
}

__device__ inline float next_top(float top, float highest) {
    return outgrows(highest, top) ? highest : top;
}

__device__ inline float power_of_two(float x) {
    float power;
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(x));
    return power;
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

__device__ inline blend fold(softmax &whole, softmax segment) {
    float top = fmaxf(whole.top, segment.top);
    blend weights = {power_of_two(whole.top - top), power_of_two(segment.top - top)};
    whole = {top, weights(whole.total, segment.total)};
    return weights;
}

// What a query's sums are multiplied by at the end.
__device__ inline float final_factor(const problem &p, softmax whole, unsigned row, unsigned head) {
    if (p.sinks.data)
        whole.total += exp2f(fmaf(at(p.sinks, row)[head], float(M_LOG2E), -whole.top));
    return 1 / whole.total;
}

// The queries of a block, numbered row by row within their span.
struct query_tile {
    moe_span span;
    unsigned kv_head, group, first, count;
    unsigned dropped; // the keys that positions do not count
    bool whole_span;

    __device__ unsigned row(unsigned query) const {
        return unsigned(span.first_row) + (first + query) / group;
    }
    __device__ unsigned head(unsigned query) const {
        return kv_head * group + (first + query) % group;
    }
    __device__ unsigned position(unsigned query) const {
        return whole_span ? unsigned(span.position + span.rows - 1)
                          : position_of(span, row(query)) - dropped;
    }
    template <pattern PATTERN>
    __device__ moe_kv_row cached(const problem &p, const moe_kv &cache, unsigned key) const {
        moe_kv_type type = p.int8_kv ? MOE_KV_TYPE_INT8 : MOE_KV_TYPE_F16;
        if (PATTERN == SELECTED)
            key = moe_selected_key(p.selected, row(0), position_of(span, row(0)),
                                   min(key, position(0)));
        if (PATTERN != LOCAL || !cache.window)
            return moe_kv_page_row(&span, &cache, type, kv_head, key);
        // Keys that no row sees all stand for one that is at hand.
        unsigned start = unsigned(span.position), last = start + unsigned(span.rows) - 1;
        key = min(max(key + dropped, moe_window_start(cache.window, start)), last);
        return moe_window_row(&span, &cache, type, kv_head, key);
    }
};

// Tile `index` of span blockIdx.z.
template <pattern PATTERN>
__device__ query_tile tile_of(const problem &p, unsigned index, unsigned kv_head) {
    const moe_span &span = p.step.spans[blockIdx.z];
    unsigned first = index * p.queries, dropped = 0, start = unsigned(span.position);
    unsigned rows = min(unsigned(span.rows), max(p.end_position, start) - start);
    if (PATTERN == LOCAL)
        dropped = keys_before_window(p, span);
    if (PATTERN == SELECTED) {
        unsigned row_tiles = ceil_div(p.group, p.queries), row = index / row_tiles;
        unsigned position = start + row;
        first = row * p.group + index % row_tiles * p.queries;
        rows = position < p.first_position ? 0 : min(rows, row + 1);
        dropped = position - moe_selected_last(p.selected, position);
    }
    unsigned end = min(rows * p.group, first + p.queries);
    return {span, kv_head, p.group, first, max(end, first) - first, dropped, p.whole_span};
}

__device__ inline half scaled_query(const problem &p, float number) {
    return saturated_half(number * p.scale);
}

struct query_source {
    const float *numbers;
    unsigned count; // zeros follow
};

__device__ inline query_source source_of(const problem &p, const query_tile &tile, unsigned query) {
    return {made_now(at(p.q, tile.row(query), tile.head(query))),
            query < tile.count ? unsigned(p.q.width) : 0};
}

// By an aligned group of LANES threads.
template <unsigned LANES>
__device__ void fetch_query(char *to, unsigned stride, const problem &p, query_source from) {
    for (unsigned first = threadIdx.x % LANES; first < (stride - 16) / 2;
         first += TOGETHER * LANES) {
        float numbers[TOGETHER];
#pragma unroll
        for (unsigned n = 0, i = first; n < TOGETHER; n++, i += LANES)
            numbers[n] = i < from.count ? from.numbers[i] : 0;
#pragma unroll
        for (unsigned n = 0, i = first; n < TOGETHER; n++, i += LANES)
            if (i < (stride - 16) / 2)
                reinterpret_cast<half *>(to)[i] = scaled_query(p, numbers[n]);
    }
}

// One step's keys against a warp's 16 queries. A lane has a share of two of those, r = 0 and 1.
using step_scores = float[STEP / 8][4];
using step_weights = uint32_t[STEP / 16][4]; // half floats

template <pattern PATTERN>
__device__ void mask_scores(step_scores &scores, unsigned r, unsigned first_key, unsigned position,
                            const problem &p, const query_tile &tile, unsigned query) {
    unsigned lane_key = first_key + threadIdx.x % 4 * 2;
    unsigned window = p.keys.window ? unsigned(p.keys.window) : INT32_MAX;
    unsigned extent = PATTERN == LOCAL && query < tile.count ? unsigned(p.distance_bias.width) : 0;
    const float *bias = extent ? at(p.distance_bias, tile.row(query), tile.head(query)) : nullptr;
#pragma unroll
    for (unsigned i = 0; i < STEP / 4; i++) {
        float &score = scores[i / 2][2 * r + i % 2];
        unsigned key = lane_key + i / 2 * 8 + i % 2, distance = position - key;
        score = (PATTERN == LOCAL ? distance < window : key <= position) ? score : -INFINITY;
        if (PATTERN == LOCAL && distance < extent)
            score = fmaf(bias[distance], float(M_LOG2E), score);
    }
}

// Of the lane's own.
__device__ inline float highest_score(const step_scores &scores, unsigned r) {
    float highest = scores[0][2 * r];
#pragma unroll
    for (unsigned i = 1; i < STEP / 4; i++)
        highest = fmaxf(highest, scores[i / 2][2 * r + i % 2]);
    return highest;
}

__device__ inline void weigh(step_weights &weights, const step_scores &scores, unsigned r,
                             float top) {
#pragma unroll
    for (unsigned n = 0; n < STEP / 8; n++)
        weights[n / 2][n % 2 * 2 + r] = bits_of(__floats2half2_rn(
            power_of_two(scores[n][2 * r] - top), power_of_two(scores[n][2 * r + 1] - top)));
}

// As values that are all 1. Query r's total is totals[2 * r].
__device__ inline void add_weights(float (&totals)[4], const uint32_t (&weights)[4]) {
    constexpr uint32_t ONES = 0x3C003C00;
    mma_f16(totals, weights, ONES, ONES);
}

// attention_prefill.cu. For spans of up to `rows` rows; false where its kernels do not serve.
bool attend_to_prompt(gpu &g, problem p, size_t rows);

// attention_segments.cu. A span has `tiles` of WARP_QUERIES queries.
bool segments_serve(const gpu &g, const problem &p);
void sum_segments(gpu &g, const problem &p, unsigned tiles);
void fold_segments(gpu &g, const problem &p);

} // namespace moe
