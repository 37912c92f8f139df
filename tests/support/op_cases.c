#include "support/op_cases.h"

#include <math.h>

#include "base/numbers.h"
#include "support/random_matrix.h"
#include "support/testing.h"

static const struct {
    size_t rows, heads, width;
} SHAPES[] = {{107, 1, 1}, {107, 3, 37}, {40, 5, 128}, {35, 1, 2053}};

enum { NORMS = 6 };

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

const moe_activation activations[ACTIVATIONS] = {
    {MOE_ACT_SILU, 0, 0},      {MOE_ACT_SIGMOID, 0, 0},
    {MOE_ACT_SILU, 0.75F, 0},  {MOE_ACT_IDENTITY, 0, 0},
    {MOE_ACT_GELU_TANH, 0, 0}, {MOE_ACT_RELU2, 0, 0},
    {MOE_ACT_SOFT_CAP, 0, 30}, {MOE_ACT_SWISH_PLUS_ONE, 0.75F, 1.702F},
    {MOE_ACT_SITU, 1.5F, 4},   {MOE_ACT_SITU, 0, 0.5F},
    {MOE_ACT_GELU, 0, 0}};

// The first two on every shape, and the rest on one that is ragged and one that is not.
static void run_gate(op_rig *rig, size_t variant) {
    size_t which = variant / 2 % ACTIVATIONS;
    moe_view value =
        shaped_input(rig, variant / 2 < ACTIVATIONS ? 1 + variant % 2 : variant % 2 * 3, 2);
    moe_activation kind = activations[which];
    moe_view wide = rig_input(rig, value.heads, value.width, 12),
             narrow = rig_input(rig, value.heads, 1, 6),
             alone = rig_input(rig, value.heads, value.width, 12);
    rig_set(rig, wide, 0, 0, -1000);
    rig_set(rig, wide, 1, 0, -88);
    rig_set(rig, wide, 2, 0, 100);
    while (rig_step(rig)) {
        moe_view now = rig_now(rig, value);
        rig->ops->gate(rig->backend, rig_now(rig, wide), now, rig_now(rig, wide), kind);
        rig->ops->gate(rig->backend, now, now, rig_now(rig, narrow), kind);
        rig->ops->activate(rig->backend, rig_now(rig, alone), kind);
    }
    rig_keep(rig, alone);
    rig_keep(rig, wide);
    rig_keep(rig, value);
}

static void run_norm(op_rig *rig, size_t variant) {
    moe_view in = shaped_input(rig, variant % MOE_COUNT(SHAPES), 0.01F),
             out = rig_output(rig, in.heads, in.width);
    const float *weight = rig_numbers(rig, in.heads * in.width, -2, 2);
    const float *bias = rig_numbers(rig, in.heads * in.width, -1, 1);
    const moe_norm *norms[NORMS] = {&(moe_norm){MOE_NORM_RMS, weight, NULL, false, 1e-6F, 0},
                                    &(moe_norm){MOE_NORM_RMS, weight, NULL, true, 1e-6F, 0.3F},
                                    &(moe_norm){MOE_NORM_RMS, NULL, NULL, false, 1e-6F, 0},
                                    &(moe_norm){MOE_NORM_LAYER, weight, bias, false, 1e-6F, 0},
                                    &(moe_norm){MOE_NORM_LAYER, NULL, bias, true, 1e-6F, 0},
                                    &(moe_norm){MOE_NORM_CLIP, NULL, NULL, false, 1e-6F, 0.035F}};
    moe_norm norm = *norms[variant / MOE_COUNT(SHAPES)], in_place = norm;
    in_place.epsilon = 1e-4F;
    while (rig_step(rig)) {
        rig->ops->norm(rig->backend, rig_now(rig, out), rig_now(rig, in), &norm);
        rig->ops->norm(rig->backend, rig_now(rig, in), rig_now(rig, in), &in_place);
    }
    rig_keep(rig, out);
    rig_keep(rig, in);
}

static void run_attend_streams(op_rig *rig, size_t variant) {
    moe_view streams = shaped_input(rig, variant, 3);
    moe_view out = rig_output(rig, 1 + variant, streams.width);
    moe_stream_attention attention = {rig_numbers(rig, out.heads * out.width, -1, 1), NULL, 0.3F,
                                      1e-6F, variant > 1};
    attention.key_weight = variant % 2 ? rig_numbers(rig, out.width, -2, 2) : NULL;
    while (rig_step(rig))
        rig->ops->attend_streams(rig->backend, rig_now(rig, out), rig_now(rig, streams),
                                 &attention);
    rig_keep(rig, out);
}

static void run_gated_streams(op_rig *rig, size_t variant) {
    moe_view streams = shaped_input(rig, variant, 3);
    size_t heads = streams.heads, width = streams.width;
    moe_view normed = rig_output(rig, heads, width), mixed = rig_output(rig, 1, width);
    moe_view gates = rig_input(rig, heads, width, 6), shares = rig_input(rig, 1, heads, 6);
    const float *weight = rig_numbers(rig, heads * width, -2, 2);
    while (rig_step(rig)) {
        rig->ops->norm(rig->backend, rig_now(rig, normed), rig_now(rig, streams),
                       &(moe_norm){MOE_NORM_RMS, weight, NULL, true, 1e-6F, 0.3F});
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

static void run_scale_by_position(op_rig *rig, size_t variant) {
    rig_sequences(rig, (rig_sequence[]){{0, 70}, {999990, 20}, {8180, 17}, {0, 0}});
    rig_limit(rig, (moe_limits){0});
    moe_view x = rig_input(rig, 3, variant ? 128 : 37, 1);
    while (rig_step(rig))
        rig->ops->scale_by_position(rig->backend, rig_now(rig, x), 0.1F, variant ? 8192 : 30);
    rig_keep(rig, x);
}

static const struct {
    size_t experts;
    bool biased;
    moe_routing routing;
} ROUTERS[] = {
    {64, false, {MOE_SCORE_SOFTMAX, 6, 1, 1, 1, false, 1, .bias = NULL}},
    {160, false, {MOE_SCORE_SOFTMAX, 6, 8, 3, 1, false, 16, .bias = NULL}},
    {256, true, {MOE_SCORE_SIGMOID, 8, 8, 4, 2, true, 2.5F, .bias = NULL}},
    {384, true, {MOE_SCORE_SIGMOID, 8, 1, 1, 1, true, 2.8F, .bias = NULL}},
    {517, false, {MOE_SCORE_SOFTMAX, 10, 1, 1, 1, true, 1, .bias = NULL}},
    {15, true, {MOE_SCORE_SIGMOID, 6, 5, 2, 2, false, 1, .bias = NULL}},
    {384, true, {MOE_SCORE_SQRT_SOFTPLUS, 6, 1, 1, 1, true, 1.5F, .bias = NULL}},
    {3, false, {MOE_SCORE_SOFTMAX, 3, 1, 1, 1, true, 1, .bias = NULL}},
};

// Of the first `wild_rows`, whose logits are not all numbers, nothing is promised but valid
// experts.
static void keep_selected(op_rig *rig, const moe_selected_expert *selected, size_t per_row,
                          size_t experts, size_t wild_rows) {
    size_t count = rig->rows * per_row, wild = wild_rows * per_row;
    moe_selected_expert *host = rig_host(rig, count, sizeof *host);
    float *chosen = rig_new_result(rig, count - wild), *weights = rig_new_result(rig, count - wild);
    rig->ops->read(rig->backend, host, selected, count * sizeof *host);
    for (size_t i = 0; i < count; i++)
        if (host[i].expert >= experts || (i % per_row && host[i].expert <= host[i - 1].expert))
            moe_fail(&rig->error, MOE_ERROR_DEVICE, "selection %zu is out of range or out of order",
                     i);
    for (size_t i = wild; i < count; i++) {
        chosen[i - wild] = (float)host[i].expert;
        weights[i - wild] = host[i].weight;
    }
}

static void run_route(op_rig *rig, size_t variant) {
    bool again = variant >= MOE_COUNT(ROUTERS);
    variant %= MOE_COUNT(ROUTERS);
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
    // Beyond the list, each router comes again with a scale for each expert, and some with given
    // experts.
    uint32_t *given = rig_host(rig, rig->rows * routing.top_k, sizeof *given);
    for (size_t row = 0, i = 0; row < rig->rows; row++)
        for (size_t left = routing.top_k; left > 0; left--)
            given[i++] = (uint32_t)((row * 7 + left) % moe_max(experts, 1));
    given = rig_upload(rig, given, rig->rows * routing.top_k * sizeof *given);
    routing.expert_scales = again ? rig_numbers(rig, experts, 0.5F, 2) : NULL;
    while (rig_step(rig)) {
        routing.given = again && variant % 2 ? given + rig->first_row * routing.top_k : NULL;
        rig->ops->route(rig->backend, selected + rig->first_row * routing.top_k,
                        rig_now(rig, logits), &routing);
    }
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
    {"gate", run_gate, 2 * ACTIVATIONS + 4, false, 2e-6F, 0},
    {"norm", run_norm, NORMS *MOE_COUNT(SHAPES), false, 2e-6F, 0},
    {"gated_streams", run_gated_streams, MOE_COUNT(SHAPES), false, 4e-6F, 0},
    {"attend_streams", run_attend_streams, MOE_COUNT(SHAPES), false, 1e-5F, 0},
    {"rope", run_rope, 8, false, 2e-6F, 0},
    {"scale_by_position", run_scale_by_position, 2, false, 1e-6F, 0},
    {"kv_store", run_kv_store, 2, false, 1e-30F, 1e-30F},
    {"attention", run_attention, DENSE_ATTENTION_CASES, false, 1e-4F, 2e-2F},
    {"sparse_attention", run_sparse_attention, SPARSE_ATTENTION_CASES, false, 1e-4F, 2e-2F},
    {"local_attention", run_local_attention, LOCAL_ATTENTION_CASES, false, 1e-4F, 2e-2F},
    {"bidirectional_attention", run_bidirectional_attention, 2, false, 1e-4F, 2e-2F},
    {"int8_kv_store", run_int8_kv_store, 2, false, 1e-30F, 1e-30F},
    {"int16_kv_store", run_int16_kv_store, 2, false, 1e-30F, 1e-30F},
    {"int16_attention", run_int16_attention, INT8_ATTENTION_CASES, false, 1e-4F, 2e-2F},
    {"int8_attention", run_int8_attention, INT8_ATTENTION_CASES, false, 1e-4F, 2e-2F},
    {"convolve", run_convolve, CONVOLUTION_CASES, false, 2e-6F, 0},
    {"delta_rule", run_delta_rule, 2 * (size_t)STATE_SHAPES, false, 2e-5F, 0},
    {"ssm_scan", run_ssm_scan, STATE_SHAPES, false, 2e-5F, 0},
    {"route", run_route, 2 * MOE_COUNT(ROUTERS), false, 1e-5F, 0},
    {"combine", run_combine, MOE_COUNT(SHAPES), false, 1e-6F, 0},
    {"quantize_kv", run_quantize_kv, 8, false, 1e-30F, 0},
    {"pool_rows", run_pool_rows, 7, false, 2e-6F, 0},
    {"select_rows", run_select_rows, 5, false, 1e-30F, 0},
    {"compressed_attention", run_compressed_attention, 8, false, 1e-4F, 0},
    {"hyper_connections", run_hyper_connections, 4, false, 5e-5F, 0},
    {"note_nonfinite", run_note_nonfinite, 4, false, 1e-30F, 0},
    {"matmul", run_matmul, 3, true, 2e-5F, 2e-2F},
    {"matmul_heads", run_matmul_heads, 0, true, 2e-5F, 2e-2F},
    {"experts", run_experts, 2, true, 2e-5F, 3e-2F},
    {"expert_forms", run_expert_forms, EXPERT_FORMS, false, 2e-5F, 3e-2F},
};

size_t op_variants(const op_case *op) {
    return op->variants + (op->for_each_form ? matrix_forms() : 0);
}
