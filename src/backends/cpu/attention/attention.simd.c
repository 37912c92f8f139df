// Causal attention with a running softmax. plan.h describes the division of the work.
#include <float.h>
#include <math.h>

#include "backends/cpu/attention/panel.h"
#include "backends/cpu/kernels.h"
#include "backends/cpu/simd/softmax.h"
#include "ops/selected_groups.h"
#include "ops/view.h"

// One thread at work on one tile. Queries are counted from the tile's first.
typedef struct {
    const moe_attention_call *call;
    moe_query_tile tile;
    moe_tile_memory memory;
} work;

// One block of keys, for the queries from `first` on: the earlier ones come before it.
typedef struct {
    size_t position, keys, first;
    bool opens_segment;
    moe_partial *partials;
    moe_lookahead next_keys, next_values; // the block after this one
    size_t fetch_bytes;                   // of those, for each panel of this one
    const uint32_t *scattered;            // the true position of each key, unless they lie together
} block;

// From here on, positions count only the keys that a row sees.
static size_t position_of(const work *w, size_t query) {
    const moe_span *span = w->tile.span;
    size_t row = w->call->whole_span ? span->rows - 1 : (w->tile.first + query) / w->call->group;
    return moe_selected_last(w->call->selected, (uint32_t)(span->position + row));
}

static size_t window_start(const work *w, size_t query) {
    return moe_window_start(w->call->keys.window, (uint32_t)position_of(w, query));
}

// The first query at `position` or later, or else the tile's count.
static size_t first_query_at(const work *w, size_t position) {
    if (position <= position_of(w, 0))
        return 0;
    if (w->call->selected.groups || w->call->whole_span)
        return w->tile.count;
    return moe_min((position - w->tile.span->position) * w->call->group - w->tile.first,
                   w->tile.count);
}

static float *head_of(const work *w, moe_view view, size_t query) {
    size_t group = w->call->group, index = w->tile.first + query;
    return moe_view_at(view, w->tile.span->first_row + index / group,
                       w->tile.kv_head * group + index % group);
}

static moe_partial *partial_of(const work *w, moe_partial *partials, size_t query) {
    return moe_partial_at(partials, query, w->call->partial_bytes);
}

// Where numbers [column, column + MOE_PANEL) of a scaled query lie.
static float *query_panel(const work *w, size_t column, size_t query) {
    return w->memory.queries + column * w->tile.count + query * MOE_PANEL;
}

static work start_tile(const moe_attention_call *call, size_t tile, size_t thread) {
    return (work){call, moe_attention_tile(call, tile), moe_attention_memory(call, thread)};
}

static void scale_queries(const work *w) {
    size_t width = w->call->q.width;
    for (size_t query = 0; query < w->tile.count; query++) {
        const float *q = head_of(w, w->call->q, query);
        for (size_t i = 0; i < width; i += MOE_REG_LANES)
            moe_reg_store(query_panel(w, i - i % MOE_PANEL, query) + i % MOE_PANEL,
                          moe_reg_load_part(q + i, width - i) * w->call->scale);
    }
}

static moe_kv_row cached_row(const work *w, moe_kv cache, size_t position) {
    return moe_kv_at(w->tile.span, cache, moe_kv_type_of(&w->call->cpu->base), w->tile.kv_head,
                     position);
}

static moe_cached_part cached_part(const work *w, moe_kv cache, size_t position, size_t keys,
                                   size_t column, size_t width) {
    size_t bytes = moe_kv_value_bytes(moe_kv_type_of(&w->call->cpu->base));
    const char *start = cached_row(w, cache, position).values;
    return (moe_cached_part){start + column * bytes, bytes, cache.width * bytes, keys,
                             moe_min(MOE_PANEL, width - column)};
}

static moe_cached_part dequantized_part(const work *w, moe_kv cache, const block *b, size_t column,
                                        size_t width) {
    for (size_t key = 0; key < b->keys; key++) {
        moe_kv_row row = cached_row(w, cache, b->scattered ? b->scattered[key] : b->position + key);
        const int8_t *restrict codes = (const int8_t *)row.values + column;
        float *restrict to = (float *)w->memory.gathered + key * MOE_PANEL, scale = *row.scale;
        for (size_t i = 0; i < width; i++)
            to[i] = (float)codes[i] * scale;
    }
    return (moe_cached_part){w->memory.gathered, sizeof(float), MOE_PANEL * sizeof(float), b->keys,
                             width};
}

// A block of scattered keys is first copied together.
static moe_cached_part seen_part(const work *w, moe_kv cache, const block *b, size_t column,
                                 size_t width) {
    moe_cached_part part = cached_part(w, cache, b->position, b->keys, column, width);
    if (w->call->cpu->base.int8_kv)
        return dequantized_part(w, cache, b, column, part.width);
    if (!b->scattered)
        return part;
    size_t row_bytes = MOE_PANEL * part.value_bytes, bytes = part.width * part.value_bytes;
    for (size_t key = 0; key < b->keys; key++) {
        const char *from =
            cached_row(w, cache, b->scattered[key]).values + column * part.value_bytes;
        char *to = w->memory.gathered + key * row_bytes;
        if (bytes == MOE_PANEL * sizeof(uint16_t)) // a constant size is copied in line
            memcpy(to, from, MOE_PANEL * sizeof(uint16_t));
        else
            memcpy(to, from, bytes);
    }
    part.data = w->memory.gathered;
    part.row_bytes = row_bytes;
    return part;
}

static moe_lookahead next_to_fetch(block *b) {
    moe_lookahead *from = b->next_keys.next < b->next_keys.end ? &b->next_keys : &b->next_values;
    const char *start = from->next;
    from->next += moe_min(b->fetch_bytes, (size_t)(from->end - start));
    return (moe_lookahead){start, from->next};
}

static void score(const work *w, block *b) {
    size_t width = w->call->q.width;
    for (size_t column = 0; column < width; column += MOE_PANEL) {
        moe_cached_part keys = seen_part(w, w->call->keys, b, column, width);
        moe_panel_product product = {.sums = w->memory.scores + b->first * MOE_PANEL,
                                     .sum_stride = MOE_PANEL,
                                     .from_zero = column == 0,
                                     .factors = query_panel(w, column, b->first),
                                     .panel = w->memory.panel,
                                     .rows = w->tile.count - b->first,
                                     .depth = keys.width};
        MOE_ISA_NAME(moe_panel_of_keys)(w->memory.panel, &keys);
        MOE_ISA_NAME(moe_panel_multiply)(&product, next_to_fetch(b));
    }
}

static void raise_largest(moe_partial *partial, float largest, size_t width) {
    float factor = moe_exp(partial->largest - largest);
    partial->largest = largest;
    partial->weight *= factor;
    for (size_t i = 0; i < width; i += MOE_REG_LANES)
        moe_reg_store(partial->values + i, moe_reg_load(partial->values + i) * factor);
}

static void add_distance_bias(const work *w, const block *b) {
    size_t extent = w->call->distance_bias.width;
    for (size_t query = b->first; query < w->tile.count; query++) {
        const float *bias = head_of(w, w->call->distance_bias, query);
        float *scores = w->memory.scores + query * MOE_PANEL;
        size_t furthest = position_of(w, query) - b->position; // the distance of the block's first
        size_t end = moe_min(furthest + 1, MOE_PANEL);
        for (size_t key = furthest + 1 - moe_min(furthest + 1, extent); key < end; key++)
            scores[key] += bias[furthest - key];
    }
}

// A block that lies wholly before a query's window adds zeros to its sums, which leaves their bits
// as they would be without it.
static void hide_before_window(const work *w, const block *b) {
    for (size_t query = w->tile.count; query-- > b->first;) {
        size_t start = window_start(w, query);
        if (start <= b->position)
            return;
        for (size_t key = 0; key < moe_min(start - b->position, MOE_PANEL); key++)
            w->memory.scores[query * MOE_PANEL + key] = -INFINITY;
    }
}

// Turns the scores into weights.
static void soften(const work *w, const block *b) {
    if (w->call->distance_bias.data)
        add_distance_bias(w, b);
    if (w->call->keys.window)
        hide_before_window(w, b);
    size_t sees_all = first_query_at(w, b->position + MOE_PANEL - 1);
    for (size_t query = b->first; query < sees_all; query++)
        for (size_t key = position_of(w, query) + 1 - b->position; key < MOE_PANEL; key++)
            w->memory.scores[query * MOE_PANEL + key] = -INFINITY;

    for (size_t query = b->first; query < w->tile.count; query++) {
        moe_partial *partial = partial_of(w, b->partials, query);
        float largest = moe_vec_largest(w->memory.scores + query * MOE_PANEL, MOE_PANEL, -FLT_MAX);
        if (b->opens_segment)
            *partial = (moe_partial){.largest = largest};
        else if (largest > partial->largest)
            raise_largest(partial, largest, w->call->out.width);
    }
    for (size_t query = b->first; query < w->tile.count; query++) {
        moe_partial *partial = partial_of(w, b->partials, query);
        partial->weight +=
            moe_vec_exp_sum(w->memory.scores + query * MOE_PANEL, MOE_PANEL, partial->largest);
    }
}

// A query stops at its own position, since even a weight of zero would let a later NaN in.
static void gather_values(const work *w, block *b) {
    size_t width = w->call->out.width;
    for (size_t column = 0; column < width; column += MOE_PANEL) {
        moe_cached_part values = seen_part(w, w->call->values, b, column, width);
        MOE_ISA_NAME(moe_panel_of_values)(w->memory.panel, &values);
        for (size_t query = b->first, end; query < w->tile.count; query = end) {
            size_t depth = moe_min(position_of(w, query) + 1 - b->position, b->keys);
            end = depth == b->keys ? w->tile.count : first_query_at(w, b->position + depth);
            moe_panel_product product = {.sums = partial_of(w, b->partials, query)->values + column,
                                         .sum_stride = w->call->partial_bytes / sizeof(float),
                                         .from_zero = b->opens_segment,
                                         .factors = w->memory.scores + query * MOE_PANEL,
                                         .panel = w->memory.panel,
                                         .rows = end - query,
                                         .depth = depth};
            MOE_ISA_NAME(moe_panel_multiply)(&product, next_to_fetch(b));
        }
    }
}

static moe_lookahead block_bytes(const work *w, moe_kv cache, size_t position, size_t keys) {
    moe_cached_part part = cached_part(w, cache, position, keys, 0, 0);
    return (moe_lookahead){part.data, part.data + keys * part.row_bytes};
}

// Pages lie anywhere, so the processor cannot guess the next. With none, this fetches nothing.
static void prefetch(const work *w, block *b, size_t end) {
    const moe_attention_call *call = w->call;
    size_t keys = moe_min(end - b->position - b->keys, MOE_PANEL);
    size_t position = keys ? b->position + MOE_PANEL : b->position;
    bool shared = call->values.offset == call->keys.offset;
    b->next_keys = block_bytes(w, call->keys, position, keys);
    b->next_values = block_bytes(w, call->values, position, shared ? 0 : keys);
    size_t bytes =
        (size_t)(b->next_keys.end - b->next_keys.next + (b->next_values.end - b->next_values.next));
    b->fetch_bytes = moe_ceil_div(bytes, moe_ceil_div(call->q.width, MOE_PANEL) +
                                             moe_ceil_div(call->out.width, MOE_PANEL));
}

// A window's block is in one piece if it lies in the ring, or is all among the step's own rows.
static bool is_scattered(const work *w, const block *b) {
    size_t first_fresh = w->tile.span->position;
    if (!w->call->keys.window)
        return w->call->selected.groups;
    return b->position + b->keys > first_fresh &&
           (b->position < first_fresh || b->keys < MOE_PANEL);
}

static const uint32_t *find_keys(const work *w, const block *b, uint32_t positions[MOE_PANEL]) {
    const moe_span *span = w->tile.span;
    size_t row = w->tile.first / w->call->group;
    for (size_t key = 0; key < b->keys; key++)
        positions[key] =
            moe_selected_key(w->call->selected, span->first_row + row,
                             (uint32_t)(span->position + row), (uint32_t)(b->position + key));
    return positions;
}

static void attend_segment(const work *w, size_t segment, moe_partial *partials) {
    size_t window = w->call->keys.window, seen = position_of(w, w->tile.count - 1) + 1;
    size_t start =
        moe_max(moe_segment_start(window, segment), moe_round_down(window_start(w, 0), MOE_PANEL));
    size_t end = moe_min(moe_segment_start(window, segment + 1), seen);
    for (size_t position = start; position < end; position += MOE_PANEL) {
        block b = {.position = position,
                   .keys = moe_min(end - position, MOE_PANEL),
                   .first = first_query_at(w, position),
                   .opens_segment = position == start,
                   .partials = partials};
        uint32_t positions[MOE_PANEL];
        if (is_scattered(w, &b))
            b.scattered = find_keys(w, &b, positions);
        else
            prefetch(w, &b, w->call->segments ? end : seen);
        score(w, &b);
        soften(w, &b);
        gather_values(w, &b);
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
    work w = start_tile(context, index, thread);
    size_t window = w.call->keys.window, group = w.call->group;
    size_t segment = moe_segment_of(window, window_start(&w, 0));
    size_t last = moe_segment_of(window, position_of(&w, w.tile.count - 1));
    scale_queries(&w);
    attend_segment(&w, segment, w.memory.total);
    while (segment++ < last) {
        attend_segment(&w, segment, w.memory.segment);
        for (size_t query = first_query_at(&w, moe_segment_start(window, segment));
             query < w.tile.count; query++)
            merge(partial_of(&w, w.memory.total, query), partial_of(&w, w.memory.segment, query),
                  w.call->out.width);
    }
    for (size_t query = 0, number = w.tile.first; query < w.tile.count; query++, number++)
        finish(w.call, w.tile.span->first_row + number / group,
               w.tile.kv_head * group + number % group, partial_of(&w, w.memory.total, query));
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
    work w = start_tile(call, index % call->tiles, thread);
    size_t window = call->keys.window, place = call->segments - 1 - index / call->tiles;
    size_t segment = moe_first_segment(window, w.tile.span->position) + place;
    if (first_query_at(&w, moe_segment_start(window, segment)) == w.tile.count)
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
