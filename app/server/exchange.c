// An exchange's share of the memory.
#include "exchange.h"

#include "../platform.h"
#include "reply.h"

// A request is heavy if it needs more than one part in so many.
enum { HEAVY_SHARE = 32 };

bool claim_memory(exchange *self, size_t wanted) {
    return capacity_claim(&self->server->capacity, &self->claimed, wanted, &self->why);
}

bool claim_to_prepare(exchange *self, const char *json, size_t length) {
    capacity *shared = &self->server->capacity;
    weight found = weigh_json(json, length);
    if (found.preparing <= self->weight.preparing)
        return true;
    self->weight = found;
    if (!self->preparing && found.preparing > shared->memory / HEAVY_SHARE) {
        pthread_mutex_lock(&shared->heavy_work);
        self->heavy = self->preparing = true;
    }
    return claim_memory(self, found.preparing);
}

static bool settle(exchange *self, size_t wanted) {
    if (self->heavy) // its many small blocks would stay resident
        trim_heap();
    bool claimed = claim_memory(self, wanted);
    if (self->preparing)
        pthread_mutex_unlock(&self->server->capacity.heavy_work);
    self->preparing = false;
    return claimed;
}

bool claim_prepared(exchange *self, size_t kept) {
    return settle(self, self->weight.prepared + kept);
}

void drop_request(exchange *self) {
    if (self->reply)
        reply_clear(self->reply);
    json_object_put(self->body);
    self->body = NULL;
    buffer_free(&self->received);
    settle(self, self->out.capacity < self->claimed ? self->out.capacity : self->claimed);
}
