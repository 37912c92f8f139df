// The two products of a block of keys, in floats or in integers.
#include "backends/cpu/attention/block.h"

#include "backends/cpu/attention/integer_panel.h"
#include "backends/cpu/rows.h"

static moe_kv_row cached_row(const moe_tile_work *w, moe_kv cache, size_t position) {
    return moe_kv_at(w->tile.span, cache, moe_kv_type_of(&w->call->cpu->base), w->tile.kv_head,
                     position);
}

static moe_cached_part cached_part(const moe_tile_work *w, moe_kv cache, size_t position,
                                   size_t keys, size_t column, size_t width) {
    size_t bytes = moe_kv_value_bytes(moe_kv_type_of(&w->call->cpu->base));
    const char *start = cached_row(w, cache, position).values;
    return (moe_cached_part){start + column * bytes, bytes, cache.width * bytes, keys,
                             moe_min(MOE_PANEL, width - column)};
}

static moe_cached_part dequantized_part(const moe_tile_work *w, moe_kv cache,
                                        const moe_key_block *b, size_t column, size_t width) {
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
static moe_cached_part seen_part(const moe_tile_work *w, moe_kv cache, const moe_key_block *b,
                                 size_t column, size_t width) {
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

static moe_lookahead next_to_fetch(moe_key_block *b) {
    moe_lookahead *from = b->next_keys.next < b->next_keys.end ? &b->next_keys : &b->next_values;
    const char *start = from->next;
    if (!start)
        return *from;
    from->next += moe_min(b->fetch_bytes, (size_t)(from->end - start));
    return (moe_lookahead){.next = start, .end = from->next};
}

static void score_floats(const moe_tile_work *w, moe_key_block *b) {
    size_t width = w->call->q.width;
    for (size_t column = 0; column < width; column += MOE_PANEL) {
        moe_cached_part keys = seen_part(w, w->call->keys, b, column, width);
        moe_panel_product product = {.sums = w->memory.scores + b->first * MOE_PANEL,
                                     .sum_stride = MOE_PANEL,
                                     .from_zero = column == 0,
                                     .factors = moe_query_panel(w, column, b->first),
                                     .panel = w->memory.panel,
                                     .rows = w->tile.count - b->first,
                                     .depth = keys.width};
        MOE_ISA_NAME(moe_panel_of_keys)(w->memory.panel, &keys);
        MOE_ISA_NAME(moe_panel_multiply)(&product, next_to_fetch(b));
    }
}

// A query stops at its own position, since even a weight of zero would let a later NaN in.
static void gather_floats(const moe_tile_work *w, moe_key_block *b) {
    size_t width = w->call->out.width;
    for (size_t column = 0; column < width; column += MOE_PANEL) {
        moe_cached_part values = seen_part(w, w->call->values, b, column, width);
        MOE_ISA_NAME(moe_panel_of_values)(w->memory.panel, &values);
        for (size_t query = b->first, end; query < w->tile.count; query = end) {
            size_t depth = moe_min(moe_query_position(w, query) + 1 - b->position, b->keys);
            end = depth == b->keys ? w->tile.count : moe_first_query_at(w, b->position + depth);
            moe_panel_product product = {.sums = moe_query_partial(w, b->partials, query)->values +
                                                 column,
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

// The rows of a block, wherever they lie.
typedef struct {
    const char *codes[MOE_PANEL]; // only the first is set if they lie together
    float scales[MOE_PANEL];
} block_rows;

static void find_rows(const moe_tile_work *w, moe_kv cache, const moe_key_block *b,
                      block_rows *rows) {
    if (b->keys < MOE_PANEL)
        memset(rows->scales, 0, sizeof rows->scales);
    for (size_t key = 0; key < (b->scattered ? b->keys : 1); key++) {
        moe_kv_row row = cached_row(w, cache, b->scattered ? b->scattered[key] : b->position);
        if (!row.scale) // integer products are made only of types that have one
            __builtin_unreachable();
        rows->codes[key] = row.values;
        if (b->scattered)
            rows->scales[key] = *row.scale;
        else
            memcpy(rows->scales, row.scale, b->keys * sizeof(float));
    }
}

// Columns from `column` on, as MOE_PANEL rows of as many 16-bit codes.
static moe_cached_part square_of_codes(const moe_tile_work *w, moe_kv cache, const moe_key_block *b,
                                       const block_rows *rows, size_t column) {
    size_t bytes = w->call->cpu->base.int8_kv ? 1 : 2,
           width = moe_min(cache.width - column, MOE_PANEL);
    if (!b->scattered && bytes == 2 && width == MOE_PANEL)
        return (moe_cached_part){.data = rows->codes[0] + column * 2, .row_bytes = cache.width * 2};
    int16_t(*square)[MOE_PANEL] = (void *)w->memory.gathered;
    for (size_t key = 0; key < b->keys; key++) {
        const char *from =
            (b->scattered ? rows->codes[key] : rows->codes[0] + key * cache.width * bytes) +
            column * bytes;
        if (width == MOE_PANEL && bytes == 2) // a constant size is copied in line
            memcpy(square[key], from, sizeof *square);
        else if (bytes == 2)
            memcpy(square[key], from, width * 2);
        for (size_t i = 0; bytes == 1 && i < width; i++)
            square[key][i] = (int16_t)((const int8_t *)from)[i];
    }
    return (moe_cached_part){.data = w->memory.gathered, .row_bytes = sizeof *square};
}

// Making a panel takes about as long as multiplying it by so many queries, and gets that share of
// what is to be fetched meanwhile.
enum { PANEL_COST = 3 };

static moe_lookahead take_panel_share(moe_lookahead *ahead, size_t queries) {
    moe_lookahead share = *ahead;
    if (ahead->next)
        share.end = ahead->next +=
            (size_t)(ahead->end - ahead->next) * PANEL_COST / (PANEL_COST + queries);
    return share;
}

static void score_integers(const moe_tile_work *w, moe_key_block *b) {
    size_t width = w->call->q.width;
    float *scores = w->memory.scores + b->first * MOE_PANEL;
    block_rows rows;
    find_rows(w, w->call->keys, b, &rows);
    for (size_t column = 0; column < width; column += MOE_PANEL) {
        moe_cached_part keys = square_of_codes(w, w->call->keys, b, &rows, column);
        moe_panel_product product = {.sums = scores,
                                     .sum_stride = MOE_PANEL,
                                     .from_zero = column == 0,
                                     .factors = moe_query_panel(w, column, b->first),
                                     .panel = w->memory.panel,
                                     .rows = w->tile.count - b->first,
                                     .depth = moe_ceil_div(moe_min(width - column, MOE_PANEL), 2)};
        moe_lookahead ahead = next_to_fetch(b), early = take_panel_share(&ahead, product.rows);
        MOE_ISA_NAME(moe_integer_panel_of_keys)(w->memory.panel, keys.data, keys.row_bytes, early);
        MOE_ISA_NAME(moe_integer_panel_multiply)(&product, ahead);
    }
    for (size_t query = b->first; query < w->tile.count; query++, scores += MOE_PANEL)
        for (size_t i = 0; i < MOE_PANEL; i += MOE_REG_LANES)
            moe_reg_store(scores + i, moe_reg_load(scores + i) * moe_reg_load(rows.scales + i));
}

static void gather_integers(const moe_tile_work *w, moe_key_block *b) {
    size_t sees_all = moe_first_query_at(w, b->position + b->keys - 1);
    block_rows rows;
    find_rows(w, w->call->values, b, &rows);
    for (size_t query = b->first; query < w->tile.count; query++) {
        size_t seen = query < sees_all ? moe_query_position(w, query) + 1 - b->position : b->keys;
        size_t start = w->call->keys.window ? moe_query_window_start(w, query) : 0;
        MOE_ISA_NAME(moe_quantize_weights)
        (w->memory.scores + query * MOE_PANEL, rows.scales,
         moe_max(start, b->position) - b->position, seen);
    }
    for (size_t column = 0; column < w->call->out.width; column += MOE_PANEL) {
        moe_cached_part values = square_of_codes(w, w->call->values, b, &rows, column);
        moe_panel_product product = {.sums = moe_query_partial(w, b->partials, b->first)->values +
                                             column,
                                     .sum_stride = w->call->partial_bytes / sizeof(float),
                                     .from_zero = b->opens_segment,
                                     .factors = w->memory.scores + b->first * MOE_PANEL,
                                     .panel = w->memory.panel,
                                     .rows = w->tile.count - b->first,
                                     .depth = moe_min(b->keys, MOE_PAIRS)};
        moe_lookahead ahead = next_to_fetch(b), early = take_panel_share(&ahead, product.rows);
        MOE_ISA_NAME(moe_integer_panel_of_values)
        (w->memory.panel, values.data, values.row_bytes, early);
        MOE_ISA_NAME(moe_integer_panel_multiply)(&product, ahead);
    }
}

void MOE_ISA_NAME(moe_score_block)(const moe_tile_work *w, moe_key_block *b) {
    (w->call->integers ? score_integers : score_floats)(w, b);
}

void MOE_ISA_NAME(moe_gather_values)(const moe_tile_work *w, moe_key_block *b) {
    (w->call->integers ? gather_integers : gather_floats)(w, b);
}

static moe_lookahead block_bytes(const moe_tile_work *w, moe_kv cache, size_t position,
                                 size_t keys) {
    moe_cached_part part = cached_part(w, cache, position, keys, 0, 0);
    size_t scales =
        keys == MOE_PANEL && w->call->integers && !cache.window ? keys * sizeof(float) : 0;
    return (moe_lookahead){.next = part.data, .end = part.data + keys * part.row_bytes + scales};
}

// Pages lie anywhere, so the processor cannot guess the next. With none, this fetches nothing.
void MOE_ISA_NAME(moe_look_past_block)(const moe_tile_work *w, moe_key_block *b, size_t end) {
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
