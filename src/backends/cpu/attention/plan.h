// How attention is divided among threads, and where it keeps its sums.
//
// A sequence's keys fall into segments at fixed positions. Each segment has a softmax of its own,
// block by block, and the segments are then merged in order. One thread may do it all, or each
// segment may go to another: the arithmetic is the same.
#pragma once

#include "backends/cpu/backend.h"
#include "base/numbers.h"
#include "ops/sliding_window.h"

// Keys, values and queries are handled in square panels of this side.
enum { MOE_PANEL = MOE_PAGE_POSITIONS };

// A softmax in progress, for one query.
typedef struct {
    float largest;               // of the scores so far
    float weight;                // the sum of exp(score - largest)
    _Alignas(64) float values[]; // the sum of values so weighted, in whole panels
} moe_partial;

static inline moe_partial *moe_partial_at(moe_partial *first, size_t index, size_t bytes) {
    return (moe_partial *)((char *)first + index * bytes);
}

// The queries that share one cache head in one span are numbered by row, then by head. A tile
// is a run of them, which meets each block of keys together.
typedef struct {
    const moe_span *span;
    size_t kv_head, first, count;
} moe_query_tile;

// One thread's part of the workspace.
typedef struct {
    float *panel;                 // [MOE_PANEL, MOE_PANEL]
    char *gathered;               // as much, for scattered keys as the cache stores them
    float *scores;                // [queries, MOE_PANEL]
    float *queries;               // [panels, queries, MOE_PANEL]
    moe_partial *segment, *total; // [queries]
} moe_tile_memory;

typedef struct {
    const moe_cpu *cpu;
    moe_view out, q;
    moe_kv keys, values;
    float scale;
    // Without groups where no row drops any; else a tile lies within one row.
    moe_selected_groups selected;
    moe_view sinks, distance_bias;
    bool whole_span;

    bool integers; // whether the products are made in them
    size_t group;  // query heads to a cache head
    size_t partial_bytes, thread_bytes;
    size_t tile_queries, tiles;
    size_t segments;       // the most of a span; 0 unless they go to different threads
    moe_partial *partials; // then [segments, cache heads, rows, group], from each span's first
} moe_attention_call;

// Segments lengthen with their position: sixteen of one block, then eight each of 2, 4, 8...
// blocks. So there are enough for every thread at any length, but never many. Under a sliding
// window they all have one length, about an eighth of the window.
size_t moe_segment_start(size_t window, size_t segment);
size_t moe_segment_of(size_t window, size_t position);

// The segment of the first key that a row at `position` sees.
static inline size_t moe_first_segment(size_t window, size_t position) {
    return moe_segment_of(window, moe_window_start(window, (uint32_t)position));
}

size_t moe_attention_workspace(const moe_limits *limits, size_t threads);

// Fills in everything after `whole_span`. Fails if the workspace is too small.
bool moe_attention_plan(moe_attention_call *call, moe_cpu *cpu);

// Tiles are numbered from the last row back, so that the longest start first.
moe_query_tile moe_attention_tile(const moe_attention_call *call, size_t index);
moe_tile_memory moe_attention_memory(const moe_attention_call *call, size_t thread);
