// The cache rounding against a search of each grid, and the choice among rows against a count of
// the better ones. The model's fixtures avoid ties and edges, so they are all here.
#include <math.h>

#include "backends/cpu/cpu.h"
#include "base/minifloat.h"
#include "base/numbers.h"
#include "ops/kv_quant.h"
#include "support/op_cases.h"
#include "support/testing.h"

enum { WIDTH = 32, LARGEST_E4M3 = 0x7E, LARGEST_E2M1 = 7 };

static moe_pool *pool;

static int open_rig(void **state) {
    static op_rig rig;
    moe_error error = {0};
    rig_open(&rig, moe_cpu_create(pool, MOE_PRECISION_FAST, NULL, &error), RIG_ROWS);
    *state = &rig;
    return 0;
}

static int close_rig(void **state) {
    op_rig *rig = *state;
    rig_close(rig);
    rig->ops->destroy(rig->backend);
    return moe_failed(&rig->error);
}

static uint8_t nearest(double magnitude, float (*value_of)(uint8_t), uint8_t largest) {
    uint8_t code = 0;
    for (; code < largest; code++) {
        double middle = ((double)value_of(code) + value_of(code + 1)) / 2;
        if (magnitude < middle || (magnitude == middle && code % 2 == 0))
            break;
    }
    return code;
}

// Every bfloat16 number, which covers every tie, and its two neighbours.
static void codes_are_the_nearest_with_ties_to_even(void **state) {
    (void)state;
    for (uint32_t word = 0; word < 0x7F800000; word += 0x10000)
        for (uint32_t near = word ? word - 1 : 0; near <= word + 1; near++) {
            float x = moe_float_of_bits(near);
            assert_int_equal(moe_kv_quant_code(MOE_KV_FP8, x, 127),
                             nearest(x, moe_from_e4m3, LARGEST_E4M3));
            assert_int_equal(moe_kv_quant_code(MOE_KV_FP4, -x, 127),
                             8 + nearest(x, moe_from_e2m1, LARGEST_E2M1));
        }
}

static void scales_follow_the_largest_magnitude(void **state) {
    (void)state;
    for (uint32_t word = 0; word < 0x7F800000; word += 0x10000) {
        float top = moe_float_of_bits(word);
        assert_int_equal(moe_scale_code(MOE_KV_FP8, word),
                         127 + (int)ceil(log2(fmax(top, 1e-4) / 448)));
        assert_int_equal(moe_scale_code(MOE_KV_FP4, word),
                         127 + (int)ceil(log2(fmax(top, 6 * 0x1p-126) / 6)));
        uint8_t fine = nearest(fmax(top, 6 * 0x1p-9) / 6, moe_from_e4m3, LARGEST_E4M3);
        assert_int_equal(moe_scale_code(MOE_KV_FP4_FINE, word), fine);
        assert_true(moe_scale_value(MOE_KV_FP4_FINE, fine) == moe_from_e4m3(fine));
    }
}

// A list must hold just the eligible items that fewer than `most` others beat.
static void check_list(const uint32_t *list, size_t most, const double *scores, size_t count) {
    size_t listed = 0;
    for (size_t i = 0; i < count; i++) {
        size_t better = 0;
        for (size_t j = 0; j < count; j++)
            better += scores[j] > scores[i] || (scores[j] == scores[i] && j < i);
        if (better < most && scores[i] > -INFINITY)
            assert_int_equal(list[listed++], i);
    }
    while (listed < most)
        assert_int_equal(list[listed++], MOE_NO_INDEX);
}

// Keys are small whole numbers, so that scores are exact and often tie.
static void best_rows_and_blocks_with_ties_to_the_lower_index(void **state) {
    enum { ROWS = 150, RATIO = 2, MOST = 7, BLOCK = 3, BLOCKS = 3 };
    op_rig *rig = *state;
    rig_plain_rows(rig, ROWS);
    rig_limit(rig, (moe_limits){.quantized_heads = 1, .quantized_width = 1});
    moe_compressed_kv compressed = {0, 1, RATIO, MOE_KV_F32};
    give_compressed(rig, compressed);
    float keys[ROWS], ones[ROWS], minus_ones[ROWS];
    for (size_t t = 0; t < ROWS; t++) {
        keys[t] = roundf(4 * random_float(&rig->seed));
        ones[t] = 1;
        minus_ones[t] = -1;
    }
    moe_index_lists best = new_lists(rig, MOST), inside = new_lists(rig, MOST),
                    blocks = new_lists(rig, BLOCKS);
    rig_step(rig);
    rig->ops->compressed_kv_store(rig->backend, compressed, moe_view_of(keys, ROWS, 1));
    rig->ops->select_rows(
        rig->backend, best,
        &(moe_index_search){compressed, ones, ROWS, 1, .block = BLOCK, .best_blocks = blocks});
    rig->ops->select_rows(
        rig->backend, inside,
        &(moe_index_search){compressed, minus_ones, ROWS, 1, .block = BLOCK, .within = blocks});

    for (size_t t = 0; t < ROWS; t++) {
        size_t count = (t + 1) / RATIO;
        double scores[ROWS], block_scores[ROWS] = {0}, narrowed[ROWS];
        for (size_t i = 0; i < count; i++) {
            double key = keys[i * RATIO + RATIO - 1];
            scores[i] = fmax(key, 0);
            block_scores[i / BLOCK] =
                i + 1 == count ? INFINITY : fmax(block_scores[i / BLOCK], key);
            narrowed[i] = -INFINITY;
            for (size_t b = 0; b < BLOCKS; b++)
                if (blocks.indexes[t * BLOCKS + b] == i / BLOCK)
                    narrowed[i] = fmax(-key, 0);
        }
        check_list(best.indexes + t * MOST, MOST, scores, count);
        check_list(blocks.indexes + t * BLOCKS, BLOCKS, block_scores, moe_ceil_div(count, BLOCK));
        check_list(inside.indexes + t * MOST, MOST, narrowed, count);
    }
}

// Numbers on the FP4 grid, with a 6 in every group, come through any packing unchanged.
static moe_view exact_rows(op_rig *rig) {
    moe_view rows = rig_input(rig, 1, WIDTH, 1);
    for (size_t t = 0; t < rows.rows; t++)
        for (size_t i = 0; i < WIDTH; i++)
            moe_view_at(rows, t, 0)[i] =
                i % 16 ? moe_from_e2m1((uint8_t)(fabsf(random_float(&rig->seed)) * 16)) : 6;
    return rows;
}

// More keys than one block holds, which the fixtures never have.
static void attention_is_one_softmax_over_window_list_and_sink(void **state) {
    enum { ROWS = 150, HEADS = 2, WINDOW = 70, MOST = 40 };
    op_rig *rig = *state;
    rig_plain_rows(rig, ROWS);
    rig_limit(rig, (moe_limits){.quantized_heads = HEADS, .quantized_width = WIDTH});
    void *fresh = rig_memory(rig, ROWS * moe_kv_quant_bytes(MOE_KV_FP8, WIDTH));
    moe_compressed_attention window = {fresh,
                                       MOE_KV_FP8,
                                       WINDOW,
                                       0,
                                       {0, WIDTH, 1, MOE_KV_FP4_FINE},
                                       sparse_lists(rig, MOST, 1),
                                       false,
                                       rig_numbers(rig, HEADS, 1, 4),
                                       0.2F,
                                       false};
    give_compressed(rig, window.compressed);
    give_window(rig, &window, WIDTH);
    moe_view recent = exact_rows(rig), listed = exact_rows(rig);
    moe_view q = rig_input(rig, HEADS, WIDTH, 1), out = rig_output(rig, HEADS, WIDTH);
    rig_step(rig);
    rig->ops->quantize_kv(rig->backend, fresh, recent, window.kv_quant);
    rig->ops->compressed_kv_store(rig->backend, window.compressed, listed);
    rig->ops->compressed_attention(rig->backend, out, q, &window);

    for (size_t n = 0; n < (size_t)ROWS * HEADS; n++) {
        size_t t = n / HEADS, head = n % HEADS;
        double total = exp((double)window.sinks[head]), sums[WIDTH] = {0};
        for (size_t k = 0; k < WINDOW + MOST; k++) {
            size_t index = k < WINDOW ? t - k : window.listed.indexes[t * MOST + k - WINDOW];
            if (index > t)
                continue;
            const float *key = moe_view_at(k < WINDOW ? recent : listed, index, 0);
            double score = 0;
            for (size_t i = 0; i < WIDTH; i++)
                score += (double)window.scale * moe_view_at(q, t, head)[i] * key[i];
            total += exp(score);
            for (size_t i = 0; i < WIDTH; i++)
                sums[i] += exp(score) * key[i];
        }
        for (size_t i = 0; i < WIDTH; i++)
            assert_true(fabs(moe_view_at(out, t, head)[i] - sums[i] / total) < 2e-5);
    }
}

int main(void) {
    moe_error error = {0};
    if (!(pool = moe_pool_create(2, &error)))
        return 1;
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(codes_are_the_nearest_with_ties_to_even),
        cmocka_unit_test(scales_follow_the_largest_magnitude),
        cmocka_unit_test_setup_teardown(best_rows_and_blocks_with_ties_to_the_lower_index, open_rig,
                                        close_rig),
        cmocka_unit_test_setup_teardown(attention_is_one_softmax_over_window_list_and_sink,
                                        open_rig, close_rig),
    };
    int failed = cmocka_run_group_tests(tests, NULL, NULL);
    moe_pool_destroy(pool);
    return failed;
}
