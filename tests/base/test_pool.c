#include "support/testing.h"

#include <stdatomic.h>
#include <unistd.h>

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

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(every_task_runs_once_also_after_a_sleep)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
