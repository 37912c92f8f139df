// The KV cache and attention against float64.
#include "cpu/formulas.h"
#include "kv/sequence_state.h"

static double cached(const op_rig *rig, moe_kv cache, size_t head, size_t position, size_t i) {
    moe_kv_type type = moe_kv_type_of(rig->backend);
    moe_kv_row row = moe_kv_page_row(rig->sequences, &cache, type, head, position);
    if (type == MOE_KV_TYPE_INT8)
        return ((const int8_t *)row.values)[i] * (double)*row.scale;
    if (type == MOE_KV_TYPE_INT16)
        return ((const int16_t *)row.values)[i] * (double)*row.scale;
    return type == MOE_KV_TYPE_F32 ? ((const float *)row.values)[i]
                                   : moe_from_f16(((const uint16_t *)row.values)[i]);
}

static int open_int8(void **state) {
    int status = open_f32(state);
    ((op_rig *)*state)->backend->int8_kv = true;
    return status;
}

static int open_integers(void **state) {
    int status = open_fast(state);
    ((op_rig *)*state)->backend->int16_kv = true;
    return status;
}

static int open_int8_integers(void **state) {
    int status = open_fast(state);
    ((op_rig *)*state)->backend->int8_kv = true;
    return status;
}

// Integer products round these queries to 14 bits, which gives a score of 75 terms a standard error
// of 2^-12. A result can move by as much as a score does.
static double tolerance_of(const op_rig *rig) {
    bool integers = rig->backend->precision == MOE_PRECISION_FAST &&
                    moe_kv_is_scaled(moe_kv_type_of(rig->backend));
    return integers ? 4 * 0x1p-12 : 4e-6;
}

// The addresses are spelled out, since other back ends rely on them.
static void int8_rows_round_to_even_and_have_their_scales_behind(void **state) {
    enum { WIDTH = 6, ROWS = 4, HEAD = 64 * (WIDTH + 4), FIRST = 70 };
    static const float in[ROWS][2][WIDTH] = {{{0}, {-254, 1, 3, 5, -7, 100.9F}},
                                             {{0}, {0x1p-101F, 0, 0, 0, 0, 0}},
                                             {{0}, {1, 2, NAN, 4, 5, 6}},
                                             {{0}, {1, 2, 3, 4, 5, -INFINITY}}};
    static const int8_t codes[ROWS][WIDTH] = {{-127, 0, 2, 2, -4, 50}};
    op_rig *rig = *state;
    moe_kv cache = {.offset = 256, .heads = 2, .width = WIDTH};
    rig_sequences(rig, (rig_sequence[]){{FIRST, ROWS}, {0, 0}});
    rig_pages(rig, cache);
    while (rig_step(rig))
        rig->ops->kv_store(rig->backend, cache,
                           moe_view_heads(moe_view_of((float *)in, ROWS, (size_t)2 * WIDTH), 2));
    const char *head = (const char *)rig->sequences->pages[1] + 256 + HEAD;
    const float *scales = (const float *)(head + (size_t)64 * WIDTH) + FIRST % 64;
    assert_memory_equal(head + (size_t)FIRST % 64 * WIDTH, codes, sizeof codes);
    assert_true(scales[0] == 2 && scales[1] == 0 && isnan(scales[2]) && isnan(scales[3]));
}

static void half_floats_round_and_saturate(void **state) {
    static const float in[] = {1e9F, -INFINITY, 65520, 1 + 0x1p-11F, 1 + 0x3p-11F, 0x1.8p-25F, NAN};
    static const float expected[] = {65504, -65504, 65504, 1, 1 + 0x1p-9F, 0x1p-24F};
    op_rig *rig = *state;
    moe_kv cache = {.offset = 256, .heads = 1, .width = MOE_COUNT(in)};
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
        assert_near(out[i], sums[i] / total, tolerance_of(rig));
}

// The last row's key and value are NaN, which no earlier row may notice.
static void check_attention(op_rig *rig, rig_sequence sequence, bool latent) {
    const size_t heads = 6, group = 3, key_width = 75, width = 67;
    rig_sequences(rig, (rig_sequence[]){sequence, {0, 0}});
    rig_limit(rig, (moe_limits){.heads = heads, .key_width = key_width, .value_width = width});
    moe_kv keys = {.offset = 512, .heads = heads / group, .width = key_width};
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
        rig->ops->attention(rig->backend, out, q, &(moe_attention){keys, values, .scale = 0.5F});
    }
    assert_true(isnan(*moe_view_at(out, sequence.rows - 1, 0)));
    for (size_t row = 0; row + 1 < sequence.rows; row++) {
        assert_near(cached(rig, keys, 1, sequence.position + row, 7), moe_view_at(k, row, 1)[7],
                    rig->backend->int8_kv ? 0.5 / 127 : 0x1p-12);
        for (size_t head = 0; head < heads; head++)
            check_query(rig, moe_view_at(out, row, head), width, moe_view_at(q, row, head), keys,
                        values, head / group, sequence.position + row, NULL);
    }
}

static void attention(void **state) {
    check_attention(*state, (rig_sequence){0, 135}, false);
    check_attention(*state, (rig_sequence){2300, 7}, true);
}

static void bidirectional_attention(void **state) {
    enum { LENGTH = 135, ROWS = 10, WIDTH = 72 };
    op_rig *rig = *state;
    rig_sequences(rig, (rig_sequence[]){{LENGTH - ROWS, ROWS}, {0, 0}});
    rig_limit(rig, (moe_limits){.heads = 1, .key_width = WIDTH, .value_width = WIDTH});
    moe_kv cache = {.heads = 1, .width = WIDTH};
    rig_pages(rig, cache);
    rig_history(rig, cache);
    moe_view q = rig_input(rig, 1, WIDTH, 2), out = rig_output(rig, 1, WIDTH);
    while (rig_step(rig)) {
        rig->ops->kv_store(rig->backend, cache, rig_input(rig, 1, WIDTH, 1));
        rig->ops->attention(rig->backend, out, q,
                            &(moe_attention){cache, cache, 0.5F, .whole_span = true});
    }
    for (size_t row = 0; row < ROWS; row++)
        check_query(rig, moe_view_at(out, row, 0), WIDTH, moe_view_at(q, row, 0), cache, cache, 0,
                    LENGTH - 1, NULL);
}

// Every row selects the groups 1, 3, 5 and so on, of three positions each.
static void attention_over_selected_groups(void **state) {
    enum { MOST = 30, RATIO = 3, FIRST = 200, ROWS = 7, WIDTH = 67 };
    op_rig *rig = *state;
    rig_sequences(rig, (rig_sequence[]){{FIRST, ROWS}, {0, 0}});
    rig_limit(rig, (moe_limits){.heads = 2, .key_width = WIDTH, .value_width = WIDTH});
    moe_kv cache = {.heads = 1, .width = WIDTH};
    rig_pages(rig, cache);
    rig_history(rig, cache);
    moe_view q = rig_input(rig, 2, WIDTH, 2), out = rig_output(rig, 2, WIDTH);
    uint32_t groups[ROWS * MOST];
    for (uint32_t i = 0; i < MOE_COUNT(groups); i++)
        groups[i] = i % MOST * 2 + 1;
    while (rig_step(rig)) {
        rig->ops->kv_store(rig->backend, cache, rig_input(rig, 1, WIDTH, 1));
        rig->ops->attention(
            rig->backend, out, q,
            &(moe_attention){cache, cache, 0.5F, .selected = {groups, MOST, RATIO}});
    }
    for (size_t row = 0; row < ROWS; row++) {
        bool hidden[FIRST + ROWS] = {0};
        for (size_t key = 0; key < moe_round_down(FIRST + row + 1, RATIO); key++)
            hidden[key] = key / RATIO % 2 == 0 || key / RATIO / 2 >= MOST;
        check_query(rig, moe_view_at(out, row, 1), WIDTH, moe_view_at(q, row, 1), cache, cache, 0,
                    FIRST + row, hidden);
    }
}

enum { HEADS = 4, KV_HEADS = 2, KEY = 19, VALUE = 11, POSITIONS = 150, WINDOW = 70, EXTENT = 30 };

typedef struct {
    moe_view q, k, v, sinks, bias, out;
    moe_attention attention;
} local_attention;

// Whole multiples of a scale that differs from row to row, the largest of them 127.
static void make_exact_in_int8(moe_view view) {
    for (size_t i = 0; i < view.rows * view.heads; i++) {
        float *row = moe_view_at(view, i / view.heads, i % view.heads);
        for (size_t j = 0; j < view.width; j++)
            row[j] = ldexpf(j == i % view.width ? 127 : rintf(row[j] * 127), -7 - (int)(i % 3));
    }
}

static local_attention open_local(op_rig *rig, size_t window) {
    rig_plain_rows(rig, POSITIONS);
    rig_limit(rig, (moe_limits){.heads = HEADS, .key_width = KEY, .value_width = VALUE});
    local_attention a = {.attention.scale = 0.5F};
    a.q = rig_input(rig, HEADS, KEY, 2);
    a.k = rig_input(rig, KV_HEADS, KEY, 1);
    a.v = rig_input(rig, KV_HEADS, VALUE, 1);
    if (rig->backend->int8_kv) {
        make_exact_in_int8(a.k);
        make_exact_in_int8(a.v);
    }
    a.sinks = rig_input(rig, 1, HEADS, 6);
    a.bias = rig_input(rig, HEADS, EXTENT, 3);
    a.out = rig_output(rig, HEADS, VALUE);
    give_caches(rig, &a.attention, KV_HEADS, KEY, VALUE, window);
    return a;
}

// The span's rows take their inputs from row `first` on.
static void run_local(op_rig *rig, local_attention *a, const moe_span *span, size_t first) {
    a->attention.sinks = moe_view_rows(a->sinks, first, span->rows);
    a->attention.distance_bias = moe_view_rows(a->bias, first, span->rows);
    rig->ops->begin(rig->backend, span, 1);
    rig->ops->kv_store(rig->backend, a->attention.keys, moe_view_rows(a->k, first, span->rows));
    rig->ops->kv_store(rig->backend, a->attention.values, moe_view_rows(a->v, first, span->rows));
    rig->ops->attention(rig->backend, moe_view_rows(a->out, span->position, span->rows),
                        moe_view_rows(a->q, first, span->rows), &a->attention);
}

static void check_local(const op_rig *rig, const local_attention *a, size_t window) {
    for (size_t i = 0; i < (size_t)POSITIONS * HEADS; i++) {
        size_t row = i / HEADS, head = i % HEADS, kv_head = head / (HEADS / KV_HEADS);
        double total = exp(nth(a->sinks, i)), sums[VALUE] = {0};
        for (size_t back = 0; back <= row && (!window || back < window); back++) {
            double score = back < EXTENT ? nth(a->bias, i * EXTENT + back) : 0;
            for (size_t j = 0; j < KEY; j++)
                score += 0.5 * nth(a->q, i * KEY + j) * moe_view_at(a->k, row - back, kv_head)[j];
            total += exp(score);
            for (size_t j = 0; j < VALUE; j++)
                sums[j] += exp(score) * moe_view_at(a->v, row - back, kv_head)[j];
        }
        for (size_t j = 0; j < VALUE; j++)
            assert_near(nth(a->out, i * VALUE + j), sums[j] / total, tolerance_of(rig));
    }
}

static void a_nan_value_is_forgotten_with_its_window(void **state) {
    op_rig *rig = *state;
    local_attention a = open_local(rig, 7);
    rig_set(rig, a.v, 0, 0, NAN);
    run_local(rig, &a, rig->sequences, 0);
    for (size_t row = 0; row < POSITIONS; row++)
        assert_int_equal(!!isnan(*moe_view_at(a.out, row, 0)), row < 7);
}

static void window_sinks_and_distance_bias(void **state) {
    static const size_t windows[] = {0, 1, 7, 64, WINDOW, 1000};
    for (size_t i = 0; i < MOE_COUNT(windows); i++) {
        op_rig *rig = *state;
        local_attention a = open_local(rig, windows[i]);
        run_local(rig, &a, rig->sequences, 0);
        check_local(rig, &a, windows[i]);
    }
}

// Steps of 5 rows. Of some, only the first two are right, and are run again; others fail outright.
static void a_ring_outlives_rejected_drafts_and_failed_steps(void **state) {
    op_rig *rig = *state;
    local_attention a = open_local(rig, WINDOW);
    size_t bytes = a.attention.values.offset +
                   KV_HEADS * moe_window_head_bytes(moe_kv_type_of(rig->backend), VALUE, WINDOW);
    moe_sequence_state sequence = {.recurrent = rig_memory(rig, bytes),
                                   .next_recurrent = rig_memory(rig, bytes)};
    for (size_t position = 0, turn = 0; position < POSITIONS; turn++) {
        size_t rows = moe_min(5, POSITIONS - position), kept = turn % 3 ? rows : moe_min(2, rows);
        if (turn % 7 == 6) {
            moe_span failed =
                moe_sequence_state_begin(&sequence, 0, moe_min(20, POSITIONS - position), position);
            run_local(rig, &a, &failed, 0);
        }
        moe_span span = moe_sequence_state_begin(&sequence, 0, rows, position);
        run_local(rig, &a, &span, kept < rows ? 0 : position);
        moe_sequence_state_commit(&sequence, rows, position);
        if (kept < rows) {
            span = moe_sequence_state_redo(&sequence, kept, position);
            run_local(rig, &a, &span, position);
        }
        position += kept;
    }
    check_local(rig, &a, WINDOW);
    run_local(rig, &a, rig->sequences, 0);
    assert_memory_equal(sequence.recurrent, rig->sequences->next_recurrent, bytes);
}

static void scale_by_position(void **state) {
    op_rig *rig = *state;
    rig_sequences(rig, (rig_sequence[]){{0, 40}, {999990, 20}, {0, 0}});
    moe_view x = rig_input(rig, 2, 5, 1), scaled = rig_output(rig, 2, 5);
    assert_true(rig_step(rig));
    rig->ops->copy(rig->backend, scaled, x);
    rig->ops->scale_by_position(rig->backend, scaled, 0.125F, 13);
    for (size_t i = 0; i < numbers(x); i++) {
        size_t row = i / 10, length = 1 + (row < 40 ? row : 999950 + row);
        assert_near(nth(scaled, i), nth(x, i) * (1 + 0.125 * log(fmax(1, (double)length / 13))),
                    3e-7);
    }
}

enum { GROUP = 4 };

static void check_pooled(const moe_pooling *how, moe_view out, size_t index) {
    size_t row = index / out.width, column = index % out.width, ratio = GROUP;
    double total = 0, sum = 0;
    for (size_t back = 0; back < moe_pooled_rows(how) && back <= row; back++) {
        size_t at = column + (how->overlaps && back < ratio ? out.width : 0);
        double weight = exp((double)moe_view_at(how->gates, row - back, 0)[at] +
                            how->gate_bias[(row - back) % ratio * how->in.width + at]);
        total += weight;
        sum += weight * moe_view_at(how->in, row - back, 0)[at];
    }
    assert_near(nth(out, index), (row + 1) % ratio ? 0 : sum / total, 1e-6);
}

static void pooling(void **state) {
    const size_t width = 22, ratio = GROUP;
    op_rig *rig = *state;
    rig_plain_rows(rig, 19);
    moe_pooling how = {.in = rig_input(rig, 1, width, 1), .ratio = ratio};
    how.gates = rig_input(rig, 1, width, 3);
    how.gate_bias = rig_numbers(rig, ratio * width, -2, 2);
    for (size_t overlaps = 0; overlaps < 2; overlaps++) {
        how.overlaps = overlaps;
        moe_view out = rig_output(rig, 1, width >> overlaps);
        rig_recurrent(rig, 0, 2 * (moe_pooled_rows(&how) - 1) * width);
        while (rig_step(rig))
            rig->ops->pool_rows(rig->backend, out, &how);
        for (size_t i = 0; i < numbers(out); i++)
            check_pooled(&how, out, i);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        WITH(open_fast, half_floats_round_and_saturate),
        WITH(open_int8, int8_rows_round_to_even_and_have_their_scales_behind),
        WITH(open_int8, attention),
        WITH(open_int8, attention_over_selected_groups),
        WITH(open_int8, window_sinks_and_distance_bias),
        WITH(open_int8, a_ring_outlives_rejected_drafts_and_failed_steps),
        WITH(open_integers, attention),
        WITH(open_integers, bidirectional_attention),
        WITH(open_integers, attention_over_selected_groups),
        WITH(open_integers, window_sinks_and_distance_bias),
        WITH(open_integers, a_nan_value_is_forgotten_with_its_window),
        WITH(open_int8_integers, attention),
        WITH(open_int8_integers, window_sinks_and_distance_bias),
        WITH(open_f32, attention),
        WITH(open_fast, attention),
        WITH(open_f32, bidirectional_attention),
        WITH(open_f32, attention_over_selected_groups),
        WITH(open_fast, attention_over_selected_groups),
        WITH(open_f32, window_sinks_and_distance_bias),
        WITH(open_f32, a_ring_outlives_rejected_drafts_and_failed_steps),
        WITH(open_f32, scale_by_position),
        WITH(open_f32, pooling),
    };
    return run_formulas(tests, MOE_COUNT(tests));
}
