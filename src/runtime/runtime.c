#include "runtime/runtime.h"

#include <stdlib.h>

typedef struct moe_lent_pool {
    moe_pool *pool;
    size_t borrowers;
    struct moe_lent_pool *next;
} moe_lent_pool;

static moe_runtime runtime;

static void reset(void) {
    runtime = (moe_runtime){.io = MOE_IO_QUEUES_INITIALIZER,
                            .admission = PTHREAD_MUTEX_INITIALIZER,
                            .rendering = PTHREAD_MUTEX_INITIALIZER,
                            .pools_lock = PTHREAD_MUTEX_INITIALIZER};
    moe_ledger_init(&runtime.ledger);
}

// A child has neither its parent's threads nor its models' memory.
static void create(void) {
    reset();
    pthread_atfork(NULL, NULL, reset);
}

moe_runtime *moe_process_runtime(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, create);
    return &runtime;
}

static moe_lent_pool *add_pool(moe_runtime *self, size_t threads, moe_error *error) {
    moe_lent_pool *lent = calloc(1, sizeof *lent);
    if (!(lent ? (lent->pool = moe_pool_create(threads, error)) != NULL : moe_fail_memory(error))) {
        free(lent);
        return NULL;
    }
    lent->next = self->pools;
    return self->pools = lent;
}

moe_pool *moe_runtime_borrow_pool(size_t threads, moe_error *error) {
    moe_runtime *self = moe_process_runtime();
    pthread_mutex_lock(&self->pools_lock);
    moe_lent_pool *lent = self->pools;
    while (lent && moe_pool_threads(lent->pool) != threads)
        lent = lent->next;
    if (lent || (lent = add_pool(self, threads, error)))
        lent->borrowers++;
    pthread_mutex_unlock(&self->pools_lock);
    return lent ? lent->pool : NULL;
}

void moe_runtime_return_pool(moe_pool *pool) {
    moe_runtime *self = moe_process_runtime();
    pthread_mutex_lock(&self->pools_lock);
    moe_lent_pool **link = &self->pools;
    while (*link && (*link)->pool != pool)
        link = &(*link)->next;
    moe_lent_pool *lent = *link;
    if (lent && !--lent->borrowers) {
        *link = lent->next;
        moe_pool_destroy(lent->pool);
        free(lent);
    }
    pthread_mutex_unlock(&self->pools_lock);
}
