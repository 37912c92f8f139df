// The memory that the budget sets aside for requests, from their upload to their prompt and for as
// long as they last. What replies hold is the library's to limit, and so is their queue.
#pragma once

#include <pthread.h>

#include "problem.h"

typedef struct {
    pthread_mutex_t lock;
    pthread_mutex_t heavy_work; // held while a request that needs much is prepared
    size_t memory, claimed;
    size_t uploading; // of `claimed`, the part of large bodies that are still arriving
} capacity;

// One request's part.
typedef struct {
    size_t bytes;
    bool uploading;
} claim;

void capacity_init(capacity *self, size_t memory);
void capacity_destroy(capacity *self);

// Changes a request's part from `*held` to `wanted`. Giving back never fails.
bool capacity_claim(capacity *self, claim *held, claim wanted, problem *why);
