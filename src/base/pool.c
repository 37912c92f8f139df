#include "base/pool.h"

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include "base/crowding.h"
#include "base/platform.h"

// Ops follow each other within microseconds, far sooner than a sleeping thread wakes, so workers
// spin first. After some tens of microseconds they yield while they do, in case the core is wanted
// by a thread that has work; any sooner, and the next op would often find them in the kernel.
enum {
    SPINS_BEFORE_YIELD = 2048,
    SPINS_PER_YIELD = 128,
    YIELDS_BEFORE_SLEEP = 100,
    CACHE_LINE = 64
};

typedef struct {
    moe_pool *pool;
    size_t index;
    pthread_t thread;
} worker;

struct moe_pool {
    // Tasks nobody has claimed. A run ends when its tasks do, not when every worker has looked,
    // so a worker that is descheduled between runs delays nothing.
    atomic_int_fast64_t unclaimed;
    char claim_padding[CACHE_LINE];
    atomic_size_t unfinished;
    char finish_padding[CACHE_LINE];
    moe_task *task;
    void *context;
    size_t count;

    atomic_size_t sleepers;
    atomic_bool stopping;
    pthread_mutex_t lock;
    pthread_cond_t wake, turn_ended, rest_ended;
    atomic_size_t active;    // threads from this one on rest
    double active_since;     // under the lock
    bool active_rose;        // at that time
    size_t tickets, serving; // of turns, under the lock
    size_t threads;
    worker workers[];
};

static _Thread_local const moe_pool *turn_held;

static void relax(size_t spins) {
    if (spins >= SPINS_BEFORE_YIELD && spins % SPINS_PER_YIELD == 0)
        sched_yield();
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

static void drain(moe_pool *pool, size_t thread) {
    size_t finished = 0;
    for (int_fast64_t left; (left = atomic_fetch_sub(&pool->unclaimed, 1)) > 0; finished++)
        pool->task(pool->context, pool->count - (size_t)left, thread);
    if (finished)
        atomic_fetch_sub(&pool->unfinished, finished);
}

// Each thread that works calls this between runs.
static void watch_for_crowding(moe_pool *pool) {
    static _Thread_local double period_start, waited_before;
    if (moe_now() < period_start + MOE_CROWDING_PERIOD)
        return;
    double waited = moe_seconds_without_core();
    pthread_mutex_lock(&pool->lock);
    double now = moe_now(); // under the lock, it cannot be before `active_since`
    size_t active = atomic_load(&pool->active);
    size_t wanted = moe_threads_to_keep_active(
        (moe_crowding){pool->threads, active, pool->active_rose, now - pool->active_since,
                       now - period_start, waited - waited_before});
    if (wanted != active) {
        atomic_store(&pool->active, wanted);
        pool->active_since = now;
        pool->active_rose = wanted > active;
        pthread_cond_broadcast(&pool->rest_ended);
    }
    pthread_mutex_unlock(&pool->lock);
    period_start = now;
    waited_before = waited;
}

static void rest(moe_pool *pool, size_t thread) {
    pthread_mutex_lock(&pool->lock);
    while (thread >= atomic_load(&pool->active) && !atomic_load(&pool->stopping))
        pthread_cond_wait(&pool->rest_ended, &pool->lock);
    pthread_mutex_unlock(&pool->lock);
}

static bool has_news(moe_pool *pool) {
    return atomic_load(&pool->unclaimed) > 0 || atomic_load(&pool->stopping);
}

static void await_news(moe_pool *pool) {
    for (size_t spins = 1; spins < (size_t)SPINS_PER_YIELD * YIELDS_BEFORE_SLEEP; spins++) {
        if (has_news(pool))
            return;
        relax(spins);
    }
    pthread_mutex_lock(&pool->lock);
    atomic_fetch_add(&pool->sleepers, 1);
    if (!has_news(pool))
        pthread_cond_wait(&pool->wake, &pool->lock);
    atomic_fetch_sub(&pool->sleepers, 1);
    pthread_mutex_unlock(&pool->lock);
}

static void wake_sleepers(moe_pool *pool) {
    if (atomic_load(&pool->sleepers) == 0)
        return;
    pthread_mutex_lock(&pool->lock);
    pthread_cond_broadcast(&pool->wake);
    pthread_mutex_unlock(&pool->lock);
}

static void *work(void *argument) {
    worker *self = argument;
    while (!atomic_load(&self->pool->stopping)) {
        await_news(self->pool);
        drain(self->pool, self->index);
        watch_for_crowding(self->pool);
        if (self->index >= atomic_load(&self->pool->active))
            rest(self->pool, self->index);
    }
    return NULL;
}

moe_pool *moe_pool_create(size_t threads, moe_error *error) {
    moe_pool *pool = calloc(1, sizeof *pool + threads * sizeof(worker));
    if (!pool) {
        moe_fail_memory(error);
        return NULL;
    }
    pthread_mutex_init(&pool->lock, NULL);
    pthread_cond_init(&pool->wake, NULL);
    pthread_cond_init(&pool->turn_ended, NULL);
    pthread_cond_init(&pool->rest_ended, NULL);
    atomic_init(&pool->active, threads);
    for (pool->threads = 1; pool->threads < threads; pool->threads++) {
        worker *next = &pool->workers[pool->threads];
        *next = (worker){.pool = pool, .index = pool->threads};
        int code = pthread_create(&next->thread, NULL, work, next);
        if (code) {
            moe_fail(error, MOE_ERROR_MEMORY,
                     "cannot start %zu threads: %s; lower moe_options.threads", threads,
                     strerror(code));
            moe_pool_destroy(pool);
            return NULL;
        }
    }
    return pool;
}

void moe_pool_destroy(moe_pool *pool) {
    if (!pool)
        return;
    atomic_store(&pool->stopping, true);
    wake_sleepers(pool);
    pthread_mutex_lock(&pool->lock);
    pthread_cond_broadcast(&pool->rest_ended);
    pthread_mutex_unlock(&pool->lock);
    for (size_t i = 1; i < pool->threads; i++)
        pthread_join(pool->workers[i].thread, NULL);
    pthread_cond_destroy(&pool->rest_ended);
    pthread_cond_destroy(&pool->turn_ended);
    pthread_cond_destroy(&pool->wake);
    pthread_mutex_destroy(&pool->lock);
    free(pool);
}

size_t moe_pool_threads(const moe_pool *pool) {
    return pool->threads;
}

size_t moe_pool_active(const moe_pool *pool) {
    return atomic_load(&pool->active);
}

void moe_pool_take_turn(moe_pool *pool) {
    pthread_mutex_lock(&pool->lock);
    for (size_t ticket = pool->tickets++; pool->serving != ticket;)
        pthread_cond_wait(&pool->turn_ended, &pool->lock);
    pthread_mutex_unlock(&pool->lock);
    turn_held = pool;
}

bool moe_pool_end_turn(moe_pool *pool) {
    if (turn_held != pool)
        return false;
    turn_held = NULL;
    pthread_mutex_lock(&pool->lock);
    pool->serving++;
    pthread_cond_broadcast(&pool->turn_ended);
    pthread_mutex_unlock(&pool->lock);
    return true;
}

void moe_pool_run(moe_pool *pool, size_t count, moe_task *task, void *context) {
    if (count < 2 || pool->threads == 1) {
        for (size_t i = 0; i < count; i++)
            task(context, i, 0);
        return;
    }
    bool own_turn = turn_held != pool;
    if (own_turn)
        moe_pool_take_turn(pool);
    pool->task = task;
    pool->context = context;
    pool->count = count;
    atomic_store(&pool->unfinished, count);
    atomic_store(&pool->unclaimed, (int_fast64_t)count);
    wake_sleepers(pool);
    drain(pool, 0);
    for (size_t spins = 1; atomic_load(&pool->unfinished); spins++)
        relax(spins);
    watch_for_crowding(pool);
    if (own_turn)
        moe_pool_end_turn(pool);
}
