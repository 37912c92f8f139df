// The runtime: what the process has one of, and every model borrows from. It needs no setting up,
// and holds no thread or memory while no model is loaded.
#pragma once

#include "base/pool.h"
#include "io/reader.h"
#include "runtime/pressure.h"

typedef struct {
    moe_ledger ledger; // of RAM and of the GPU's memory
    moe_io_queues io;

    // Held from a model's plan until its grant is in the ledger, so that no two count on the same
    // memory, and while a grant leaves.
    pthread_mutex_t admission;
    moe_pressure_watch *watch; // under `admission`; or NULL

    // Chat templates are rendered one at a time, since the budget has room for only one rendering.
    pthread_mutex_t rendering;

    pthread_mutex_t pools_lock;
    struct moe_lent_pool *pools;
} moe_runtime;

// A forked child starts with an empty one.
moe_runtime *moe_process_runtime(void);

// Models that ask for the same number of threads, as they do by default, share one pool.
moe_pool *moe_runtime_borrow_pool(size_t threads, moe_error *error);
void moe_runtime_return_pool(moe_pool *pool);
