// Causal attention with a running softmax. plan.h describes the division of the work.
#include <float.h>
#include <math.h>

#include "backends/cpu/attention/block.h"
#include "backends/cpu/attention/integer_panel.h"
#include "backends/cpu/kernels.h"
#include "backends/cpu/simd/softmax.h"
#include "ops/view.h"

static float *head_of(const moe_tile_work *w, moe_view view, size_t query) {
    size_t group = w->call->group, index = w->tile.first + query;
    return moe_view_at(view, w->tile.span->first_row + index / group,
                       w->tile.kv_head * group + index % group);
}

static moe_tile_work start_tile(const moe_attention_call *call, size_t tile, size_t thread) {
    return (moe_tile_work){call, moe_attention_tile(call, tile),
                           moe_attention_memory(call, thread)};
}

static void scale_queries(const moe_tile_work *w) {
    size_t width = w->call->q.width;
    for (size_t query = 0; query < w->tile.count; query++) {
        const float *q = head_of(w, w->call->q, query);
        for (size_t column = 0; column < width; column += MOE_PANEL) {
            float *panel = moe_query_panel(w, column, query);
            for (size_t i = column; i < column + MOE_PANEL; i += MOE_REG_LANES)
                moe_reg_store(panel + i - column,
                              i < width
                                  ? (moe_reg)(moe_reg_load_part(q + i, width - i) * w->call->scale)
                                  : moe_reg_zero());
            if (w->call->integers)
                MOE_ISA_NAME(moe_quantize_query)(panel);
        }
    }
}

static void raise_largest(moe_partial *partial, float largest, size_t width) {
    float factor = moe_exp(partial->largest - largest);
    partial->largest = largest;
    partial->weight *= factor;
    for (size_t i = 0; i < width; i += MOE_REG_LANES)
        moe_reg_store(partial->values + i, moe_reg_load(partial->values + i) * factor);
}

static void add_distance_bias(const moe_tile_work *w, const moe_key_block *b) {
    size_t extent = w->call->distance_bias.width;
    for (size_t query = b->first; query < w->tile.count; query++) {
        const float *bias = head_of(w, w->call->distance_bias, query);
        float *scores = w->memory.scores + query * MOE_PANEL;
        size_t furthest =
            moe_query_position(w, query) - b->position; // the distance of the block's first
        size_t end = moe_min(furthest + 1, MOE_PANEL);
        for (size_t key = furthest + 1 - moe_min(furthest + 1, extent); key < end; key++)
            scores[key] += bias[furthest - key];
    }
}

// A block that lies wholly before a query's window adds zeros to its sums, which leaves their bits
// as they would be without it.
static void hide_before_window(const moe_tile_work *w, const moe_key_block *b) {
    for (size_t query = w->tile.count; query-- > b->first;) {
        size_t start = moe_query_window_start(w, query);
        if (start <= b->position)
            return;
        for (size_t key = 0; key < moe_min(start - b->position, MOE_PANEL); key++)
            w->memory.scores[query * MOE_PANEL + key] = -INFINITY;
    }
}

// Turns the scores into weights.
static void soften(const moe_tile_work *w, const moe_key_block *b) {
    if (w->call->distance_bias.data)
        add_distance_bias(w, b);
    if (w->call->keys.window)
        hide_before_window(w, b);
    size_t sees_all = moe_first_query_at(w, b->position + MOE_PANEL - 1);
    for (size_t query = b->first; query < sees_all; query++)
        for (size_t key = moe_query_position(w, query) + 1 - b->position; key < MOE_PANEL; key++)
            w->memory.scores[query * MOE_PANEL + key] = -INFINITY;

    for (size_t query = b->first; query < w->tile.count; query++) {
        moe_partial *partial = moe_query_partial(w, b->partials, query);
        float largest = moe_vec_largest(w->memory.scores + query * MOE_PANEL, MOE_PANEL, -FLT_MAX);
        if (b->opens_segment)
            *partial = (moe_partial){.largest = largest};
        else if (largest > partial->largest)
            raise_largest(partial, largest, w->call->out.width);
    }
    for (size_t query = b->first; query < w->tile.count; query++) {
        moe_partial *partial = moe_query_partial(w, b->partials, query);
        partial->weight +=
            moe_vec_exp_sum(w->memory.scores + query * MOE_PANEL, MOE_PANEL, partial->largest);
    }
}

// A window's block is in one piece if it lies in the ring, or is all among the step's own rows.
static bool is_scattered(const moe_tile_work *w, const moe_key_block *b) {
    size_t first_fresh = w->tile.span->position;
    if (!w->call->keys.window)
        return w->call->selected.groups;
    return b->position + b->keys > first_fresh &&
           (b->position < first_fresh || b->keys < MOE_PANEL);
}

static const uint32_t *find_keys(const moe_tile_work *w, const moe_key_block *b,
                                 uint32_t positions[MOE_PANEL]) {
    const moe_span *span = w->tile.span;
    size_t row = w->tile.first / w->call->group;
    for (size_t key = 0; key < b->keys; key++)
        positions[key] =
            moe_selected_key(w->call->selected, span->first_row + row,
                             (uint32_t)(span->position + row), (uint32_t)(b->position + key));
    return positions;
}

static void attend_segment(const moe_tile_work *w, size_t segment, moe_partial *partials) {
    size_t window = w->call->keys.window, seen = moe_query_position(w, w->tile.count - 1) + 1;
    size_t start = moe_max(moe_segment_start(window, segment),
                           moe_round_down(moe_query_window_start(w, 0), MOE_PANEL));
    size_t end = moe_min(moe_segment_start(window, segment + 1), seen);
    for (size_t position = start; position < end; position += MOE_PANEL) {
        moe_key_block b = {.position = position,
                           .keys = moe_min(end - position, MOE_PANEL),
                           .first = moe_first_query_at(w, position),
                           .opens_segment = position == start,
                           .partials = partials};
        uint32_t positions[MOE_PANEL];
        if (is_scattered(w, &b))
            b.scattered = find_keys(w, &b, positions);
        else
            MOE_ISA_NAME(moe_look_past_block)(w, &b, w->call->segments ? end : seen);
        MOE_ISA_NAME(moe_score_block)(w, &b);
        soften(w, &b);
        MOE_ISA_NAME(moe_gather_values)(w, &b);
    }
}

static void merge(moe_partial *total, const moe_partial *next, size_t width) {
    if (next->largest > total->largest)
        raise_largest(total, next->largest, width);
    float factor = moe_exp(next->largest - total->largest);
    total->weight = fmaf(next->weight, factor, total->weight);
    for (size_t i = 0; i < width; i += MOE_REG_LANES)
        moe_reg_store(total->values + i,
                      moe_reg_fma(moe_reg_load(next->values + i), moe_reg_splat(factor),
                                  moe_reg_load(total->values + i)));
}

static void finish(const moe_attention_call *call, size_t row, size_t head,
                   const moe_partial *total) {
    float *out = moe_view_at(call->out, row, head), weight = total->weight;
    if (call->sinks.data)
        weight += moe_exp(moe_view_at(call->sinks, row, 0)[head] - total->largest);
    float factor = 1 / weight;
    for (size_t i = 0, width = call->out.width; i < width; i += MOE_REG_LANES)
        moe_reg_store_part(out + i, moe_reg_load(total->values + i) * factor, width - i);
}

static void attend_tile(void *context, size_t index, size_t thread) {
    moe_tile_work w = start_tile(context, index, thread);
    size_t window = w.call->keys.window, group = w.call->group;
    size_t segment = moe_segment_of(window, moe_query_window_start(&w, 0));
    size_t last = moe_segment_of(window, moe_query_position(&w, w.tile.count - 1));
    scale_queries(&w);
    attend_segment(&w, segment, w.memory.total);
    while (segment++ < last) {
        attend_segment(&w, segment, w.memory.segment);
        for (size_t query = moe_first_query_at(&w, moe_segment_start(window, segment));
             query < w.tile.count; query++)
            merge(moe_query_partial(&w, w.memory.total, query),
                  moe_query_partial(&w, w.memory.segment, query), w.call->out.width);
    }
    for (size_t query = 0, number = w.tile.first; query < w.tile.count; query++, number++)
        finish(w.call, w.tile.span->first_row + number / group,
               w.tile.kv_head * group + number % group,
               moe_query_partial(&w, w.memory.total, query));
}

// `segment` counts from the span's first.
static moe_partial *shared_partials(const moe_attention_call *call, size_t segment, size_t kv_head,
                                    size_t row, size_t query) {
    size_t group = (segment * call->keys.heads + kv_head) * call->q.rows + row;
    return moe_partial_at(call->partials, group * call->group + query, call->partial_bytes);
}

// The last segments are the longest, and go first.
static void attend_one_segment(void *context, size_t index, size_t thread) {
    const moe_attention_call *call = context;
    moe_tile_work w = start_tile(call, index % call->tiles, thread);
    size_t window = call->keys.window, place = call->segments - 1 - index / call->tiles;
    size_t segment = moe_first_segment(window, w.tile.span->position) + place;
    if (moe_first_query_at(&w, moe_segment_start(window, segment)) == w.tile.count)
        return;
    scale_queries(&w);
    attend_segment(
        &w, segment,
        shared_partials(call, place, w.tile.kv_head, w.tile.span->first_row, w.tile.first));
}

static void merge_segments(void *context, size_t index, size_t thread) {
    (void)thread;
    const moe_attention_call *call = context;
    size_t row = index / call->q.heads, head = index % call->q.heads, window = call->keys.window;
    size_t kv_head = head / call->group, query = head % call->group;
    const moe_span *span = moe_cpu_span_of(call->cpu, row);
    size_t last_row = call->whole_span ? span->first_row + span->rows - 1 : row;
    size_t position =
        moe_selected_last(call->selected, (uint32_t)moe_span_position(span, last_row));
    size_t base = moe_first_segment(window, span->position);
    size_t place = moe_first_segment(window, position) - base;
    moe_partial *total = shared_partials(call, place, kv_head, row, query);
    for (size_t last = moe_segment_of(window, position) - base; place++ < last;)
        merge(total, shared_partials(call, place, kv_head, row, query), call->out.width);
    finish(call, row, head, total);
}

void MOE_CPU_OP(attention)(moe_backend *backend, moe_view out, moe_view q,
                           const moe_attention *attention) {
    moe_cpu *cpu = moe_cpu_of(backend);
    moe_attention_call call = {.out = out,
                               .q = q,
                               .keys = attention->keys,
                               .values = attention->values,
                               .scale = attention->scale,
                               .selected = attention->selected,
                               .sinks = attention->sinks,
                               .distance_bias = attention->distance_bias,
                               .whole_span = attention->whole_span};
    if (!moe_attention_is_sound(attention, &cpu->error) || !moe_attention_plan(&call, cpu))
        return;
    if (call.segments) {
        moe_pool_run(cpu->pool, call.segments * call.tiles, attend_one_segment, &call);
        moe_pool_run(cpu->pool, q.rows * q.heads, merge_segments, &call);
    } else {
        moe_pool_run(cpu->pool, call.tiles, attend_tile, &call);
    }
}
