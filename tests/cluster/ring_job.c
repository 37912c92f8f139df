// Every rank sends messages of many sizes at once, and checks those that it receives. Given any
// argument, rank 1 is stuck at work instead.
#include <stdio.h>
#include <stdlib.h>

#include "base/numbers.h"
#include "cluster/heartbeat.h"

enum { LONGEST = (9 << 20) + 5 };
static const size_t SIZES[] = {0, 1, 32 << 10, 95000, (256 << 10) + 1, LONGEST, 7, LONGEST, 0};

typedef struct {
    moe_ring *ring;
    unsigned char *in, *out;
    size_t received;
} job;

static unsigned char byte_of(size_t rank, size_t message, size_t at) {
    return (unsigned char)((at * 2654435761U >> 13) + rank * 31 + message);
}

static bool take(void *context, moe_error *error) {
    job *self = context;
    size_t ranks = moe_ring_size(self->ring), message = self->received++, count;
    size_t from = (moe_ring_rank(self->ring) + ranks - 1) % ranks;
    if (!moe_ring_receive(self->ring, self->in, LONGEST, &count, error))
        return false;
    bool same = message < MOE_COUNT(SIZES) && count == SIZES[message];
    for (size_t at = 0; same && at < count; at++)
        same = self->in[at] == byte_of(from, message, at);
    return same || moe_fail(error, MOE_ERROR_INPUT, "message %zu is wrong", message);
}

static bool exchange(job *self, moe_error *error) {
    size_t rank = moe_ring_rank(self->ring), ranks = moe_ring_size(self->ring);
    for (size_t message = 0; message < MOE_COUNT(SIZES); message++) {
        for (size_t at = 0; at < SIZES[message]; at++)
            self->out[at] = byte_of(rank, message, at);
        if (!moe_ring_send(self->ring, self->out, SIZES[message], &(moe_ring_meanwhile){take, self},
                           error))
            return false;
    }
    while (self->received < MOE_COUNT(SIZES))
        if (!take(self, error))
            return false;
    size_t values[] = {10 + rank, 10 - rank};
    return moe_ring_least(self->ring, values, MOE_COUNT(values), error) &&
           ((values[0] == 10 && values[1] == 11 - ranks) ||
            moe_fail(error, MOE_ERROR_INPUT, "the least values are wrong"));
}

static int await_the_stuck(void) {
    moe_error error = {0};
    moe_ring *ring = moe_ring_join(&(moe_ring_options){.patience = 30}, &error);
    if (ring) {
        moe_ring_note_progress(ring, moe_ring_rank(ring) == 1);
        pthread_mutex_lock(&ring->lock);
        ring->standstill = 299.5;
        pthread_mutex_unlock(&ring->lock);
        moe_ring_receive(ring, NULL, 0, &(size_t){0}, &error);
    }
    puts(error.message);
    moe_ring_leave(ring);
    return EXIT_FAILURE;
}

int main(int count, char **words) {
    (void)words;
    if (count > 1)
        return await_the_stuck();
    moe_error error = {0};
    job self = {moe_ring_join(&(moe_ring_options){.patience = 30}, &error), malloc(LONGEST),
                malloc(LONGEST), 0};
    bool ok = self.ring && self.in && self.out && exchange(&self, &error);
    puts(ok ? "whole and in order" : error.message);
    moe_ring_leave(self.ring);
    free(self.in);
    free(self.out);
    return ok ? EXIT_SUCCESS : EXIT_FAILURE;
}
