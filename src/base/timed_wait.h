// Waiting for a condition variable, by a clock that cannot be set.
#pragma once

#include <pthread.h>

// As pthread_cond_wait, but for no longer than `seconds`.
void moe_wait_at_most(pthread_cond_t *condition, pthread_mutex_t *lock, double seconds);
