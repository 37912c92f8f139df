// The rule by which processes without a budget share a machine, on a simulated one.
#include "support/testing.h"

#include "runtime/pressure.h"

static const size_t MACHINE = 16 * MOE_GIB, FIXED = MOE_GIB;
static const double TICK = 0.001;

typedef struct {
    moe_pressure pressure;
    size_t cache, cap;
    size_t unfilled; // beyond `cache`: reads under way, which cannot be called back
    double next_reading;
} process;

typedef struct {
    process processes[3];
    size_t count, others;
    size_t window; // the most that a process has under way, beyond what lands within a tick
    double now;
} machine;

static size_t free_in(const machine *self) {
    size_t used = self->others;
    for (size_t i = 0; i < self->count; i++)
        used += FIXED + self->processes[i].cache;
    assert_in_range(used, 0, MACHINE);
    return MACHINE - used;
}

// Caches fill at 7 GB/s, and other programs move towards `others` at 8 GB/s.
static void run(machine *self, size_t others, double seconds) {
    for (double end = self->now + seconds; self->now < end; self->now += TICK) {
        self->others = moe_min(others, self->others + (size_t)(8e9 * TICK));
        for (process *next = self->processes; next < self->processes + self->count; next++) {
            if (self->now >= next->next_reading) {
                moe_memory_reading reading = {free_in(self), FIXED + next->cache,
                                              next->cache + next->unfilled, next->unfilled};
                moe_pressure_verdict verdict = moe_pressure_judge(&next->pressure, reading);
                next->cap = verdict.cap;
                next->next_reading = self->now + verdict.seconds;
            }
            size_t tick = (size_t)(7e9 * TICK);
            size_t claimed = moe_min(next->cap, next->cache + tick + self->window);
            next->unfilled = moe_max(next->unfilled, claimed - moe_min(claimed, next->cache));
            size_t landed = moe_min(next->unfilled, tick);
            next->unfilled -= landed;
            next->cache = moe_min(next->cache, next->cap) + landed;
        }
        free_in(self);
    }
}

static void processes_that_start_together_leave_a_margin_and_use_the_rest(void **state) {
    (void)state;
    for (size_t count = 1; count <= 3; count++) {
        machine shared = {.count = count};
        run(&shared, 0, 10);
        assert_in_range(free_in(&shared), MACHINE / 20, MACHINE / 9);
    }
}

static void reads_under_way_count_as_taken(void **state) {
    (void)state;
    machine shared = {.count = 2, .window = MACHINE / 4};
    run(&shared, 0, 10);
    assert_in_range(free_in(&shared), MACHINE / 20, MACHINE / 9);
}

static void a_cache_gives_way_to_another_program_and_grows_again(void **state) {
    (void)state;
    machine shared = {.count = 1};
    run(&shared, 0, 5);
    size_t full = shared.processes->cache;
    run(&shared, MACHINE / 2, 5);
    assert_in_range(shared.processes->cache, full - MACHINE / 2 - MACHINE / 20,
                    full - MACHINE * 2 / 5);
    run(&shared, 0, 5);
    assert_in_range(shared.processes->cache, full - MACHINE / 100, full + MACHINE / 100);
}

static void a_flicker_costs_no_expert(void **state) {
    (void)state;
    machine shared = {.count = 1};
    run(&shared, 0, 5);
    size_t full = shared.processes->cache;
    run(&shared, MACHINE / 400, 1);
    assert_true(shared.processes->cache >= full);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(processes_that_start_together_leave_a_margin_and_use_the_rest),
        cmocka_unit_test(reads_under_way_count_as_taken),
        cmocka_unit_test(a_cache_gives_way_to_another_program_and_grows_again),
        cmocka_unit_test(a_flicker_costs_no_expert),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
