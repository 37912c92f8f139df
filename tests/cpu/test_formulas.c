// The ops that stay within a row, against float64.
#include "cpu/formulas.h"

static void elementwise(void **state) {
    op_rig *rig = *state;
    rig_plain_rows(rig, 5);
    moe_view x = rig_input(rig, 3, 37, 4), y = rig_input(rig, 3, 37, 1),
             out = rig_output(rig, 3, 37);
    const float *bias = rig_numbers(rig, 37, -1, 1);
    rig->ops->copy(rig->backend, out, x);
    rig->ops->clamp(rig->backend, out, -3, 3);
    rig->ops->scale(rig->backend, out, -1.5F);
    rig->ops->add(rig->backend, out, y, 0.25F);
    rig->ops->add_bias(rig->backend, out, bias);
    for (size_t i = 0; i < numbers(x); i++)
        assert_near(nth(out, i),
                    fmax(-3, fmin(3, nth(x, i))) * -1.5 + 0.25 * nth(y, i) + bias[i % 37], 1e-6);
}

static double activated(moe_activation how, double g) {
    double capped = how.alpha * tanh(g / how.alpha);
    if (how.kind == MOE_ACT_SITU)
        return capped * sigmoid(g);
    g = how.limit > 0 ? fmin(g, how.limit) : g;
    const double results[MOE_ACTIVATION_KINDS] = {
        [MOE_ACT_SILU] = g * sigmoid(g),
        [MOE_ACT_SIGMOID] = sigmoid(g),
        [MOE_ACT_IDENTITY] = g,
        [MOE_ACT_GELU_TANH] = g / 2 * (1 + tanh(sqrt(2 / M_PI) * (g + 0.044715 * g * g * g))),
        [MOE_ACT_GELU] = g / 2 * erfc(-g / sqrt(2)),
        [MOE_ACT_RELU2] = pow(fmax(g, 0), 2),
        [MOE_ACT_SOFT_CAP] = capped,
        [MOE_ACT_SWISH_PLUS_ONE] = g * sigmoid(how.alpha * g)};
    return results[how.kind];
}

static double gated_value(moe_activation how, double u) {
    if (how.limit > 0 && how.kind == MOE_ACT_SITU)
        return how.limit * tanh(u / how.limit);
    u = how.limit > 0 ? fmax(-how.limit, fmin(u, how.limit)) : u;
    return how.kind == MOE_ACT_SWISH_PLUS_ONE ? u + 1 : u;
}

// Where a function rounds the argument of its exponential, its far tail has fewer good digits.
static double activation_error(moe_activation how, double expected) {
    if (how.kind == MOE_ACT_SILU || how.kind == MOE_ACT_SIGMOID)
        return 3e-7 * fabs(expected) + 1e-35;
    return 6e-7 * fabs(expected) + 2e-8;
}

static void activations_and_gates(void **state) {
    op_rig *rig = *state;
    rig_plain_rows(rig, 50);
    moe_view value = rig_input(rig, 3, 37, 2), out = rig_output(rig, 3, 37),
             alone = rig_output(rig, 3, 37);
    for (size_t test = 0; test < 3 * (size_t)ACTIVATIONS; test++) {
        moe_activation how = activations[test / 3];
        moe_view gate = rig_input(rig, 3, test % 3 ? 37 : 1, test % 3 == 1 ? 4 : 100);
        rig->ops->gate(rig->backend, out, value, gate, how);
        rig->ops->copy(rig->backend, alone, value);
        rig->ops->activate(rig->backend, alone, how);
        for (size_t i = 0; i < numbers(out); i++) {
            double expected =
                gated_value(how, nth(value, i)) * activated(how, nth(gate, test % 3 ? i : i / 37));
            assert_near(nth(out, i), expected, activation_error(how, expected));
            expected = activated(how, nth(value, i));
            assert_near(nth(alone, i), expected, activation_error(how, expected));
        }
    }
}

static double normalized(const moe_norm *norm, moe_view in, size_t index) {
    size_t width = in.width, first = index / width * width;
    double mean = 0, sum = 0, factor = norm->factor != 0 ? norm->factor : 1;
    for (size_t i = 0; norm->kind == MOE_NORM_LAYER && i < width; i++)
        mean += nth(in, first + i) / (double)width;
    for (size_t i = 0; i < width; i++)
        sum += pow(nth(in, first + i) - mean, 2);
    factor = norm->kind == MOE_NORM_CLIP ? fmin(1, factor / (sqrt(sum) + norm->epsilon))
                                         : factor / sqrt(sum / (double)width + norm->epsilon);
    size_t place = index % (norm->grouped ? in.heads * width : width);
    return (nth(in, index) - mean) * factor * (norm->weight ? norm->weight[place] : 1) +
           (norm->bias ? norm->bias[place] : 0);
}

static void norms(void **state) {
    op_rig *rig = *state;
    rig_plain_rows(rig, 4);
    moe_view in = rig_input(rig, 2, 131, 0.01F), out = rig_output(rig, 2, 131);
    rig->ops->add_bias(rig->backend, in, rig_numbers(rig, 131, 0, 0.01F)); // a mean
    const float *weight = rig_numbers(rig, 262, -2, 2), *bias = rig_numbers(rig, 262, -1, 1);
    const moe_norm *kinds[] = {&(moe_norm){MOE_NORM_RMS, weight, NULL, false, 1e-5F, 0},
                               &(moe_norm){MOE_NORM_RMS, weight, NULL, true, 1e-5F, 0.25F},
                               &(moe_norm){MOE_NORM_RMS, NULL, NULL, false, 1e-5F, 0},
                               &(moe_norm){MOE_NORM_LAYER, weight, bias, false, 1e-5F, 0},
                               &(moe_norm){MOE_NORM_LAYER, weight, bias, true, 1e-5F, 0},
                               &(moe_norm){MOE_NORM_CLIP, NULL, NULL, false, 1e-3F, 0.05F},
                               &(moe_norm){MOE_NORM_CLIP, NULL, NULL, false, 1e-3F, 5}};
    for (size_t kind = 0; kind < MOE_COUNT(kinds); kind++) {
        const moe_norm *norm = kinds[kind];
        rig->ops->norm(rig->backend, out, in, norm);
        for (size_t i = 0; i < numbers(in); i++)
            assert_near(nth(out, i), normalized(norm, in, i), 1e-6);
    }
}

static void check_depth_query(const moe_stream_attention *how, moe_view out, moe_view streams,
                              size_t row, size_t query) {
    enum { MOST_WIDTH = 64 };
    size_t width = out.width;
    double total = 0, sums[MOST_WIDTH] = {0};
    for (size_t stream = 0; stream < streams.heads; stream++) {
        const float *x = moe_view_at(streams, row, stream);
        double rms = sqrt(squares(x, width) / (double)width + how->epsilon), score = 0;
        for (size_t i = 0; i < width; i++)
            score += x[i] / rms * how->queries[query * width + i] *
                     (how->key_weight ? how->key_weight[i] : 1) * how->scale;
        total += exp(score);
        for (size_t i = 0; i < width; i++)
            sums[i] += exp(score) * x[i] / (how->mixes_normed ? rms : 1);
    }
    for (size_t i = 0; i < width; i++)
        assert_near(moe_view_at(out, row, query)[i], sums[i] / total, 2e-6);
}

static void attention_over_depth(void **state) {
    op_rig *rig = *state;
    rig_plain_rows(rig, 5);
    moe_view streams = rig_input(rig, 9, 37, 3), out = rig_output(rig, 2, 37);
    for (size_t normed = 0; normed < 2; normed++) {
        moe_stream_attention how = {rig_numbers(rig, 74, -1, 1), NULL, 0.3F, 0.01F, normed};
        how.key_weight = normed ? NULL : rig_numbers(rig, 37, -2, 2);
        rig->ops->attend_streams(rig->backend, out, streams, &how);
        for (size_t i = 0; i < out.rows * out.heads; i++)
            check_depth_query(&how, out, streams, i / out.heads, i % out.heads);
    }
}

static void shares_for_reading_alone(void **state) {
    op_rig *rig = *state;
    rig_plain_rows(rig, 5);
    moe_view streams = rig_input(rig, 4, 37, 3), logits = rig_input(rig, 1, 4, 3),
             shares = rig_output(rig, 1, 4);
    moe_sinkhorn how = {rig_numbers(rig, 1, 1, 2), rig_numbers(rig, 4, -1, 1), 0, 0.01F, 0.1F};
    rig->ops->copy(rig->backend, shares, logits);
    rig->ops->stream_shares(rig->backend, shares, streams, &how);
    rig_keep(rig, shares);
    for (size_t i = 0; i < numbers(shares); i++) {
        double mean = 0;
        for (size_t stream = 0; stream < 4; stream++)
            mean += squares(moe_view_at(streams, i / 4, stream), 37) / (4 * 37);
        double logit = nth(logits, i) / sqrt(mean + 0.1) * how.scales[0] + how.bases[i % 4];
        assert_near(nth(shares, i), sigmoid(logit) + 0.01, 3e-7);
    }
}

static void rope(void **state) {
    const size_t half = 19;
    op_rig *rig = *state;
    rig_sequences(rig, (rig_sequence[]){{0, 40}, {999990, 20}, {16000000, 9}, {0, 0}});
    moe_view x = rig_input(rig, 1, 2 * half, 1), angles = rig_output(rig, 1, 2 * half);
    moe_view turned[] = {rig_output(rig, 1, 2 * half), rig_output(rig, 1, 2 * half)};
    const float *frequencies = rig_numbers(rig, half, 0, 1);
    assert_true(rig_step(rig));
    rig->ops->rope_angles(rig->backend, angles, frequencies, 1.25F, 0);
    for (moe_pairs pairs = MOE_PAIRS_HALVES; pairs <= MOE_PAIRS_ADJACENT; pairs++) {
        rig->ops->copy(rig->backend, turned[pairs], x);
        rig->ops->rope(rig->backend, turned[pairs], angles, pairs);
        for (size_t pair = 0; pair < rig->rows * half; pair++) {
            size_t row = pair / half, i = pair % half, start = row * 2 * half;
            const moe_span *span = &rig->spans[(row >= 40) + (row >= 60)];
            double angle = (float)(span->position + row - span->first_row) * frequencies[i];
            double c = 1.25 * cos(angle), s = 1.25 * sin(angle);
            assert_near(nth(angles, start + i), c, 6e-8);
            assert_near(nth(angles, start + half + i), s, 6e-8);
            size_t a = start + (pairs == MOE_PAIRS_HALVES ? i : 2 * i);
            size_t b = a + (pairs == MOE_PAIRS_HALVES ? half : 1);
            assert_near(nth(turned[pairs], a), nth(x, a) * c - nth(x, b) * s, 3e-7);
            assert_near(nth(turned[pairs], b), nth(x, b) * c + nth(x, a) * s, 3e-7);
        }
    }
}

static void work_beyond_the_limits_is_an_error(void **state) {
    op_rig *rig = *state;
    moe_error error = {0};
    moe_routing routing = {MOE_SCORE_SOFTMAX, 1, 1, 1, 1, false, 1, .bias = NULL};
    rig_plain_rows(rig, 1);
    rig->ops->route(rig->backend, &(moe_selected_expert){0}, rig_input(rig, 1, 8, 1), &routing);
    assert_false(rig->ops->join(rig->backend, &error));
    assert_error_says(&error, "route needs");
    assert_true(rig->ops->join(rig->backend, &error));
}

static size_t count_ahead(const double *ranks, size_t count, size_t index) {
    size_t ahead = 0;
    for (size_t i = 0; i < count; i++)
        ahead += ranks[i] > ranks[index] || (ranks[i] == ranks[index] && i < index);
    return ahead;
}

static void check_selected(const moe_selected_expert *selected, const float *logits,
                           const moe_routing *routing) {
    enum { EXPERTS = 520 };
    double scores[EXPERTS], ranks[EXPERTS], group_ranks[EXPERTS] = {0}, total = 0, selected_sum = 0;
    size_t size = EXPERTS / routing->groups;
    for (size_t i = 0; i < EXPERTS; i++)
        total += exp((double)logits[i]);
    for (size_t i = 0; i < EXPERTS; i++) {
        scores[i] = routing->scoring == MOE_SCORE_SOFTMAX ? exp((double)logits[i]) / total
                                                          : sigmoid(logits[i]);
        ranks[i] = scores[i] + (routing->bias ? routing->bias[i] : 0);
    }
    for (size_t i = 0; i < EXPERTS; i++)
        if (count_ahead(ranks + i / size * size, size, i % size) < routing->group_best)
            group_ranks[i / size] += ranks[i];
    for (size_t i = 0; i < EXPERTS; i++)
        if (count_ahead(group_ranks, routing->groups, i / size) >= routing->groups_kept)
            ranks[i] = -INFINITY;
    for (size_t i = 0, place = 0; i < EXPERTS; i++) {
        if (count_ahead(ranks, EXPERTS, i) < routing->top_k) {
            assert_int_equal(selected[place++].expert, i);
            selected_sum += scores[i];
        }
    }
    for (size_t i = 0; i < routing->top_k; i++) {
        double expected =
            scores[selected[i].expert] / (routing->normalize ? selected_sum : 1) * routing->scale;
        assert_near(selected[i].weight, expected, 1e-6 * expected);
    }
}

static void route_and_combine(void **state) {
    op_rig *rig = *state;
    const moe_routing routings[] = {
        {MOE_SCORE_SOFTMAX, 8, 1, 1, 1, true, 1, .bias = NULL},
        {MOE_SCORE_SOFTMAX, 8, 8, 3, 1, false, 16, .bias = NULL},
        {MOE_SCORE_SIGMOID, 8, 10, 4, 2, true, 2.5F, .bias = rig_numbers(rig, 520, -1.5F, -1)},
    };
    rig_plain_rows(rig, 20);
    rig_limit(rig, (moe_limits){.experts = 520, .top_k = 8});
    moe_view logits = rig_input(rig, 1, 520, 4), parts = rig_input(rig, 8, 37, 1),
             out = rig_output(rig, 1, 37);
    moe_selected_expert selected[20][8];
    for (size_t i = 0; i < logits.width; i++)
        rig_set(rig, logits, 0, i, (float)(i % 100 == 99)); // ties
    for (size_t i = 0; i < MOE_COUNT(routings); i++) {
        rig->ops->route(rig->backend, (moe_selected_expert *)selected, logits, &routings[i]);
        for (size_t row = 0; row < rig->rows; row++)
            check_selected(selected[row], moe_view_at(logits, row, 0), &routings[i]);
    }
    rig->ops->combine(rig->backend, out, parts, (moe_selected_expert *)selected);
    for (size_t i = 0; i < numbers(out); i++) {
        double sum = 0;
        for (size_t place = 0; place < 8; place++)
            sum +=
                (double)selected[i / 37][place].weight * moe_view_at(parts, i / 37, place)[i % 37];
        assert_near(nth(out, i), sum, 1e-6);
    }
}

static void given_experts_with_their_own_scales(void **state) {
    static const uint32_t given[] = {7, 0, 3, 5, 6, 4}, sorted[] = {0, 3, 7, 4, 5, 6};
    op_rig *rig = *state;
    rig_plain_rows(rig, 2);
    rig_limit(rig, (moe_limits){.experts = 8, .top_k = 3});
    moe_view logits = rig_input(rig, 1, 8, 4);
    moe_routing routing = {MOE_SCORE_SIGMOID,         3,    1, 1, 1, true, 2, NULL,
                           rig_numbers(rig, 8, 1, 2), given};
    moe_selected_expert selected[6];
    rig->ops->route(rig->backend, selected, logits, &routing);
    for (size_t i = 0; i < 6; i++) {
        const float *row = moe_view_at(logits, i / 3, 0);
        double sum = 0;
        for (size_t j = i / 3 * 3; j < i / 3 * 3 + 3; j++)
            sum += sigmoid(row[given[j]]);
        assert_int_equal(selected[i].expert, sorted[i]);
        assert_near(selected[i].weight,
                    sigmoid(row[sorted[i]]) / sum * 2 * routing.expert_scales[sorted[i]], 1e-6);
    }
}

static double affine(const moe_matrix *matrix, moe_bias bias, size_t row, const double *in) {
    float weights[64], offset = 0;
    moe_dequantize_row(matrix, row, weights);
    moe_matrix column = {
        .rows = matrix->rows, .cols = 1, .encoding = bias.encoding, .plane = {bias.data}};
    moe_dequantize_row(&column, row, &offset);
    double sum = offset;
    for (size_t i = 0; i < matrix->cols; i++)
        sum += weights[i] * in[i];
    return sum;
}

static void check_expert(const moe_expert *e, moe_activation how, const float *out,
                         const float *in) {
    double x[64] = {0}, hidden[64] = {0};
    for (size_t i = 0; i < e->up.cols; i++)
        x[i] = in[i];
    for (size_t i = 0; i < e->down.cols; i++) {
        double up = affine(&e->up, e->up_bias, e->interleaved ? 2 * i + 1 : i, x);
        if (e->interleaved)
            hidden[i] = activated(how, affine(&e->up, e->up_bias, 2 * i, x)) * gated_value(how, up);
        else if (e->gate.rows)
            hidden[i] = activated(how, affine(&e->gate, e->gate_bias, i, x)) * gated_value(how, up);
        else
            hidden[i] = activated(how, up);
    }
    for (size_t i = 0; i < e->down.rows; i++)
        assert_near(out[i], affine(&e->down, e->down_bias, i, hidden), 4e-6);
}

static void experts_of_every_form(void **state) {
    enum { WIDTH = 37, SIZE = 43 };
    static const uint32_t places[] = {0, 1, 2};
    op_rig *rig = *state;
    rig_plain_rows(rig, MOE_COUNT(places));
    rig_limit(rig,
              (moe_limits){.top_k = 1, .expert_input = WIDTH, .expert_intermediate_size = SIZE});
    moe_view in = rig_input(rig, 1, WIDTH, 1), out = rig_output(rig, 1, WIDTH);
    for (size_t test = 0; test < 3 * (size_t)ACTIVATIONS; test++) {
        moe_expert e = {.interleaved = test % 3 == 1};
        if (test % 3 == 0) {
            e.gate = *rig_matrix(rig, (moe_matrix){SIZE, WIDTH, .encoding = MOE_BF16});
            e.gate_bias = random_bias(rig, SIZE, test / 3);
        }
        e.up = *rig_matrix(
            rig, (moe_matrix){e.interleaved ? 2 * SIZE : SIZE, WIDTH, .encoding = MOE_F16});
        e.down = *rig_matrix(rig, (moe_matrix){WIDTH, SIZE, .encoding = MOE_F32});
        e.up_bias = random_bias(rig, e.up.rows, test / 3 + 1);
        e.down_bias = random_bias(rig, WIDTH, test / 3 + 2);
        rig->ops->experts(rig->backend, out, in, &(moe_expert_job){e, places, in.rows}, 1,
                          activations[test / 3]);
        for (size_t row = 0; row < in.rows; row++)
            check_expert(&e, activations[test / 3], moe_view_at(out, row, 0),
                         moe_view_at(in, row, 0));
    }
}

static void blocks_are_aligned_and_readable(void **state) {
    op_rig *rig = *state;
    size_t bytes = 2 * MOE_MIB + 5;
    void *block = rig->ops->allocate(rig->backend, bytes);
    assert_non_null(block);
    assert_int_equal((uintptr_t)block % 4096, 0);
    assert_true(moe_cpu_memory_rate(rig->backend, block, bytes) > 0);
    rig->ops->release(rig->backend, block, bytes);
}

static void an_unknown_instruction_set_is_refused(void **state) {
    (void)state;
    moe_error error = {0};
    assert_null(moe_cpu_create(pool, MOE_PRECISION_F32, "sse9", &error));
    assert_error_says(&error, "'sse9'");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        WITH(open_f32, elementwise),
        WITH(open_f32, activations_and_gates),
        WITH(open_f32, norms),
        WITH(open_f32, attention_over_depth),
        WITH(open_f32, shares_for_reading_alone),
        WITH(open_f32, rope),
        WITH(open_f32, route_and_combine),
        WITH(open_f32, given_experts_with_their_own_scales),
        WITH(open_f32, experts_of_every_form),
        WITH(open_f32, work_beyond_the_limits_is_an_error),
        WITH(open_f32, blocks_are_aligned_and_readable),
        cmocka_unit_test(an_unknown_instruction_set_is_refused),
    };
    return run_formulas(tests, MOE_COUNT(tests));
}
