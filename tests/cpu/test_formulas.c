// The scalar back end against each op's plain formula in float64. The conformance suite holds
// every other back end to this one.
#include <stdlib.h>

#include "backends/cpu/cpu.h"
#include "base/minifloat.h"
#include "base/numbers.h"
#include "support/op_rig.h"
#include "support/testing.h"

static moe_pool *pool;

static int open_with(void **state, moe_precision precision) {
    static op_rig rig;
    moe_fault fault = {0};
    rig_open(&rig, moe_cpu_create(pool, precision, "scalar", &fault), RIG_ROWS);
    *state = &rig;
    return 0;
}

static int open_f32(void **state) {
    return open_with(state, MOE_PRECISION_F32);
}

static int open_fast(void **state) {
    return open_with(state, MOE_PRECISION_FAST);
}

static int close_rig(void **state) {
    op_rig *rig = *state;
    rig_close(rig);
    rig->ops->destroy(rig->backend);
    return moe_failed(&rig->fault);
}

#define assert_near(got, expected, tolerance)                                \
    do {                                                                     \
        if (!(fabs((got) - (expected)) <= (tolerance)))                      \
            fail_msg("%.9g is not %.9g", (double)(got), (double)(expected)); \
    } while (0)

// Number `index` of a view, counting through heads and rows.
static double nth(moe_view view, size_t index) {
    size_t head = index / view.width;
    return moe_view_at(view, head / view.heads, head % view.heads)[index % view.width];
}

static size_t numbers(moe_view view) {
    return view.rows * view.heads * view.width;
}

static double sigmoid(double x) {
    return 1 / (1 + exp(-x));
}

static double squares(const float *x, size_t width) {
    double sum = 0;
    for (size_t i = 0; i < width; i++)
        sum += (double)x[i] * x[i];
    return sum;
}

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

static void gates(void **state) {
    op_rig *rig = *state;
    rig_plain_rows(rig, 100);
    moe_view value = rig_input(rig, 3, 37, 2), out = rig_output(rig, 3, 37);
    for (size_t test = 0; test < 4; test++) {
        moe_view gate = rig_input(rig, 3, test < 2 ? 37 : 1, 100);
        moe_gate kind = test % 2 ? MOE_GATE_SILU : MOE_GATE_SIGMOID;
        rig->ops->gate(rig->backend, out, value, gate, kind);
        for (size_t i = 0; i < numbers(out); i++) {
            double g = nth(gate, test < 2 ? i : i / 37);
            double expected = nth(value, i) * sigmoid(g) * (kind == MOE_GATE_SILU ? g : 1);
            assert_near(nth(out, i), expected, 3e-7 * fabs(expected) + 1e-35);
        }
    }
}

static void norm(void **state) {
    op_rig *rig = *state;
    rig_plain_rows(rig, 4);
    moe_view in = rig_input(rig, 2, 531, 0.01F), out = rig_output(rig, 2, 531);
    const float *weight = rig_numbers(rig, 531, -2, 2);
    rig->ops->norm(rig->backend, out, in, weight, 1e-5F);
    for (size_t i = 0; i < numbers(in); i++) {
        double mean = squares(moe_view_at(in, i / 531 / 2, i / 531 % 2), 531) / 531;
        assert_near(nth(out, i), nth(in, i) / sqrt(mean + 1e-5) * weight[i % 531], 1e-6);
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

static double cached(const op_rig *rig, moe_kv cache, size_t head, size_t position, size_t i) {
    const void *array = (char *)rig->sequences->pages[position / MOE_PAGE_POSITIONS] + cache.offset;
    size_t index = (head * MOE_PAGE_POSITIONS + position % MOE_PAGE_POSITIONS) * cache.width + i;
    return rig->backend->precision == MOE_PRECISION_F32
               ? ((const float *)array)[index]
               : moe_from_f16(((const uint16_t *)array)[index]);
}

static void half_floats_round_and_saturate(void **state) {
    static const float in[] = {1e9F, -INFINITY, 65520, 1 + 0x1p-11F, 1 + 0x3p-11F, 0x1.8p-25F, NAN};
    static const float expected[] = {65504, -65504, 65504, 1, 1 + 0x1p-9F, 0x1p-24F};
    op_rig *rig = *state;
    moe_kv cache = {256, 1, MOE_COUNT(in)};
    rig_sequences(rig, (rig_sequence[]){{70, 1}, {0, 0}});
    rig_pages(rig, cache);
    while (rig_step(rig))
        rig->ops->kv_store(rig->backend, cache, moe_view_of((float *)in, 1, cache.width));
    for (size_t i = 0; i < MOE_COUNT(expected); i++)
        assert_near(cached(rig, cache, 0, 70, i), expected[i], 0);
    assert_true(isnan(cached(rig, cache, 0, 70, MOE_COUNT(expected))));
}

// `hidden`, if there is one, marks the positions that are not attended to.
static void check_query(op_rig *rig, const float *out, size_t width, const float *q, moe_kv keys,
                        moe_kv values, size_t head, size_t position, const bool *hidden) {
    double total = 0, *sums = rig_host(rig, width, sizeof *sums);
    for (size_t key = 0; key <= position; key++) {
        double score = 0;
        for (size_t i = 0; i < keys.width; i++)
            score += q[i] * cached(rig, keys, head, key, i);
        double weight = hidden && hidden[key] ? 0 : exp(0.5 * score);
        total += weight;
        for (size_t i = 0; i < width; i++)
            sums[i] += weight * cached(rig, values, head, key, i);
    }
    for (size_t i = 0; i < width; i++)
        assert_near(out[i], sums[i] / total, 4e-6);
}

// The last row's key and value are NaN, which no earlier row may notice.
static void check_attention(op_rig *rig, rig_sequence sequence, bool latent) {
    const size_t heads = 6, group = 3, key_width = 75, width = 67;
    rig_sequences(rig, (rig_sequence[]){sequence, {0, 0}});
    rig_limit(rig, (moe_limits){.heads = heads, .key_width = key_width, .value_width = width});
    moe_kv keys = {512, heads / group, key_width};
    moe_kv values = latent ? keys : rig_cache_after(rig, keys, keys.heads, width);
    rig_pages(rig, values);
    rig_history(rig, keys);
    rig_history(rig, values);
    moe_view q = rig_input(rig, heads, key_width, 2), k = rig_input(rig, keys.heads, key_width, 1);
    moe_view v = latent ? k : rig_input(rig, keys.heads, width, 1),
             out = rig_output(rig, heads, width);
    rig_set(rig, k, sequence.rows - 1, 0, NAN);
    rig_set(rig, v, sequence.rows - 1, 0, NAN);
    while (rig_step(rig)) {
        rig->ops->kv_store(rig->backend, keys, k);
        rig->ops->kv_store(rig->backend, values, v);
        rig->ops->attention(rig->backend, out, q, keys, values, 0.5F);
    }
    assert_true(isnan(*moe_view_at(out, sequence.rows - 1, 0)));
    for (size_t row = 0; row + 1 < sequence.rows; row++) {
        assert_near(cached(rig, keys, 1, sequence.position + row, 7), moe_view_at(k, row, 1)[7],
                    0x1p-12);
        for (size_t head = 0; head < heads; head++)
            check_query(rig, moe_view_at(out, row, head), width, moe_view_at(q, row, head), keys,
                        values, head / group, sequence.position + row, NULL);
    }
}

static void attention(void **state) {
    check_attention(*state, (rig_sequence){0, 135}, false);
    check_attention(*state, (rig_sequence){2300, 7}, true);
}

// Every row picks the groups 1, 3, 5 and so on, of three positions each.
static void attention_over_picked_groups(void **state) {
    enum { MOST = 30, RATIO = 3, FIRST = 200, ROWS = 7, WIDTH = 67 };
    op_rig *rig = *state;
    rig_sequences(rig, (rig_sequence[]){{FIRST, ROWS}, {0, 0}});
    rig_limit(rig, (moe_limits){.heads = 2, .key_width = WIDTH, .value_width = WIDTH});
    moe_kv cache = {0, 1, WIDTH};
    rig_pages(rig, cache);
    rig_history(rig, cache);
    moe_view q = rig_input(rig, 2, WIDTH, 2), out = rig_output(rig, 2, WIDTH);
    uint32_t groups[ROWS * MOST];
    for (uint32_t i = 0; i < MOE_COUNT(groups); i++)
        groups[i] = i % MOST * 2 + 1;
    while (rig_step(rig)) {
        rig->ops->kv_store(rig->backend, cache, rig_input(rig, 1, WIDTH, 1));
        rig->ops->attention_selected(rig->backend, out, q, cache, cache, 0.5F,
                                     (moe_selected_groups){groups, MOST, RATIO});
    }
    for (size_t row = 0; row < ROWS; row++) {
        bool hidden[FIRST + ROWS] = {0};
        for (size_t key = 0; key < moe_round_down(FIRST + row + 1, RATIO); key++)
            hidden[key] = key / RATIO % 2 == 0 || key / RATIO / 2 >= MOST;
        check_query(rig, moe_view_at(out, row, 1), WIDTH, moe_view_at(q, row, 1), cache, cache, 0,
                    FIRST + row, hidden);
    }
}

static void work_beyond_the_limits_is_a_fault(void **state) {
    op_rig *rig = *state;
    moe_fault fault = {0};
    moe_routing routing = {MOE_SCORE_SOFTMAX, 1, 1, 1, 1, false, 1, NULL};
    rig_plain_rows(rig, 1);
    rig->ops->route(rig->backend, &(moe_selected_expert){0}, rig_input(rig, 1, 8, 1), &routing);
    assert_false(rig->ops->join(rig->backend, &fault));
    assert_fault_says(&fault, "route needs");
    assert_true(rig->ops->join(rig->backend, &fault));
}

static void convolve(void **state) {
    const size_t width = 300, kernel_size = 4, rows = 21;
    op_rig *rig = *state;
    rig_plain_rows(rig, rows);
    rig_recurrent(rig, 256, (kernel_size - 1) * width);
    moe_view in = rig_input(rig, 1, width, 2), out = rig_output(rig, 1, width);
    const float *weights = rig_numbers(rig, width * kernel_size, -1, 1);
    while (rig_step(rig))
        rig->ops->convolve(rig->backend, out, in, weights, kernel_size, 1, 256);
    for (size_t i = 0; i < numbers(in); i++) {
        double sum = 0;
        for (size_t back = 0; back < kernel_size && back <= i / width; back++)
            sum += weights[i % width * kernel_size + kernel_size - 1 - back] *
                   nth(in, i - back * width);
        assert_near(nth(out, i), sum * sigmoid(sum), 2e-6);
    }
    rig_keep_recurrent(rig, 256, (kernel_size - 1) * width);
    for (size_t i = 0; i < rig->results->count; i++)
        assert_near(rig->results->values[i], nth(in, (rows - kernel_size + 1) * width + i), 0);
}

// One column of one head's state, through all the rows.
static void check_delta_column(op_rig *rig, const moe_delta *d, moe_view out, size_t head,
                               size_t column) {
    size_t key_head = d->tiled_heads ? head % 2 : head / 3, width = d->k.width;
    double *s = rig_host(rig, width, sizeof *s);
    for (size_t row = 0; row < out.rows; row++) {
        const float *q = moe_view_at(d->q, row, key_head), *k = moe_view_at(d->k, row, key_head);
        double q_length = sqrt(squares(q, width) + 1e-6), k_length = sqrt(squares(k, width) + 1e-6);
        double a = moe_view_at(d->a, row, 0)[head], recalled = 0, result = 0;
        for (size_t i = 0; i < width; i++) {
            s[i] *= exp(d->decay_rate[head] * log1p(exp(a + d->decay_bias[head])));
            recalled += s[i] * k[i] / k_length;
        }
        double change = sigmoid(moe_view_at(d->b, row, 0)[head]) *
                        (moe_view_at(d->v, row, head)[column] - recalled);
        for (size_t i = 0; i < width; i++) {
            s[i] += k[i] / k_length * change;
            result += s[i] * q[i] / q_length / sqrt((double)width);
        }
        assert_near(moe_view_at(out, row, head)[column], result, 2e-7);
    }
    for (size_t i = 0; i < width; i++)
        assert_near(rig->results->values[(head * width + i) * out.width + column], s[i], 1e-6);
}

static void delta_rule(void **state) {
    const size_t heads = 6, key_width = 19, width = 11;
    op_rig *rig = *state;
    rig_plain_rows(rig, 70);
    moe_view out = rig_output(rig, heads, width);
    moe_delta d = {rig_input(rig, 2, key_width, 1),
                   rig_input(rig, 2, key_width, 0.001F),
                   rig_input(rig, heads, width, 1),
                   rig_input(rig, 1, heads, 12),
                   rig_input(rig, 1, heads, 4),
                   rig_numbers(rig, heads, -0.5F, 0),
                   rig_numbers(rig, heads, -2, 2),
                   false,
                   256};
    for (size_t tiled = 0; tiled < 2; tiled++) {
        d.tiled_heads = tiled;
        rig_recurrent(rig, d.state_offset, heads * key_width * width);
        while (rig_step(rig))
            rig->ops->delta_rule(rig->backend, out, &d);
        rig_keep_recurrent(rig, d.state_offset, heads * key_width * width);
        for (size_t i = 0; i < heads * width; i++)
            check_delta_column(rig, &d, out, i / width, i % width);
    }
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
        {MOE_SCORE_SOFTMAX, 8, 1, 1, 1, true, 1, NULL},
        {MOE_SCORE_SOFTMAX, 8, 8, 3, 1, false, 16, NULL},
        {MOE_SCORE_SIGMOID, 8, 10, 4, 2, true, 2.5F, rig_numbers(rig, 520, -1.5F, -1)},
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
    moe_fault fault = {0};
    assert_null(moe_cpu_create(pool, MOE_PRECISION_F32, "sse9", &fault));
    assert_fault_says(&fault, "'sse9'");
}

#define WITH(open, test) cmocka_unit_test_setup_teardown(test, open, close_rig)

int main(void) {
    const struct CMUnitTest tests[] = {
        WITH(open_f32, elementwise),
        WITH(open_f32, gates),
        WITH(open_f32, norm),
        WITH(open_f32, rope),
        WITH(open_fast, half_floats_round_and_saturate),
        WITH(open_f32, attention),
        WITH(open_fast, attention),
        WITH(open_f32, attention_over_picked_groups),
        WITH(open_fast, attention_over_picked_groups),
        WITH(open_f32, convolve),
        WITH(open_f32, delta_rule),
        WITH(open_f32, route_and_combine),
        WITH(open_f32, work_beyond_the_limits_is_a_fault),
        WITH(open_f32, blocks_are_aligned_and_readable),
        cmocka_unit_test(an_unknown_instruction_set_is_refused),
    };
    moe_fault fault = {0};
    pool = moe_pool_create(2, &fault);
    int failed = pool ? cmocka_run_group_tests(tests, NULL, NULL) : 1;
    moe_pool_destroy(pool);
    return failed;
}
