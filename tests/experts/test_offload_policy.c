// The offload policy, on simulated machines whose best split of the misses is known.
#include "experts/offload_policy.h"

#include <math.h>

#include "base/numbers.h"
#include "support/testing.h"

enum { BYTES = 5000000, MISSES = 8, LAYERS = 25, TOKENS = 120 };
static const double GAP = 100e-6, LEAD = 20e-6;

typedef struct {
    double bus_rate, cpu_rate; // bytes a second
    double waking;             // what the CPU loses when the layer before did not use it
    bool prefetches;           // which are then all right
} machine;

typedef struct {
    moe_offload_policy offload;
    double now, bus_free;
    size_t uploaded; // for the next layer
    bool cpu_used;
} simulation;

static void upload(simulation *s, const machine *m, bool prefetched) {
    s->bus_free = fmax(s->bus_free, s->now) + BYTES / m->bus_rate;
    moe_offload_upload(&s->offload, s->now, BYTES, prefetched);
}

static void run_layer(simulation *s, const machine *m) {
    size_t for_cpu = 0;
    moe_offload_open(&s->offload, s->now, 1 / m->bus_rate, s->bus_free <= s->now);
    for (size_t i = s->uploaded; i < MISSES; i++) {
        if (moe_offload_offer(&s->offload, s->now, BYTES, 1))
            for_cpu++;
        else
            upload(s, m, false);
    }
    double landed = s->bus_free;
    s->now += LEAD;
    for (s->uploaded = 0;
         m->prefetches && s->uploaded < MISSES &&
         moe_offload_uploads_prefetch(&s->offload, s->now, BYTES, MISSES - s->uploaded, false);
         s->uploaded++)
        upload(s, m, true);
    if (for_cpu) {
        moe_offload_cpu_begins(&s->offload, s->now);
        s->now += (double)for_cpu * BYTES / m->cpu_rate + (s->cpu_used ? 0 : m->waking);
        moe_offload_cpu_ends(&s->offload, s->now);
    }
    s->cpu_used = for_cpu;
    moe_offload_close(&s->offload, s->now, landed <= s->now);
    s->now = fmax(s->now, landed) + GAP;
}

static double seconds_a_layer(simulation *s, const machine *m) {
    double start = s->now;
    for (size_t i = 0; i < (size_t)TOKENS * LAYERS; i++)
        run_layer(s, m);
    return (s->now - start) / (TOKENS * LAYERS);
}

// With guesses the bus works through the gap too.
static double best_seconds(const machine *m) {
    double best = INFINITY;
    for (size_t for_cpu = 0; for_cpu <= MISSES; for_cpu++) {
        double bus = (double)(MISSES - for_cpu) * BYTES / m->bus_rate + (m->prefetches ? 0 : GAP);
        best = fmin(best, fmax(bus, GAP + LEAD + (double)for_cpu * BYTES / m->cpu_rate));
    }
    return best;
}

static void is_near_the_best_for_any_two_rates(void **state) {
    (void)state;
    const double bus_rates[] = {6e9, 25e9, 55e9}, cpu_rates[] = {0.5e9, 10e9, 40e9, 150e9};
    for (size_t i = 0; i < 2 * MOE_COUNT(bus_rates) * MOE_COUNT(cpu_rates); i++) {
        machine m = {bus_rates[i / 2 % MOE_COUNT(bus_rates)],
                     cpu_rates[i / 2 / MOE_COUNT(bus_rates)], 2e-3, i % 2};
        simulation s = {.now = 1};
        assert_true(seconds_a_layer(&s, &m) < 1.1 * best_seconds(&m));
    }
}

static void a_cpu_that_was_busy_is_used_again(void **state) {
    (void)state;
    machine busy = {25e9, 0.5e9, 2e-3, true}, idle = {25e9, 50e9, 2e-3, true};
    simulation s = {.now = 1};
    seconds_a_layer(&s, &busy);
    seconds_a_layer(&s, &idle);
    assert_true(seconds_a_layer(&s, &idle) < 1.1 * best_seconds(&idle));
}

static void work_in_several_batches_is_timed_as_one(void **state) {
    (void)state;
    moe_offload_policy offload = {.mode = MOE_CPU_EXPERTS_ALL};
    for (size_t layer = 1; layer <= 2; layer++) {
        double now = 10 * (double)layer;
        moe_offload_open(&offload, now, 0, true);
        assert_true(moe_offload_offer(&offload, now, 1, 1));
        assert_true(moe_offload_offer(&offload, now, 1, 1));
        moe_offload_cpu_begins(&offload, now);
        moe_offload_cpu_begins(&offload, now + 3);
        moe_offload_cpu_ends(&offload, now + 6);
        moe_offload_close(&offload, now + 6, true);
    }
    assert_true(offload.cpu_seconds_per_byte == 3);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(is_near_the_best_for_any_two_rates),
                                       cmocka_unit_test(a_cpu_that_was_busy_is_used_again),
                                       cmocka_unit_test(work_in_several_batches_is_timed_as_one)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
