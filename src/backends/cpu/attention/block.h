// A tile of queries and a block of keys: what attention's softmax and its products share.
#pragma once

#include "backends/cpu/attention/panel.h"
#include "ops/selected_groups.h"

// One thread at work on one tile. Queries are counted from the tile's first.
typedef struct {
    const moe_attention_call *call;
    moe_query_tile tile;
    moe_tile_memory memory;
} moe_tile_work;

// One block of keys, for the queries from `first` on: the earlier ones come before it.
typedef struct {
    size_t position, keys, first;
    bool opens_segment;
    moe_partial *partials;
    moe_lookahead next_keys, next_values; // the block after this one
    size_t fetch_bytes;                   // of those, for each panel of this one
    const uint32_t *scattered;            // the true position of each key, unless they lie together
} moe_key_block;

// From here on, positions count only the keys that a row sees.
static inline size_t moe_query_position(const moe_tile_work *w, size_t query) {
    const moe_span *span = w->tile.span;
    size_t row = w->call->whole_span ? span->rows - 1 : (w->tile.first + query) / w->call->group;
    return moe_selected_last(w->call->selected, (uint32_t)(span->position + row));
}

static inline size_t moe_query_window_start(const moe_tile_work *w, size_t query) {
    return moe_window_start(w->call->keys.window, (uint32_t)moe_query_position(w, query));
}

// The first query at `position` or later, or else the tile's count.
static inline size_t moe_first_query_at(const moe_tile_work *w, size_t position) {
    if (position <= moe_query_position(w, 0))
        return 0;
    if (w->call->selected.groups || w->call->whole_span)
        return w->tile.count;
    return moe_min((position - w->tile.span->position) * w->call->group - w->tile.first,
                   w->tile.count);
}

static inline moe_partial *moe_query_partial(const moe_tile_work *w, moe_partial *partials,
                                             size_t query) {
    return moe_partial_at(partials, query, w->call->partial_bytes);
}

// Where numbers [column, column + MOE_PANEL) of a scaled query lie.
static inline float *moe_query_panel(const moe_tile_work *w, size_t column, size_t query) {
    return w->memory.queries + column * w->tile.count + query * MOE_PANEL;
}

// Has the block fetch the one after it, which ends by `end`, while it is being multiplied.
void MOE_ISA_NAME(moe_look_past_block)(const moe_tile_work *w, moe_key_block *b, size_t end);
// From the queries to the scores, and from the weights that replace those to the partials' values.
void MOE_ISA_NAME(moe_score_block)(const moe_tile_work *w, moe_key_block *b);
void MOE_ISA_NAME(moe_gather_values)(const moe_tile_work *w, moe_key_block *b);
