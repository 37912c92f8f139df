// The thread pool that computes. Its callers take turns, first come first served.
#pragma once

#include <stddef.h>

#include "base/error.h"

typedef struct moe_pool moe_pool;

// `thread` is below the pool's size, and no two tasks run with the same one at once.
typedef void moe_task(void *context, size_t index, size_t thread);

// `threads` counts the caller, which works too.
moe_pool *moe_pool_create(size_t threads, moe_error *error);
void moe_pool_destroy(moe_pool *pool);
size_t moe_pool_threads(const moe_pool *pool);
// Those that work at the moment: fewer while other programs want the cores, but at least 1.
size_t moe_pool_active(const moe_pool *pool);

// Runs `task` for every index below `count`, handed out in order, and returns when all are done.
void moe_pool_run(moe_pool *pool, size_t count, moe_task *task, void *context);

// Keeps the pool for several runs, such as a step's; a run outside a turn is a turn of its own.
// Turns do not nest. Ending one tells whether this thread had it.
void moe_pool_take_turn(moe_pool *pool);
bool moe_pool_end_turn(moe_pool *pool);
