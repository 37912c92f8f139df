// The cases for compressed KV caches and for hyper-connections.
#include <math.h>

#include "base/numbers.h"
#include "ops/kv_quant.h"
#include "support/op_cases.h"
#include "support/testing.h"

enum { STATE_OFFSET = 256 };

static void keep_bytes(op_rig *rig, const void *from, size_t count) {
    uint8_t *bytes = rig_host(rig, count, 1);
    float *kept = rig_new_result(rig, count);
    rig->ops->read(rig->backend, bytes, from, count);
    for (size_t i = 0; i < count; i++)
        kept[i] = bytes[i];
}

static void give_pages(op_rig *rig, moe_compressed_kv compressed) {
    rig_pages(rig,
              (moe_kv){.offset = compressed.offset + moe_compressed_kv_page_bytes(compressed)});
}

static void random_quantized_row(op_rig *rig, void *to, moe_kv_quant kv_quant, size_t width) {
    uint8_t *row = rig_host(rig, moe_kv_quant_bytes(kv_quant, width), 1);
    float *values = kv_quant == MOE_KV_F32 ? (float *)row : rig_host(rig, width, sizeof(float));
    for (size_t i = 0; i < width; i++)
        values[i] = random_float(&rig->seed);
    if (kv_quant != MOE_KV_F32) {
        for (size_t group = 0; group < width / moe_kv_quant_group(kv_quant); group++)
            moe_kv_quantize_scale(row, values, kv_quant, width, group);
        for (size_t byte = 0; byte < moe_kv_quant_code_bytes(kv_quant, width); byte++)
            moe_kv_quantize_byte(row, values, kv_quant, width, byte);
    }
    rig->ops->write(rig->backend, to, row, moe_kv_quant_bytes(kv_quant, width));
}

void give_compressed(op_rig *rig, moe_compressed_kv compressed) {
    give_pages(rig, compressed);
    for (const moe_span *span = rig->sequences; span < rig->sequences + rig->sequence_count; span++)
        for (size_t i = 0; i < span->position / compressed.ratio; i++)
            random_quantized_row(rig, moe_compressed_kv_row(span, compressed, i),
                                 compressed.kv_quant, compressed.width);
}

void run_quantize_kv(op_rig *rig, size_t variant) {
    static const float edges[] = {NAN, INFINITY, 3e38F, -448, 449, 6, 5, 1e-40F, -0.0F, 2700};
    moe_compressed_kv compressed = {512, variant % 2 ? 96 : 512, variant % 3 + 1,
                                    (moe_kv_quant)(variant / 2)};
    rig_sequences(rig, (rig_sequence[]){{0, 70}, {61, 9}, {127, 28}, {0, 0}});
    rig_limit(rig, (moe_limits){0});
    give_pages(rig, compressed);
    moe_view in = rig_input(rig, 2, compressed.width, variant % 2 ? 3 : 1e-3F);
    for (size_t i = 0; i < MOE_COUNT(edges); i++)
        rig_set(rig, in, i, 7 * i, edges[i]);
    size_t row_bytes = in.heads * moe_kv_quant_bytes(compressed.kv_quant, compressed.width);
    uint8_t *quantized = rig_memory(rig, rig->rows * row_bytes);
    while (rig_step(rig)) {
        moe_view now = rig_now(rig, in);
        rig->ops->quantize_kv(rig->backend, quantized + rig->first_row * row_bytes, now,
                              compressed.kv_quant);
        now.heads = 1;
        rig->ops->compressed_kv_store(rig->backend, compressed, now);
    }
    keep_bytes(rig, quantized, rig->rows * row_bytes);
    for (const moe_span *span = rig->sequences; span < rig->sequences + rig->sequence_count; span++)
        for (size_t page = 0; page * MOE_PAGE_POSITIONS < span->position + span->rows; page++)
            keep_bytes(rig, span->pages[page],
                       compressed.offset + moe_compressed_kv_page_bytes(compressed));
}

void run_pool_rows(op_rig *rig, size_t variant) {
    size_t ratio = variant < 4 ? variant + 1 : 4, width = variant % 2 ? 512 : 38;
    bool gated = variant != 3;
    moe_pooling how = {.ratio = ratio, .overlaps = variant > 4, .state_offset = STATE_OFFSET};
    size_t kept = (gated ? 2 : 1) * (moe_pooled_rows(&how) - 1) * width;
    rig_sequences(rig, (rig_sequence[]){{0, 1}, {9, 70}, {0, 34}, {5, 1}, {0, 0}});
    rig_limit(rig, (moe_limits){0});
    rig_recurrent(rig, STATE_OFFSET, kept);
    moe_view in = rig_input(rig, 1, width, 3), gates = rig_input(rig, 1, width, 100);
    moe_view out = rig_output(rig, 1, how.overlaps ? width / 2 : width);
    how.gate_bias = variant > 3 ? rig_numbers(rig, ratio * width, -50, 50) : NULL;
    while (rig_step(rig)) {
        how.in = rig_now(rig, in);
        how.gates = gated ? rig_now(rig, gates) : (moe_view){0};
        rig->ops->pool_rows(rig->backend, rig_now(rig, out), &how);
    }
    rig_keep(rig, out);
    rig_keep_recurrent(rig, STATE_OFFSET, kept);
}

moe_index_lists new_lists(op_rig *rig, size_t most) {
    return (moe_index_lists){rig_memory(rig, rig->rows * most * sizeof(uint32_t)), most};
}

static moe_index_lists lists_now(const op_rig *rig, moe_index_lists lists) {
    if (lists.indexes)
        lists.indexes += rig->first_row * lists.most;
    return lists;
}

static void keep_lists(op_rig *rig, moe_index_lists lists) {
    keep_bytes(rig, lists.indexes, rig->rows * lists.most * sizeof(uint32_t));
}

static const struct {
    size_t heads, most, block, blocks;
    moe_compressed_kv keys;
    rig_sequence sequences[RIG_SEQUENCES + 1];
} SEARCHES[] = {
    {32, 512, 8, 70, {256, 128, 2, MOE_KV_FP4}, {{1500, 3}, {0, 4}}},
    {1, 5, 4, 3, {0, 32, 1, MOE_KV_FP4}, {{0, 70}, {600, 9}}}, // half the scores tie at 0
    {1, 400, 3, 150, {0, 32, 1, MOE_KV_FP4}, {{530, 8}}},      // and some of those are kept
    {4, 9, 1, 4, {512, 37, 4, MOE_KV_F32}, {{61, 40}, {0, 50}}},
    {19, 7, 5, 2, {0, 96, 3, MOE_KV_FP8}, {{100, 20}, {1, 11}}},
};

void run_select_rows(op_rig *rig, size_t variant) {
    moe_index_search search = {.keys = SEARCHES[variant].keys,
                               .heads = SEARCHES[variant].heads,
                               .block = SEARCHES[variant].block};
    size_t width = search.keys.width;
    rig_sequences(rig, SEARCHES[variant].sequences);
    rig_limit(rig, (moe_limits){.quantized_heads = search.heads, .quantized_width = width});
    give_compressed(rig, search.keys);
    moe_view keys = rig_input(rig, 1, width, 1), weights = rig_input(rig, 1, search.heads, 1);
    moe_view first = rig_input(rig, search.heads, width, 1),
             second = rig_input(rig, search.heads, width, 1);
    rig_set(rig, keys, 1, 0, NAN);
    void *queries =
        rig_memory(rig, rig->rows * search.heads * moe_kv_quant_bytes(search.keys.kv_quant, width));
    moe_index_lists best = new_lists(rig, SEARCHES[variant].most),
                    inside = new_lists(rig, best.most);
    moe_index_lists blocks = new_lists(rig, SEARCHES[variant].blocks);
    while (rig_step(rig)) {
        moe_index_search open = search;
        open.queries = queries;
        open.rows = rig->end_row - rig->first_row;
        moe_index_search narrowed = open;
        open.weights = rig_now(rig, weights);
        open.best_blocks = narrowed.within = lists_now(rig, blocks);
        rig->ops->compressed_kv_store(rig->backend, search.keys, rig_now(rig, keys));
        rig->ops->quantize_kv(rig->backend, queries, rig_now(rig, first), search.keys.kv_quant);
        rig->ops->select_rows(rig->backend, lists_now(rig, best), &open);
        rig->ops->quantize_kv(rig->backend, queries, rig_now(rig, second), search.keys.kv_quant);
        rig->ops->select_rows(rig->backend, lists_now(rig, inside), &narrowed);
    }
    keep_lists(rig, best);
    keep_lists(rig, blocks);
    keep_lists(rig, inside);
}

// Every second or third of the rows that each position sees.
moe_index_lists sparse_lists(op_rig *rig, size_t most, size_t ratio) {
    uint32_t *host = rig_host(rig, rig->rows * most, sizeof *host);
    for (const moe_span *span = rig->sequences; span < rig->sequences + rig->sequence_count; span++)
        for (size_t t = 0; t < span->rows; t++)
            for (size_t i = 0, index = 0; i < most; i++, index += 2 + (t + i) % 2)
                host[(span->first_row + t) * most + i] =
                    index < (span->position + t + 1) / ratio ? (uint32_t)index : MOE_NO_INDEX;
    return (moe_index_lists){rig_upload(rig, host, rig->rows * most * sizeof *host), most};
}

void give_window(op_rig *rig, const moe_compressed_attention *window, size_t width) {
    size_t row_bytes = moe_kv_quant_bytes(window->kv_quant, width), kept = window->window - 1;
    rig_recurrent(rig, window->state_offset + moe_round_up(kept * row_bytes, 4), 0);
    for (const moe_span *span = rig->sequences; span < rig->sequences + rig->sequence_count; span++)
        for (size_t at = kept - moe_min(kept, span->position); at < kept; at++)
            random_quantized_row(rig,
                                 (char *)span->recurrent + window->state_offset + at * row_bytes,
                                 window->kv_quant, width);
}

typedef struct {
    size_t heads, width, window, most, ratio;
    float scale;
    bool whole_span;
    rig_sequence sequences[RIG_SEQUENCES + 1];
} window_shape;

enum { ALL_ROWS = 9999 }; // in place of a list

static const window_shape WINDOWS[] = {
    {64, 512, 128, 70, 2, 0.044F, false, {{400, 2}, {0, 2}}},
    {6, 64, 7, 5, 1, 0.125F, false, {{0, 70}, {3, 9}, {200, 20}}},
    {13, 96, 70, 0, 1, 8, false, {{0, 101}, {69, 5}}}, // no list, and weights that vanish
    {1, 32, 1, 130, 3, 0.3F, false, {{1000, 7}, {0, 8}}},
    // As the draft head asks, with its ring full and not yet so; and more rows than a block of
    // keys.
    {64, 512, 129, 0, 1, 0.044F, true, {{400, 5}}},
    {6, 64, 4, 0, 1, 0.125F, true, {{3, 5}}},
    {3, 32, 7, 0, 1, 0.3F, true, {{20, 70}, {2, 3}}},
    {6, 64, 7, ALL_ROWS, 5, 0.125F, false, {{0, 30}, {400, 9}}},
};

static void attend_to_window(op_rig *rig, const window_shape *shape, bool in_place) {
    size_t heads = shape->heads, width = shape->width;
    moe_compressed_attention window = {.kv_quant = MOE_KV_FP8,
                                       .window = shape->window,
                                       .state_offset = STATE_OFFSET,
                                       .compressed = {256, width, shape->ratio, MOE_KV_FP4_FINE},
                                       .sinks = rig_numbers(rig, heads, -2, 3),
                                       .scale = shape->scale,
                                       .whole_span = shape->whole_span};
    rig_sequences(rig, shape->sequences);
    if (window.whole_span) // rows that see each other cannot be split into steps
        rig->step_rows = RIG_ROWS;
    rig_limit(rig, (moe_limits){.quantized_heads = heads, .quantized_width = width});
    give_compressed(rig, window.compressed);
    give_window(rig, &window, width);
    moe_index_lists lists = {0};
    window.sees_all = shape->most == ALL_ROWS;
    if (shape->most && !window.sees_all)
        lists = sparse_lists(rig, shape->most, window.compressed.ratio);
    moe_view q = rig_input(rig, heads, width, 2);
    moe_view out = in_place ? q : rig_output(rig, heads, width);
    moe_view recent = rig_input(rig, 1, width, 1), compressed = rig_input(rig, 1, width, 1);
    size_t row_bytes = moe_kv_quant_bytes(window.kv_quant, width);
    void *fresh = rig_memory(rig, rig->rows * row_bytes);
    window.fresh = fresh;
    while (rig_step(rig)) {
        window.listed = lists_now(rig, lists);
        rig->ops->quantize_kv(rig->backend, fresh, rig_now(rig, recent), window.kv_quant);
        rig->ops->compressed_kv_store(rig->backend, window.compressed, rig_now(rig, compressed));
        rig->ops->compressed_attention(rig->backend, rig_now(rig, out), rig_now(rig, q), &window);
    }
    rig_keep(rig, out);
    for (size_t i = 0; i < rig->sequence_count; i++)
        keep_bytes(rig, (const char *)rig->sequences[i].recurrent + STATE_OFFSET,
                   (window.window - 1) * row_bytes);
}

void run_compressed_attention(op_rig *rig, size_t variant) {
    attend_to_window(rig, &WINDOWS[variant], variant % 2);
}

void run_long_compressed_attention(op_rig *rig) {
    attend_to_window(rig, &(window_shape){62, 512, 50, 21, 2, 0.044F, false, {{400, 80}, {0, 70}}},
                     true);
}

void run_hyper_connections(op_rig *rig, size_t variant) {
    static const struct {
        size_t rows, streams, width;
    } shapes[] = {{9, 4, 5120}, {107, 3, 37}, {40, MOE_MAX_STREAMS, 16}, {35, 1, 300}};
    size_t n = shapes[variant].streams, width = shapes[variant].width;
    rig_plain_rows(rig, shapes[variant].rows);
    rig_limit(rig, (moe_limits){0});
    moe_view streams = rig_input(rig, n, width, 3), keys = rig_input(rig, n, width, 0.1F);
    moe_view shares = rig_input(rig, 1, n * (n + 2), 6), update = rig_input(rig, 1, width, 1);
    moe_view reads = rig_input(rig, 1, n, 6);
    moe_view collapsed = rig_output(rig, 1, width);
    moe_sinkhorn sinkhorn = {rig_numbers(rig, 3, 0.5F, 1.5F), rig_numbers(rig, shares.width, -1, 1),
                             20, 1e-6F, 1e-20F};
    moe_agreement agreement = {.stream_weights = rig_numbers(rig, n * width, -1, 2),
                               .key_weights = rig_numbers(rig, n * width, -1, 2),
                               .epsilon = 1e-20F};
    while (rig_step(rig)) {
        moe_view now = agreement.streams = rig_now(rig, streams), mix = rig_now(rig, shares);
        agreement.keys = rig_now(rig, keys);
        rig->ops->gate_streams(rig->backend, agreement.keys, rig_now(rig, update), &agreement);
        rig->ops->stream_shares(rig->backend, rig_now(rig, reads), now, &sinkhorn);
        rig->ops->stream_shares(rig->backend, mix, now, &sinkhorn);
        rig->ops->mix_streams(rig->backend, rig_now(rig, collapsed), (moe_view){0}, now,
                              moe_view_part(mix, 0, n));
        rig->ops->mix_streams(rig->backend, now, rig_now(rig, update), now,
                              moe_view_part(mix, n, n * (n + 1)));
    }
    rig_keep(rig, reads);
    rig_keep(rig, keys);
    rig_keep(rig, shares);
    rig_keep(rig, collapsed);
    rig_keep(rig, streams);
}

void run_note_nonfinite(op_rig *rig, size_t variant) {
    static const float values[] = {3e38F, NAN, INFINITY, -INFINITY};
    rig_plain_rows(rig, 40);
    rig_limit(rig, (moe_limits){0});
    moe_view clean = rig_input(rig, 2, 1037, 1), x = rig_input(rig, 2, 1037, 1);
    rig_set(rig, x, 33, 1036, values[variant]);
    uint32_t noted = 0, *note = rig_upload(rig, &noted, sizeof noted);
    while (rig_step(rig))
        for (uint32_t mark = 1; mark <= 3; mark++)
            rig->ops->note_nonfinite(rig->backend, note, rig_now(rig, mark == 1 ? clean : x), mark);
    rig->ops->read(rig->backend, &noted, note, sizeof noted);
    *rig_new_result(rig, 1) = (float)noted;
    if (noted != (variant ? 2 : 0))
        moe_fail(&rig->error, MOE_ERROR_DEVICE, "the note is %u", noted);
}
