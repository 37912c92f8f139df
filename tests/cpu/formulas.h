// What the tests share that hold the scalar back end to each op's plain formula in float64. The
// conformance suite holds every other back end to this one.
#pragma once

#include <math.h>

#include "backends/cpu/cpu.h"
#include "base/minifloat.h"
#include "base/numbers.h"
#include "support/op_cases.h"
#include "support/testing.h"

static moe_pool *pool;

static inline int open_with(void **state, moe_precision precision) {
    static op_rig rig;
    moe_error error = {0};
    rig_open(&rig, moe_cpu_create(pool, precision, "scalar", &error), RIG_ROWS);
    *state = &rig;
    return 0;
}

static inline int open_f32(void **state) {
    return open_with(state, MOE_PRECISION_F32);
}

static inline int open_fast(void **state) {
    return open_with(state, MOE_PRECISION_FAST);
}

static inline int close_rig(void **state) {
    op_rig *rig = *state;
    rig_close(rig);
    rig->ops->destroy(rig->backend);
    return moe_failed(&rig->error);
}

#define assert_near(got, expected, tolerance)                                \
    do {                                                                     \
        if (!(fabs((got) - (expected)) <= (tolerance)))                      \
            fail_msg("%.9g is not %.9g", (double)(got), (double)(expected)); \
    } while (0)

// Number `index` of a view, counting through heads and rows.
static inline double nth(moe_view view, size_t index) {
    size_t head = index / view.width;
    return moe_view_at(view, head / view.heads, head % view.heads)[index % view.width];
}

static inline size_t numbers(moe_view view) {
    return view.rows * view.heads * view.width;
}

static inline double sigmoid(double x) {
    return 1 / (1 + exp(-x));
}

static inline double squares(const float *x, size_t width) {
    double sum = 0;
    for (size_t i = 0; i < width; i++)
        sum += (double)x[i] * x[i];
    return sum;
}

#define WITH(open, test) cmocka_unit_test_setup_teardown(test, open, close_rig)

static inline int run_formulas(const struct CMUnitTest *tests, size_t count) {
    moe_error error = {0};
    pool = moe_pool_create(2, &error);
    int failed = pool ? _cmocka_run_group_tests("formulas", tests, count, NULL, NULL) : 1;
    moe_pool_destroy(pool);
    return failed;
}
