// What requests share: the memory set aside for them, and the places in the running batch.
//
// The library has a queue too, but each request in it holds a sampler as large as the vocabulary,
// which the budget counts only for those that run. One that waits here holds just its prompt.
#pragma once

#include <pthread.h>

#include "problem.h"

typedef struct place {
    struct place *next;
    bool listed;
} place;

typedef struct {
    pthread_mutex_t lock;
    pthread_cond_t moved;
    pthread_mutex_t heavy_work; // held while a request that needs much is prepared
    size_t memory, claimed;
    size_t parallel, max_queue;
    place *line; // oldest first; the first `parallel` may run
} capacity;

void capacity_init(capacity *self, size_t memory, size_t parallel, size_t max_queue);
void capacity_destroy(capacity *self);

// Changes a request's share of the memory from `*held` to `wanted`. Giving back never fails.
bool capacity_claim(capacity *self, size_t *held, size_t wanted, problem *why);

bool capacity_join(capacity *self, place *mine, problem *why);
// True once the request may run; false if that takes longer than `seconds`.
bool capacity_await(capacity *self, const place *mine, double seconds);
void capacity_leave(capacity *self, place *mine);

size_t capacity_queued(capacity *self);
