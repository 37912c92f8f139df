#include "response_store.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct stored_response {
    stored_response *next;
    char id[32];
    size_t length;
    char text[];
};

static void keep_at_most(response_store *self, size_t bytes) {
    stored_response **link = &self->latest;
    for (; *link && sizeof **link + (*link)->length <= bytes; link = &(*link)->next)
        bytes -= sizeof **link + (*link)->length;
    while (*link) {
        stored_response *forgotten = *link;
        *link = forgotten->next;
        free(forgotten);
    }
}

void response_store_init(response_store *self, size_t limit) {
    *self = (response_store){.limit = limit};
    pthread_mutex_init(&self->lock, NULL);
}

void response_store_destroy(response_store *self) {
    keep_at_most(self, 0);
    pthread_mutex_destroy(&self->lock);
}

bool response_store_put(response_store *self, const char *id, const char *text, size_t length) {
    size_t bytes = sizeof(stored_response) + length;
    if (bytes > self->limit)
        return false;
    pthread_mutex_lock(&self->lock);
    keep_at_most(self, self->limit - bytes);
    stored_response *entry = malloc(bytes);
    if (entry) {
        *entry = (stored_response){.next = self->latest, .length = length};
        snprintf(entry->id, sizeof entry->id, "%s", id);
        memcpy(entry->text, text, length);
        self->latest = entry;
    }
    pthread_mutex_unlock(&self->lock);
    return entry;
}

bool response_store_get(response_store *self, const char *id, moe_buffer *text) {
    pthread_mutex_lock(&self->lock);
    stored_response **link = &self->latest;
    while (*link && strcmp((*link)->id, id) != 0)
        link = &(*link)->next;
    stored_response *entry = *link;
    if (entry) {
        moe_buffer_append(text, entry->text, entry->length);
        *link = entry->next;
        entry->next = self->latest;
        self->latest = entry;
    }
    pthread_mutex_unlock(&self->lock);
    return entry;
}
