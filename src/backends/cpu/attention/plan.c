#include "backends/cpu/attention/plan.h"

#include "ops/selected_groups.h"

enum {
    SEGMENTS_PER_LENGTH = 8,
    MOST_TILE_QUERIES = 96,
    // With fewer queries than this for each thread, converting every key once for each tile would
    // take much of the time, so threads share the segments in place of the queries.
    FEW_QUERIES = 48,
    // The workspace is sure to have room for the segments of this many queries for each thread.
    SHARED_QUERIES = 8,
};

static size_t window_segment_length(size_t window) {
    return moe_round_up(moe_ceil_div(window, SEGMENTS_PER_LENGTH), MOE_PANEL);
}

size_t moe_segment_start(size_t window, size_t segment) {
    if (window)
        return segment * window_segment_length(window);
    if (segment < SEGMENTS_PER_LENGTH)
        return segment * MOE_PANEL;
    size_t length = (size_t)MOE_PANEL << (segment / SEGMENTS_PER_LENGTH - 1);
    return (SEGMENTS_PER_LENGTH + segment % SEGMENTS_PER_LENGTH) * length;
}

size_t moe_segment_of(size_t window, size_t position) {
    if (window)
        return position / window_segment_length(window);
    size_t segment = 0;
    while (moe_segment_start(0, segment + 1) <= position)
        segment++;
    return segment;
}

static size_t dense_segments(size_t positions) {
    return positions ? moe_segment_of(0, positions - 1) + 1 : 0;
}

static size_t most_segments(const moe_attention_call *call) {
    size_t window = call->keys.window, most = 0;
    for (size_t i = 0; i < call->cpu->span_count; i++) {
        const moe_span *span = &call->cpu->spans[i];
        size_t last = span->position + span->rows - 1;
        if (moe_selected_drops(call->selected, (uint32_t)last))
            last = ((size_t)call->selected.most + 1) * call->selected.ratio - 2;
        most = moe_max(most, moe_segment_of(window, last) + 1 -
                                 moe_first_segment(window, span->position));
    }
    return most;
}

static size_t partial_bytes(size_t value_width) {
    return sizeof(moe_partial) + moe_round_up(value_width, MOE_PANEL) * sizeof(float);
}

static size_t thread_bytes(size_t queries, size_t key_width, size_t value_width) {
    size_t panel_rows = (size_t)2 * MOE_PANEL + queries * (1 + moe_ceil_div(key_width, MOE_PANEL));
    return panel_rows * MOE_PANEL * sizeof(float) + 2 * queries * partial_bytes(value_width);
}

size_t moe_attention_workspace(const moe_limits *limits, size_t threads) {
    size_t queries = limits->rows * limits->heads;
    size_t shared = threads > 1 ? moe_min(queries, threads * SHARED_QUERIES) : 0;
    return threads * thread_bytes(moe_min(queries, MOST_TILE_QUERIES), limits->key_width,
                                  limits->value_width) +
           shared * dense_segments(limits->positions) * partial_bytes(limits->value_width);
}

static size_t tiles_per_head(const moe_attention_call *call, const moe_span *span) {
    return moe_ceil_div(span->rows * call->group, call->tile_queries);
}

// Returns the bytes that the threads need between them.
static size_t set_tiles(moe_attention_call *call, size_t queries) {
    const moe_cpu *cpu = call->cpu;
    call->tile_queries = moe_min(queries, MOST_TILE_QUERIES);
    while (call->selected.groups && call->group % call->tile_queries)
        call->tile_queries--;
    call->thread_bytes = thread_bytes(call->tile_queries, call->q.width, call->out.width);
    call->tiles = 0;
    for (size_t i = 0; i < cpu->span_count; i++)
        call->tiles += call->keys.heads * tiles_per_head(call, &cpu->spans[i]);
    return moe_pool_threads(cpu->pool) * call->thread_bytes;
}

bool moe_attention_plan(moe_attention_call *call, moe_cpu *cpu) {
    size_t threads = moe_pool_threads(cpu->pool), queries = call->q.rows * call->q.heads;
    size_t rows = 1, positions = 0;
    for (size_t i = 0; i < cpu->span_count; i++) {
        rows = moe_max(rows, cpu->spans[i].rows);
        positions = moe_max(positions, cpu->spans[i].position + cpu->spans[i].rows);
    }
    if (!moe_selected_drops(call->selected, (uint32_t)positions - 1))
        call->selected.groups = NULL;
    call->cpu = cpu;
    call->integers =
        cpu->base.precision == MOE_PRECISION_FAST && moe_kv_is_scaled(moe_kv_type_of(&cpu->base));
    call->group = call->q.heads / call->keys.heads;
    call->partial_bytes = partial_bytes(call->out.width);

    size_t used = set_tiles(call, rows * call->group), segments = most_segments(call);
    bool few = queries < threads * FEW_QUERIES;
    // Whole tiles that share out evenly are better: each block then fetches the next.
    bool even = cpu->span_count == 1 && call->tiles % moe_pool_active(cpu->pool) == 0;
    if (few && !even && threads > 1 && segments > 1 &&
        used + queries * segments * call->partial_bytes <= cpu->workspace_bytes) {
        call->segments = segments;
        call->partials = (moe_partial *)((char *)cpu->workspace + used);
        return true;
    }
    // Every thread gets as many tiles, and two or more even out their lengths.
    size_t each = moe_max(few ? 1 : 2, moe_ceil_div(queries, threads * MOST_TILE_QUERIES));
    size_t share = moe_max(moe_ceil_div(queries, threads * each), 1);
    call->segments = 0;
    used = set_tiles(call, moe_min(share, rows * call->group));
    return moe_cpu_workspace_holds(cpu, used, "attention");
}

moe_query_tile moe_attention_tile(const moe_attention_call *call, size_t index) {
    size_t run = (call->tiles - 1 - index) / call->keys.heads;
    const moe_span *span = call->cpu->spans;
    for (; run >= tiles_per_head(call, span); span++)
        run -= tiles_per_head(call, span);
    size_t first = run * call->tile_queries;
    return (moe_query_tile){span, index % call->keys.heads, first,
                            moe_min(call->tile_queries, span->rows * call->group - first)};
}

moe_tile_memory moe_attention_memory(const moe_attention_call *call, size_t thread) {
    size_t panel_floats = call->tile_queries * MOE_PANEL;
    moe_tile_memory memory;
    memory.panel = (float *)((char *)call->cpu->workspace + thread * call->thread_bytes);
    memory.gathered = (char *)(memory.panel + (size_t)MOE_PANEL * MOE_PANEL);
    memory.scores = memory.panel + (size_t)2 * MOE_PANEL * MOE_PANEL;
    memory.queries = memory.scores + panel_floats;
    memory.segment =
        (moe_partial *)(memory.queries + moe_ceil_div(call->q.width, MOE_PANEL) * panel_floats);
    memory.total = moe_partial_at(memory.segment, call->tile_queries, call->partial_bytes);
    return memory;
}
