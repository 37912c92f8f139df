// The conversations that `previous_response_id` refers to: the latest few, in memory alone.
#pragma once

#include <pthread.h>

#include "base/buffer.h"

typedef struct stored_response stored_response;

typedef struct {
    pthread_mutex_t lock;
    stored_response *latest; // a list, by last use
    size_t limit;            // of their bytes
} response_store;

void response_store_init(response_store *self, size_t limit);
void response_store_destroy(response_store *self);

// Copies the text, and forgets as many of the least recently used as it must. False if it is not
// kept.
bool response_store_put(response_store *self, const char *id, const char *text, size_t length);
// Appends the text. False if there is none of that id.
bool response_store_get(response_store *self, const char *id, moe_buffer *text);
