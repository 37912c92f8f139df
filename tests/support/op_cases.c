#include "support/op_cases.h"

#include <math.h>

#include "base/minifloat.h"
#include "base/numbers.h"
#include "support/random_matrix.h"
#include "support/testing.h"

static const struct {
    size_t rows, heads, width;
} SHAPES[] = {{107, 1, 1}, {107, 3, 37}, {40, 5, 128}, {35, 1, 2053}};

static moe_view shaped_input(op_rig *rig, size_t variant, float magnitude) {
    rig_plain_rows(rig, SHAPES[variant].rows);
    rig_limit(rig, (moe_limits){0});
    return rig_input(rig, SHAPES[variant].heads, SHAPES[variant].width, magnitude);
}

static void run_elementwise(op_rig *rig, size_t variant) {
    moe_view x = shaped_input(rig, variant, 4), y = rig_input(rig, x.heads, x.width, 1);
    moe_view out = rig_output(rig, x.heads, x.width);
    const float *bias = rig_numbers(rig, x.width, -1, 1);
    while (rig_step(rig)) {
        rig->ops->copy(rig->backend, rig_now(rig, out), rig_now(rig, x));
        rig->ops->scale(rig->backend, rig_now(rig, out), -1.7F);
        rig->ops->add(rig->backend, rig_now(rig, out), rig_now(rig, y), 0.3F);
        rig->ops->add_bias(rig->backend, rig_now(rig, out), bias);
        rig->ops->clamp(rig->backend, rig_now(rig, x), -1.5F, 2.5F);
    }
    rig_keep(rig, out);
    rig_keep(rig, x);
}

static void run_gate(op_rig *rig, size_t variant) {
    moe_view value = shaped_input(rig, variant / 2, 2);
    moe_gate kind = variant % 2 ? MOE_GATE_SIGMOID : MOE_GATE_SILU;
    moe_view wide = rig_input(rig, value.heads, value.width, 12),
             narrow = rig_input(rig, value.heads, 1, 6);
    rig_set(rig, wide, 0, 0, -1000);
    rig_set(rig, wide, 1, 0, -88);
    rig_set(rig, wide, 2, 0, 100);
    while (rig_step(rig)) {
        moe_view now = rig_now(rig, value);
        rig->ops->gate(rig->backend, rig_now(rig, wide), now, rig_now(rig, wide), kind);
        rig->ops->gate(rig->backend, now, now, rig_now(rig, narrow), kind);
    }
    rig_keep(rig, wide);
    rig_keep(rig, value);
}

static void run_norm(op_rig *rig, size_t variant) {
    moe_view in = shaped_input(rig, variant, 0.01F), out = rig_output(rig, in.heads, in.width);
    const float *weight = rig_numbers(rig, in.width, -2, 2);
    while (rig_step(rig)) {
        rig->ops->norm(rig->backend, rig_now(rig, out), rig_now(rig, in), weight, 1e-6F);
        rig->ops->norm(rig->backend, rig_now(rig, in), rig_now(rig, in), weight, 1e-4F);
    }
    rig_keep(rig, out);
    rig_keep(rig, in);
}

static void run_gated_streams(op_rig *rig, size_t variant) {
    moe_view streams = shaped_input(rig, variant, 3);
    size_t heads = streams.heads, width = streams.width;
    moe_view normed = rig_output(rig, heads, width), mixed = rig_output(rig, 1, width);
    moe_view gates = rig_input(rig, heads, width, 6), shares = rig_input(rig, 1, heads, 6);
    const float *weight = rig_numbers(rig, heads * width, -2, 2);
    while (rig_step(rig)) {
        rig->ops->norm_streams(rig->backend, rig_now(rig, normed), rig_now(rig, streams), weight,
                               1e-6F, 0.3F);
        rig->ops->gather_streams(rig->backend, rig_now(rig, mixed), rig_now(rig, normed),
                                 rig_now(rig, gates));
        rig->ops->inject_streams(rig->backend, rig_now(rig, streams), rig_now(rig, mixed),
                                 rig_now(rig, shares));
    }
    rig_keep(rig, normed);
    rig_keep(rig, mixed);
    rig_keep(rig, streams);
}

static void run_rope(op_rig *rig, size_t variant) {
    static const size_t widths[] = {2, 38, 64, 128};
    size_t width = widths[variant / 2];
    rig_sequences(rig, (rig_sequence[]){{0, 70}, {999990, 20}, {8191, 17}, {0, 0}});
    rig_limit(rig, (moe_limits){0});
    moe_view x = rig_input(rig, 3, width + 5, 1), angles = rig_output(rig, 1, width);
    const float *frequencies = rig_numbers(rig, width / 2, 0, 1);
    while (rig_step(rig)) {
        rig->ops->rope_angles(rig->backend, rig_now(rig, angles), frequencies, 1.25F, variant / 2);
        rig->ops->rope(rig->backend, moe_view_part(rig_now(rig, x), 4, width), rig_now(rig, angles),
                       variant % 2 ? MOE_PAIRS_ADJACENT : MOE_PAIRS_HALVES);
    }
    rig_keep(rig, angles);
    rig_keep(rig, x);
}

static void keep_page(op_rig *rig, const void *page, size_t bytes) {
    size_t value_bytes = moe_kv_value_bytes(rig->backend->precision), count = bytes / value_bytes;
    float *values = rig_new_result(rig, count);
    uint16_t *halves = rig_host(rig, count, sizeof *halves);
    rig->ops->read(rig->backend, value_bytes == sizeof(float) ? (void *)values : halves, page,
                   bytes);
    for (size_t i = 0; i < count && value_bytes != sizeof(float); i++)
        values[i] = moe_from_f16(halves[i]);
}

static void run_kv_store(op_rig *rig, size_t variant) {
    static const float edges[] = {1e9F, -65520, 65519, NAN, 3e-8F, -6e-5F, 1 + 0x1p-11F, -INFINITY};
    rig_sequences(rig, (rig_sequence[]){{0, 70}, {60, 9}, {127, 28}, {0, 0}});
    rig_limit(rig, (moe_limits){0});
    moe_kv cache = {512, 3, variant ? 64 : 21};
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
            keep_page(rig, span->pages[page], next.offset);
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
    moe_kv keys = {256, cache_heads, key_width};
    moe_kv values = latent ? keys : rig_cache_after(rig, keys, cache_heads, value_width);
    rig_pages(rig, values);
    rig_history(rig, keys);
    if (!latent)
        rig_history(rig, values);
    moe_view q = rig_input(rig, heads, key_width, 2), k = rig_input(rig, cache_heads, key_width, 1);
    moe_view v = rig_input(rig, cache_heads, value_width, 1),
             out = rig_output(rig, heads, value_width);
    while (rig_step(rig)) {
        rig->ops->kv_store(rig->backend, keys, rig_now(rig, k));
        if (!latent)
            rig->ops->kv_store(rig->backend, values, rig_now(rig, v));
        if (most)
            rig->ops->attention_selected(
                rig->backend, rig_now(rig, out), rig_now(rig, q), keys, values, shape->scale,
                (moe_selected_groups){groups + rig->first_row * most, most, ratio});
        else
            rig->ops->attention(rig->backend, rig_now(rig, out), rig_now(rig, q), keys, values,
                                shape->scale);
    }
    rig_keep(rig, out);
}

static void run_attention(op_rig *rig, size_t variant) {
    attend(rig, &ATTENTIONS[variant], 0, 1);
}

static void run_attention_selected(op_rig *rig, size_t variant) {
    attend(rig, &SELECTED_ATTENTIONS[variant].shape, SELECTED_ATTENTIONS[variant].most,
           SELECTED_ATTENTIONS[variant].ratio);
}

static void run_convolve(op_rig *rig, size_t variant) {
    static const struct {
        size_t width, kernel_size, dilation;
    } shapes[] = {{531, 4, 1}, {512, 4, 1}, {37, 1, 1}, {70, 2, 1}, {5, 9, 1}, {300, 4, 3}};
    size_t width = shapes[variant].width, kernel_size = shapes[variant].kernel_size, offset = 256;
    size_t dilation = shapes[variant].dilation, history = (kernel_size - 1) * dilation * width;
    rig_sequences(rig, (rig_sequence[]){{0, 2}, {9, 70}, {0, 34}, {5, 1}, {0, 0}});
    rig_limit(rig, (moe_limits){0});
    rig_recurrent(rig, offset, history);
    moe_view in = rig_input(rig, 1, width, 3), out = rig_output(rig, 1, width);
    const float *weights = rig_numbers(rig, width * kernel_size, -1, 1);
    while (rig_step(rig))
        rig->ops->convolve(rig->backend, rig_now(rig, out), rig_now(rig, in), weights, kernel_size,
                           dilation, offset);
    rig_keep(rig, out);
    rig_keep_recurrent(rig, offset, history);
}

static void run_delta_rule(op_rig *rig, size_t variant) {
    static const struct {
        size_t key_heads, heads, key_width, width;
        bool tiled;
    } shapes[] = {{1, 2, 128, 128, false},
                  {2, 6, 19, 75, false},
                  {2, 4, 32, 16, true},
                  {1, 1, 150, 33, true}};
    size_t key_heads = shapes[variant].key_heads, heads = shapes[variant].heads;
    size_t key_width = shapes[variant].key_width, width = shapes[variant].width, offset = 512;
    rig_sequences(rig, (rig_sequence[]){{7, 1}, {0, 70}, {100, 33}, {0, 0}});
    rig_limit(rig, (moe_limits){0});
    rig_recurrent(rig, offset, heads * key_width * width);
    moe_view q = rig_input(rig, key_heads, key_width, 1),
             k = rig_input(rig, key_heads, key_width, 0.01F);
    moe_view v = rig_input(rig, heads, width, 1), out = rig_output(rig, heads, width);
    moe_view a = rig_input(rig, 1, heads, 6), b = rig_input(rig, 1, heads, 4);
    const float *rate = rig_numbers(rig, heads, -0.3F, 0), *bias = rig_numbers(rig, heads, -2, 1);
    rig_set(rig, a, 40, 0, 200);
    rig_set(rig, a, 41, 0, -200);
    while (rig_step(rig)) {
        moe_delta delta = {rig_now(rig, q),
                           rig_now(rig, k),
                           rig_now(rig, v),
                           rig_now(rig, a),
                           rig_now(rig, b),
                           rate,
                           bias,
                           shapes[variant].tiled,
                           offset};
        rig->ops->delta_rule(rig->backend, rig_now(rig, out), &delta);
    }
    rig_keep(rig, out);
    rig_keep_recurrent(rig, offset, heads * key_width * width);
}

static const struct {
    size_t experts;
    bool biased;
    moe_routing routing;
} ROUTERS[] = {
    {64, false, {MOE_SCORE_SOFTMAX, 6, 1, 1, 1, false, 1, NULL}},
    {160, false, {MOE_SCORE_SOFTMAX, 6, 8, 3, 1, false, 16, NULL}},
    {256, true, {MOE_SCORE_SIGMOID, 8, 8, 4, 2, true, 2.5F, NULL}},
    {384, true, {MOE_SCORE_SIGMOID, 8, 1, 1, 1, true, 2.8F, NULL}},
    {517, false, {MOE_SCORE_SOFTMAX, 10, 1, 1, 1, true, 1, NULL}},
    {15, true, {MOE_SCORE_SIGMOID, 6, 5, 2, 2, false, 1, NULL}},
    {384, true, {MOE_SCORE_SQRT_SOFTPLUS, 6, 1, 1, 1, true, 1.5F, NULL}},
    {3, false, {MOE_SCORE_SOFTMAX, 3, 1, 1, 1, true, 1, NULL}},
};

// Of the first `wild_rows`, whose logits are not all numbers, nothing is promised but valid picks.
static void keep_selected(op_rig *rig, const moe_selected_expert *selected, size_t per_row,
                          size_t experts, size_t wild_rows) {
    size_t count = rig->rows * per_row, wild = wild_rows * per_row;
    moe_selected_expert *host = rig_host(rig, count, sizeof *host);
    float *chosen = rig_new_result(rig, count - wild), *weights = rig_new_result(rig, count - wild);
    rig->ops->read(rig->backend, host, selected, count * sizeof *host);
    for (size_t i = 0; i < count; i++)
        if (host[i].expert >= experts || (i % per_row && host[i].expert <= host[i - 1].expert))
            moe_fail(&rig->fault, MOE_FAULT_DEVICE, "pick %zu is out of range or out of order", i);
    for (size_t i = wild; i < count; i++) {
        chosen[i - wild] = (float)host[i].expert;
        weights[i - wild] = host[i].weight;
    }
}

static void run_route(op_rig *rig, size_t variant) {
    size_t experts = ROUTERS[variant].experts;
    moe_routing routing = ROUTERS[variant].routing;
    routing.bias = ROUTERS[variant].biased ? rig_numbers(rig, experts, -1, 0.2F) : NULL;
    rig_plain_rows(rig, 107);
    rig_limit(rig, (moe_limits){.experts = experts, .top_k = routing.top_k});
    moe_view logits = rig_input(rig, 1, experts, 5);
    for (size_t i = 0; i < experts; i++) {
        rig_set(rig, logits, 0, i, NAN);
        rig_set(rig, logits, 1, i, i % 2 ? NAN : INFINITY);
        rig_set(rig, logits, 2, i, -INFINITY);
        rig_set(rig, logits, 3, i, (float)(i % 3)); // ties
    }
    moe_selected_expert *selected = rig_memory(rig, rig->rows * routing.top_k * sizeof *selected);
    while (rig_step(rig))
        rig->ops->route(rig->backend, selected + rig->first_row * routing.top_k,
                        rig_now(rig, logits), &routing);
    keep_selected(rig, selected, routing.top_k, experts, 3);
}

static void run_combine(op_rig *rig, size_t variant) {
    moe_view parts = shaped_input(rig, variant, 1), out = rig_output(rig, 1, parts.width);
    size_t count = parts.rows * parts.heads;
    moe_selected_expert *host = rig_host(rig, count, sizeof *host);
    for (uint32_t i = 0; i < count; i++)
        host[i] = (moe_selected_expert){i, 1 / (float)(i % 13 + 1)};
    const moe_selected_expert *selected = rig_upload(rig, host, count * sizeof *host);
    while (rig_step(rig))
        rig->ops->combine(rig->backend, rig_now(rig, out), rig_now(rig, parts),
                          selected + rig->first_row * parts.heads);
    rig_keep(rig, out);
}

// In the fast precision, back ends round activations to int8 or to half floats, each in its way.
const op_case op_cases[OP_CASES] = {
    {"elementwise", run_elementwise, MOE_COUNT(SHAPES), false, 1e-6F, 0},
    {"gate", run_gate, 2 * MOE_COUNT(SHAPES), false, 2e-6F, 0},
    {"norm", run_norm, MOE_COUNT(SHAPES), false, 2e-6F, 0},
    {"gated_streams", run_gated_streams, MOE_COUNT(SHAPES), false, 4e-6F, 0},
    {"rope", run_rope, 8, false, 2e-6F, 0},
    {"cache_store", run_kv_store, 2, false, 1e-30F, 1e-30F},
    {"attention", run_attention, MOE_COUNT(ATTENTIONS), false, 1e-4F, 2e-2F},
    {"attention_picked", run_attention_selected, MOE_COUNT(SELECTED_ATTENTIONS), false, 1e-4F,
     2e-2F},
    {"convolve", run_convolve, 6, false, 2e-6F, 0},
    {"delta_rule", run_delta_rule, 4, false, 2e-5F, 0},
    {"route", run_route, MOE_COUNT(ROUTERS), false, 1e-5F, 0},
    {"combine", run_combine, MOE_COUNT(SHAPES), false, 1e-6F, 0},
    {"pack", run_quantize_kv, 8, false, 1e-30F, 0},
    {"pool_rows", run_pool_rows, 4, false, 2e-6F, 0},
    {"select_rows", run_select_rows, 5, false, 1e-30F, 0},
    {"window_attention", run_window_attention, 7, false, 1e-4F, 0},
    {"hyper_connections", run_hyper_connections, 4, false, 5e-5F, 0},
    {"note_nonfinite", run_note_nonfinite, 4, false, 1e-30F, 0},
    {"matmul", run_matmul, 3, true, 2e-5F, 2e-2F},
    {"matmul_heads", run_matmul_heads, 0, true, 2e-5F, 2e-2F},
    {"experts", run_experts, 2, true, 2e-5F, 3e-2F},
};

size_t op_variants(const op_case *op) {
    return op->variants + (op->for_each_form ? matrix_forms() : 0);
}
