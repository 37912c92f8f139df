#include "cluster/balance.h"
#include "support/testing.h"

enum { LAYERS = 24, EXPERTS = 64, TOP_K = 4, SIDE = 1024 };

// Every layer is 64 experts of three 2 MiB matrices.
static const double LAYER_BYTES = 3.0 * EXPERTS * SIDE * SIDE * 2;

static const moe_bound_model *uniform_model(void) {
    static moe_stored_expert expert;
    static moe_expert_locations expert_locations[LAYERS];
    static moe_bound_model model;
    for (size_t m = 0; m < MOE_EXPERT_MATRICES; m++)
        expert.matrix[m] =
            (moe_stored){.matrix = {.rows = SIDE, .cols = SIDE, .encoding = MOE_BF16}, .stack = 1};
    for (size_t layer = 0; layer < LAYERS; layer++)
        expert_locations[layer] = (moe_expert_locations){.experts = &expert, .count = EXPERTS};
    model.architecture.layers = model.layers.end = LAYERS;
    model.limits.top_k = TOP_K;
    model.expert_locations = expert_locations;
    return &model;
}

static moe_capacity holding(double layers) {
    return (moe_capacity){.ram = layers * LAYER_BYTES, .speed = 2e10, .disk_rate = 1e9};
}

static void expect_cuts(moe_capacity a, moe_capacity b, moe_capacity c, size_t first,
                        size_t second) {
    moe_layer_range ranges[3];
    assert_true(
        moe_balance(uniform_model(), 0, (moe_capacity[]){a, b, c}, 3, ranges, &(moe_error){0}));
    const moe_layer_range expected[] = {{0, first}, {first, second}, {second, LAYERS}};
    assert_memory_equal(ranges, expected, sizeof expected);
}

static void alike_ranks_share_evenly(void **state) {
    (void)state;
    expect_cuts(holding(24), holding(24), holding(24), 8, 16);
    expect_cuts(holding(1), holding(1), holding(1), 8, 16);
}

static void no_rank_streams_while_another_has_room(void **state) {
    (void)state;
    expect_cuts(holding(4), holding(14), holding(6), 4, 18);
}

static void a_faster_rank_takes_more(void **state) {
    (void)state;
    moe_capacity fast = holding(24);
    fast.speed *= 2;
    expect_cuts(holding(24), fast, holding(24), 4, 20);
}

static void a_fixed_range_is_kept(void **state) {
    (void)state;
    moe_capacity fixed = holding(1);
    fixed.fixed = (moe_layer_range){0, 14};
    expect_cuts(fixed, holding(24), holding(24), 14, 19);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(alike_ranks_share_evenly),
        cmocka_unit_test(no_rank_streams_while_another_has_room),
        cmocka_unit_test(a_faster_rank_takes_more),
        cmocka_unit_test(a_fixed_range_is_kept),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
