// The A/B test of the CPU offload, on simulated steps whose times and misses are noisy.
#include "experts/offload_check.h"

#include <math.h>

#include "base/numbers.h"
#include "support/testing.h"

enum { STEPS = 6000, LAYERS = 20 };

typedef struct {
    moe_offload_check check;
    double now;
    uint64_t seed;
} simulation;

// Where offloading multiplies a step's time by `factor`: the time taken, over that of the better
// way.
static double run(simulation *s, double factor) {
    double start = s->now, best = 0;
    for (size_t step = 0; step < STEPS; step++) {
        size_t misses = 2 + random_bits(&s->seed) % 5;
        double seconds = (double)(2 + misses) * 1e-4 * (1 + 0.1 * random_float(&s->seed));
        for (size_t layer = 0; layer < LAYERS; layer++) {
            moe_offload_check_layer(&s->check, s->now, misses);
            s->now += s->check.off ? seconds : seconds * factor;
            best += seconds * fmin(factor, 1);
        }
        moe_offload_check_end_step(&s->check, s->now);
    }
    return (s->now - start) / best;
}

static void loses_under_two_percent_to_the_better_way(void **state) {
    (void)state;
    const double factors[] = {0.4, 0.7, 0.9, 0.99, 1.01, 1.1, 1.5, 2.5};
    for (size_t i = 0; i < MOE_COUNT(factors); i++)
        assert_true(run(&(simulation){.now = 1, .seed = i + 1}, factors[i]) < 1.02);
}

static void follows_a_machine_that_changes(void **state) {
    (void)state;
    simulation s = {.now = 1, .seed = 1};
    for (size_t turn = 0; turn < 4; turn++) {
        run(&s, turn % 2 ? 0.6 : 1.5);
        assert_true(run(&s, turn % 2 ? 0.6 : 1.5) < 1.02);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(loses_under_two_percent_to_the_better_way),
                                       cmocka_unit_test(follows_a_machine_that_changes)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
