#include "support/testing.h"

#include <sched.h>
#include <stdatomic.h>
#include <unistd.h>

#include "base/crowding.h"
#include "base/platform.h"
#include "base/pool.h"

enum { THREADS = 5, MOST_TASKS = 40 };

typedef struct {
    size_t runs[MOST_TASKS];
    atomic_bool occupied[THREADS], overlapped;
} tally;

static void count_run(void *context, size_t index, size_t thread) {
    tally *seen = context;
    if (atomic_exchange(&seen->occupied[thread], true))
        seen->overlapped = true;
    seen->runs[index]++;
    seen->occupied[thread] = false;
}

static void every_task_runs_once_also_after_a_sleep(void **state) {
    (void)state;
    moe_error error = {0};
    moe_pool *pool = moe_pool_create(THREADS, &error);
    assert_no_error(&error);
    for (size_t round = 0; round < 5000; round++) {
        tally seen = {0};
        size_t count = round % MOST_TASKS;
        moe_pool_run(pool, count, count_run, &seen);
        for (size_t i = 0; i < MOST_TASKS; i++)
            assert_int_equal(seen.runs[i], i < count);
        assert_false(seen.overlapped);
        if (round % 1000 == 0)
            usleep(20000);
    }
    moe_pool_destroy(pool);
}

static void spin(void *context, size_t index, size_t thread) {
    (void)context, (void)index, (void)thread;
    for (double end = moe_now() + 0.005; moe_now() < end;) {
    }
}

// The limits on the loops only keep a failure from hanging.
static void workers_rest_while_they_share_a_core_and_come_back(void **state) {
    (void)state;
#ifdef __linux__
    cpu_set_t all, one;
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    if (access("/proc/thread-self/schedstat", R_OK) || sched_getaffinity(0, sizeof all, &all))
        skip();
    assert_int_equal(sched_setaffinity(0, sizeof one, &one), 0);
    moe_error error = {0};
    moe_pool *pool = moe_pool_create(4, &error);
    assert_no_error(&error);
    for (size_t i = 0; i < 1000 && moe_pool_active(pool) == 4; i++)
        moe_pool_run(pool, 8, spin, NULL);
    assert_true(moe_pool_active(pool) < 4);
    for (size_t i = 0; i < 30 && moe_pool_active(pool) < 4; i++) {
        sleep(2); // as long as a rest
        moe_pool_run(pool, 2, count_run, &(tally){0});
    }
    assert_int_equal(moe_pool_active(pool), 4);
    moe_pool_destroy(pool);
    sched_setaffinity(0, sizeof all, &all);
#else
    skip();
#endif
}

static void the_last_thread_never_rests(void **state) {
    (void)state;
    moe_crowding starved = {.threads = 4, .seconds_unchanged = 1, .period = 0.25, .waited = 0.5};
    const size_t expected[] = {1, 1, 2, 3};
    for (starved.active = 1; starved.active <= 4; starved.active++)
        assert_int_equal(moe_threads_to_keep_active(starved), expected[starved.active - 1]);
}

static void once_a_worker_is_back_the_next_follows_sooner(void **state) {
    (void)state;
    moe_crowding calm = {.threads = 8, .active = 4, .seconds_unchanged = 1, .period = 0.25};
    assert_int_equal(moe_threads_to_keep_active(calm), 4);
    calm.rising = true;
    assert_int_equal(moe_threads_to_keep_active(calm), 5);
    calm.seconds_unchanged = 0.5; // a crowded thread may not have spoken yet
    assert_int_equal(moe_threads_to_keep_active(calm), 4);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_task_runs_once_also_after_a_sleep),
        cmocka_unit_test(workers_rest_while_they_share_a_core_and_come_back),
        cmocka_unit_test(the_last_thread_never_rests),
        cmocka_unit_test(once_a_worker_is_back_the_next_follows_sooner),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
