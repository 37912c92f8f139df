// The cases of the KV cache and of attention.
#include <math.h>
#include <string.h>

#include "base/minifloat.h"
#include "base/numbers.h"
#include "ops/sliding_window.h"
#include "support/op_cases.h"
#include "support/testing.h"

// Codes and their scales are kept byte by byte.
static void keep_cached(op_rig *rig, const void *page, size_t bytes) {
    moe_kv_type type = moe_kv_type_of(rig->backend);
    size_t count = moe_kv_is_scaled(type) ? bytes : bytes / moe_kv_value_bytes(type);
    float *values = rig_new_result(rig, count);
    void *stored = rig_host(rig, bytes, 1);
    rig->ops->read(rig->backend, stored, page, bytes);
    for (size_t i = 0; i < count; i++)
        values[i] = moe_kv_is_scaled(type)    ? (float)((uint8_t *)stored)[i]
                    : type == MOE_KV_TYPE_F16 ? moe_from_f16(((uint16_t *)stored)[i])
                                              : ((float *)stored)[i];
}

void run_kv_store(op_rig *rig, size_t variant) {
    static const float edges[] = {1e9F, -65520, 65519, NAN, 3e-8F, -6e-5F, 1 + 0x1p-11F, -INFINITY};
    rig_sequences(rig, (rig_sequence[]){{0, 70}, {60, 9}, {127, 28}, {0, 0}});
    rig_limit(rig, (moe_limits){0});
    moe_kv cache = {.offset = 512, .heads = 3, .width = variant ? 64 : 21};
    moe_view in = rig_input(rig, cache.heads, cache.width, 100);
    for (size_t i = 0; i < MOE_COUNT(edges); i++) {
        rig_set(rig, in, i, 0, edges[i]);
        rig_set(rig, in, i, cache.width - 1, edges[i]);
    }
    moe_kv next = rig_cache_after(rig, cache, 1, 1);
    rig_pages(rig, next);
    while (rig_step(rig))
        rig->ops->kv_store(rig->backend, cache, rig_now(rig, in));
    for (const moe_span *span = rig->sequences; span < rig->sequences + rig->sequence_count; span++)
        for (size_t page = 0; page * MOE_PAGE_POSITIONS < span->position + span->rows; page++)
            keep_cached(rig, span->pages[page], next.offset);
}

static const struct attention_case {
    size_t heads, cache_heads, key_width, value_width;
    bool latent; // values are the start of the keys
    float scale;
    rig_sequence sequences[RIG_SEQUENCES + 1];
} ATTENTIONS[] = {
    {16, 1, 576, 512, true, 0.115F, {{190, 4}, {0, 9}}},
    {128, 1, 576, 512, true, 0.135F, {{63, 2}}},
    {32, 4, 128, 128, false, 0.088F, {{253, 5}, {0, 8}}},
    {16, 2, 256, 256, false, 0.0625F, {{0, 3}, {125, 7}}},
    {16, 8, 64, 64, false, 0.125F, {{20, 50}, {1100, 2}}},
    {9, 3, 64, 64, false, 0.125F, {{0, 34}, {2300, 3}, {511, 2}}},
    {5, 1, 37, 19, true, 0.16F, {{0, 131}, {4093, 5}, {64, 1}, {1020, 8}}},
    {2, 2, 70, 83, false, 8, {{50, 101}, {1270, 12}}}, // scores so far apart that weights vanish
    {3, 1, 1, 1, false, 1, {{0, 107}}},
};

// Rows that drop nothing share steps with rows that do, and so meet both ways of tiling.
static const struct {
    struct attention_case shape;
    uint32_t most, ratio;
} SELECTED_ATTENTIONS[] = {
    {{24, 2, 256, 256, false, 0.0625F, {{286, 10}, {700, 3}}}, 72, 4},
    {{6, 2, 37, 19, false, 0.16F, {{0, 107}, {2300, 5}}}, 5, 3},
    {{100, 1, 16, 16, true, 0.25F, {{60, 9}, {300, 2}}}, 64, 1},
    {{2, 2, 64, 64, false, 0.125F, {{4093, 5}, {0, 40}, {1020, 8}}}, 512, 2},
    {{20, 1, 576, 512, true, 0.07F, {{67, 5}, {400, 1}}}, 70, 1}, // single positions, over MLA
};

// Junk for the rows that drop nothing.
static uint32_t *random_groups(op_rig *rig, size_t most, size_t ratio) {
    uint32_t *groups = rig_host(rig, rig->rows * most, sizeof *groups), *list = groups;
    for (const moe_span *span = rig->sequences; span < rig->sequences + rig->sequence_count; span++)
        for (size_t row = 0; row < span->rows; row++, list += most) {
            size_t whole = (span->position + row + 1) / ratio;
            for (size_t i = 0; i < most; i++) {
                size_t first = i * whole / most, choices = (i + 1) * whole / most - first;
                size_t draw = (size_t)(fabsf(random_float(&rig->seed)) * 1e4F);
                list[i] = whole > most ? (uint32_t)(first + draw % choices) : UINT32_MAX;
            }
        }
    return groups;
}

// With `most` of 0, plain attention.
static void attend(op_rig *rig, const struct attention_case *shape, uint32_t most, uint32_t ratio) {
    size_t heads = shape->heads, cache_heads = shape->cache_heads;
    size_t key_width = shape->key_width, value_width = shape->value_width;
    bool latent = shape->latent;
    rig_sequences(rig, shape->sequences);
    const uint32_t *groups =
        rig_upload(rig, random_groups(rig, most, ratio), rig->rows * most * sizeof *groups);
    rig_limit(rig,
              (moe_limits){.heads = heads, .key_width = key_width, .value_width = value_width});
    moe_kv keys = {.offset = 256, .heads = cache_heads, .width = key_width};
    moe_kv values = latent ? keys : rig_cache_after(rig, keys, cache_heads, value_width);
    rig_pages(rig, values);
    rig_history(rig, keys);
    if (!latent)
        rig_history(rig, values);
    moe_view q = rig_input(rig, heads, key_width, 2), k = rig_input(rig, cache_heads, key_width, 1);
    moe_view v = rig_input(rig, cache_heads, value_width, 1),
             out = rig_output(rig, heads, value_width);
    moe_view sinks = key_width == 37 ? rig_input(rig, 1, heads, 6) : (moe_view){0};
    while (rig_step(rig)) {
        rig->ops->kv_store(rig->backend, keys, rig_now(rig, k));
        if (!latent)
            rig->ops->kv_store(rig->backend, values, rig_now(rig, v));
        moe_attention attention = {.keys = keys, .values = values, .scale = shape->scale};
        if (most)
            attention.selected = (moe_selected_groups){groups + rig->first_row * most, most, ratio};
        if (sinks.data)
            attention.sinks = rig_now(rig, sinks);
        rig->ops->attention(rig->backend, rig_now(rig, out), rig_now(rig, q), &attention);
    }
    rig_keep(rig, out);
}

void run_attention(op_rig *rig, size_t variant) {
    attend(rig, &ATTENTIONS[variant], 0, 1);
}

void run_sparse_attention(op_rig *rig, size_t variant) {
    attend(rig, &SELECTED_ATTENTIONS[variant].shape, SELECTED_ATTENTIONS[variant].most,
           SELECTED_ATTENTIONS[variant].ratio);
}

static size_t ring_bytes(const op_rig *rig, moe_kv cache) {
    return cache.heads *
           moe_window_head_bytes(moe_kv_type_of(rig->backend), cache.width, cache.window);
}

// Gives each sequence the ring that its earlier positions would have left.
static void give_ring(op_rig *rig, moe_kv cache) {
    size_t slots = moe_window_slots(cache.window), bytes = ring_bytes(rig, cache);
    size_t part = moe_kv_head_bytes(moe_kv_type_of(rig->backend), cache.width);
    char *ring = rig_host(rig, bytes, 1);
    for (const moe_span *span = rig->sequences; span < rig->sequences + rig->sequence_count;
         span++) {
        memset(ring, 0, bytes);
        for (size_t i = 0; i < bytes / part; i++) {
            size_t first = i * MOE_PAGE_POSITIONS % slots;
            if (first < span->position)
                rig_random_head(rig, ring + i * part, cache.width,
                                moe_min(span->position - first, MOE_PAGE_POSITIONS));
        }
        if (span->position)
            rig->ops->write(rig->backend, (char *)span->recurrent + cache.offset, ring, bytes);
    }
}

void give_caches(op_rig *rig, moe_attention *attention, size_t heads, size_t key_width,
                 size_t value_width, size_t window) {
    moe_kv *keys = &attention->keys, *values = &attention->values;
    *keys = (moe_kv){.offset = 256, .heads = heads, .width = key_width, .window = window};
    *values = rig_cache_after(rig, *keys, heads, value_width);
    if (!window) {
        rig_pages(rig, *values);
        rig_history(rig, *keys);
        rig_history(rig, *values);
        return;
    }
    values->offset = moe_round_up(keys->offset + ring_bytes(rig, *keys), 256);
    values->window = window;
    moe_kv_type type = moe_kv_type_of(rig->backend);
    keys->fresh = rig_memory(rig, rig->rows * heads * moe_kv_fresh_bytes(type, key_width));
    values->fresh = rig_memory(rig, rig->rows * heads * moe_kv_fresh_bytes(type, value_width));
    rig_recurrent(rig, values->offset + ring_bytes(rig, *values), 0);
    give_ring(rig, *keys);
    give_ring(rig, *values);
}

static const struct {
    struct attention_case shape;
    size_t window, bias_extent;
    bool sinks;
} LOCAL_ATTENTIONS[] = {
    {{16, 2, 64, 64, false, 0.125F, {{0, 140}, {1000, 3}}}, 128, 0, true},
    {{4, 2, 256, 256, false, 0.0625F, {{1020, 7}, {5375, 2}}}, 1024, 0, false},
    {{6, 2, 128, 128, false, 0.088F, {{500, 20}, {0, 9}}}, 260, 100, true},
    {{3, 1, 37, 19, false, 0.16F, {{0, 131}, {250, 20}, {64, 1}}}, 5, 9, false},
    {{2, 2, 16, 16, false, 8, {{200, 150}, {63, 2}}}, 65, 0, true}, // weights that vanish
    {{1, 1, 8, 8, false, 1, {{0, 70}}}, 1, 0, false},
    {{6, 2, 32, 32, false, 0.2F, {{0, 40}, {700, 30}}}, 0, 300, true},
};

void run_local_attention(op_rig *rig, size_t variant) {
    const struct attention_case *shape = &LOCAL_ATTENTIONS[variant].shape;
    size_t heads = shape->heads, key_width = shape->key_width, value_width = shape->value_width;
    size_t window = LOCAL_ATTENTIONS[variant].window,
           extent = LOCAL_ATTENTIONS[variant].bias_extent;
    rig_sequences(rig, shape->sequences);
    rig_limit(rig,
              (moe_limits){.heads = heads, .key_width = key_width, .value_width = value_width});
    moe_attention attention = {.scale = shape->scale};
    give_caches(rig, &attention, shape->cache_heads, key_width, value_width, window);
    moe_view q = rig_input(rig, heads, key_width, 2), out = rig_output(rig, heads, value_width);
    moe_view k = rig_input(rig, shape->cache_heads, key_width, 1),
             v = rig_input(rig, shape->cache_heads, value_width, 1);
    moe_view sinks = rig_input(rig, 1, heads, 6), bias = rig_input(rig, heads, extent, 3);
    while (rig_step(rig)) {
        if (LOCAL_ATTENTIONS[variant].sinks)
            attention.sinks = rig_now(rig, sinks);
        if (extent)
            attention.distance_bias = rig_now(rig, bias);
        rig->ops->kv_store(rig->backend, attention.keys, rig_now(rig, k));
        rig->ops->kv_store(rig->backend, attention.values, rig_now(rig, v));
        rig->ops->attention(rig->backend, rig_now(rig, out), rig_now(rig, q), &attention);
    }
    rig_keep(rig, out);
    for (size_t i = 0; window && i < rig->sequence_count; i++)
        keep_cached(rig, (const char *)rig->sequences[i].recurrent + attention.keys.offset,
                    ring_bytes(rig, attention.keys));
}

// As in a vision tower, all rows are stored first, and each step then stands at the sequence's end.
void run_bidirectional_attention(op_rig *rig, size_t variant) {
    size_t length = variant ? 603 : 132, rows = variant ? 40 : length;
    size_t heads = 2, width = variant ? 72 : 20;
    rig_sequences(rig, (rig_sequence[]){{length - rows, rows}, {0, 0}});
    rig_limit(rig, (moe_limits){.heads = heads, .key_width = width, .value_width = width});
    moe_attention attention = {.scale = 0.2F, .whole_span = true};
    give_caches(rig, &attention, heads, width, width, 0);
    moe_view q = rig_input(rig, heads, width, 2), k = rig_input(rig, heads, width, 1),
             v = rig_input(rig, heads, width, 1), out = rig_output(rig, heads, width);
    while (rig_step(rig)) {
        rig->ops->kv_store(rig->backend, attention.keys, rig_now(rig, k));
        rig->ops->kv_store(rig->backend, attention.values, rig_now(rig, v));
    }
    while (rig_step(rig)) {
        rig->spans->position = length - rig->spans->rows;
        rig->ops->begin(rig->backend, rig->spans, 1);
        rig->ops->attention(rig->backend, rig_now(rig, out), rig_now(rig, q), &attention);
    }
    rig_keep(rig, out);
}

void run_int8_kv_store(op_rig *rig, size_t variant) {
    rig->backend->int8_kv = true;
    run_kv_store(rig, variant);
    rig->backend->int8_kv = false;
}

static const struct {
    void (*run)(op_rig *rig, size_t variant);
    size_t variant;
} INT8_ATTENTIONS[] = {
    {run_attention, 0},        {run_attention, 2},       {run_attention, 3},
    {run_attention, 6},        {run_attention, 8},       {run_sparse_attention, 1},
    {run_sparse_attention, 2}, {run_local_attention, 0}, {run_local_attention, 3},
    {run_local_attention, 5},
};

void run_int8_attention(op_rig *rig, size_t variant) {
    rig->backend->int8_kv = true;
    INT8_ATTENTIONS[variant].run(rig, INT8_ATTENTIONS[variant].variant);
    rig->backend->int8_kv = false;
}

// Only the CPU has this type.
void run_int16_kv_store(op_rig *rig, size_t variant) {
    rig->backend->int16_kv = !rig->backend->io;
    run_kv_store(rig, variant);
    rig->backend->int16_kv = false;
}

void run_int16_attention(op_rig *rig, size_t variant) {
    rig->backend->int16_kv = !rig->backend->io;
    INT8_ATTENTIONS[variant].run(rig, INT8_ATTENTIONS[variant].variant);
    rig->backend->int16_kv = false;
}

_Static_assert(MOE_COUNT(INT8_ATTENTIONS) == INT8_ATTENTION_CASES &&
                   MOE_COUNT(ATTENTIONS) == DENSE_ATTENTION_CASES &&
                   MOE_COUNT(SELECTED_ATTENTIONS) == SPARSE_ATTENTION_CASES &&
                   MOE_COUNT(LOCAL_ATTENTIONS) == LOCAL_ATTENTION_CASES,
               "the list of cases runs every one");
