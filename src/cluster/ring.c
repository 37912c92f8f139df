// Messages.
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/buffer.h"
#include "base/numbers.h"
#include "base/platform.h"
#include "cluster/heartbeat.h"

// A message goes as its length, then in pieces. MPI sends a small piece at once, which spares a
// decode step a round trip. A large one waits to be asked for, and few are asked for at a time, so
// that heartbeats never queue behind many.
enum { SMALL_MESSAGE = 256 << 10, SMALL_PIECE = 32 << 10, PIECE = 1 << 20, PIECES_ASKED = 8 };

// MPI's own waiting spins. Ours naps for a share of the time waited so far: briefly while steps are
// coming, and longer once the job is idle. All in seconds.
static const double NAP_SHARE = 0.25, BUSY_NAP = 400e-6, IDLE_AFTER = 2, IDLE_NAP = 4e-3;

static void back_off(moe_ring *ring, double since) {
    double waited = moe_now() - since;
    moe_ring_nap(ring, waited > IDLE_AFTER ? IDLE_NAP : fmin(waited * NAP_SHARE, BUSY_NAP));
}

static size_t previous_of(const moe_ring *ring) {
    return (ring->rank + ring->size - 1) % ring->size;
}

static bool is_done(moe_ring *ring, size_t rank, moe_transport_request *transfer) {
    bool done = false;
    return !moe_ring_is_broken(ring) &&
           moe_ring_check(ring, rank, ring->mpi->test(transfer, &done)) && done;
}

static bool post_send(moe_ring *ring, size_t rank, int tag, const void *bytes, size_t count,
                      moe_transport_request *transfer) {
    return !moe_ring_is_broken(ring) &&
           moe_ring_check(ring, rank, ring->mpi->send(rank, tag, bytes, count, transfer));
}

static bool post_receive(moe_ring *ring, size_t rank, int tag, void *bytes, size_t count,
                         moe_transport_request *transfer) {
    return !moe_ring_is_broken(ring) &&
           moe_ring_check(ring, rank, ring->mpi->receive(rank, tag, bytes, count, transfer));
}

static void attend(moe_ring *ring, const moe_ring_meanwhile *meanwhile, moe_error *error) {
    pthread_mutex_unlock(&ring->lock);
    bool ok = meanwhile->arrived(meanwhile->context, error);
    pthread_mutex_lock(&ring->lock);
    if (!ok)
        moe_ring_give_up(ring, error);
}

// What a rank sent before it left may still be on its way, so it is given time to arrive.
static bool await(moe_ring *ring, size_t rank, moe_transport_request *transfer,
                  const moe_ring_meanwhile *meanwhile, moe_error *error) {
    double since = moe_now(), last_present = since;
    while (!is_done(ring, rank, transfer)) {
        if (!ring->peers[rank].left)
            last_present = moe_now();
        else if (moe_now() - last_present > IDLE_AFTER)
            moe_ring_blame(ring, rank, "has left the job in the middle of it");
        if (moe_ring_is_broken(ring))
            return false;
        if (meanwhile && is_done(ring, previous_of(ring), &ring->length_transfer))
            attend(ring, meanwhile, error);
        else
            back_off(ring, since);
    }
    return true;
}

static bool conclude(moe_ring *ring, bool ok, moe_error *error) {
    if (!ok)
        moe_fail(error, ring->broken.why.status, "%s", ring->broken.why.message);
    pthread_mutex_unlock(&ring->lock);
    return ok;
}

static bool make_room(moe_ring *ring, size_t transfers, moe_error *error) {
    if (moe_reserve(&ring->sends, &ring->send_capacity, transfers, sizeof *ring->sends))
        return true;
    moe_fail_memory(error);
    moe_ring_give_up(ring, error);
    return false;
}

static size_t piece_of(size_t count) {
    return count <= SMALL_MESSAGE ? SMALL_PIECE : PIECE;
}

bool moe_ring_send(moe_ring *ring, const void *bytes, size_t count,
                   const moe_ring_meanwhile *meanwhile, moe_error *error) {
    size_t next = (ring->rank + 1) % ring->size, piece = piece_of(count);
    size_t pieces = moe_ceil_div(count, piece);
    uint64_t length = count;
    pthread_mutex_lock(&ring->lock);
    bool ok = make_room(ring, pieces + 1, error) &&
              post_send(ring, next, MOE_TAG_LENGTH, &length, sizeof length, &ring->sends[pieces]);
    for (size_t i = 0; ok && i < pieces; i++)
        ok = post_send(ring, next, MOE_TAG_PIECE, (const char *)bytes + i * piece,
                       moe_min(piece, count - i * piece), &ring->sends[i]);
    for (size_t i = 0; ok && i <= pieces; i++)
        ok = await(ring, next, &ring->sends[i], meanwhile, error);
    return conclude(ring, ok, error);
}

static bool await_length(moe_ring *ring, size_t capacity, moe_error *error) {
    size_t previous = previous_of(ring);
    for (double since = moe_now(); !is_done(ring, previous, &ring->length_transfer);) {
        if (moe_ring_is_broken(ring))
            return false;
        if (ring->peers[previous].left)
            return moe_fail(error, MOE_ERROR_CANCELLED, "rank %zu (%s) has left the job", previous,
                            ring->peers[previous].host);
        back_off(ring, since);
    }
    if (ring->length > capacity)
        moe_ring_blame(ring, previous,
                       "sent more than was agreed; run the same moestream on every rank");
    return ring->length <= capacity;
}

bool moe_ring_receive(moe_ring *ring, void *bytes, size_t capacity, size_t *count,
                      moe_error *error) {
    size_t previous = previous_of(ring);
    pthread_mutex_lock(&ring->lock);
    bool ok = await_length(ring, capacity, error);
    size_t length = *count = ok ? (size_t)ring->length : 0;
    size_t piece = piece_of(length), pieces = moe_ceil_div(length, piece);
    ok = ok && post_receive(ring, previous, MOE_TAG_LENGTH, &ring->length, sizeof ring->length,
                            &ring->length_transfer);
    moe_transport_request transfers[PIECES_ASKED];
    for (size_t asked = 0, done = 0; ok && done < pieces; done++) {
        for (; ok && asked < moe_min(pieces, done + PIECES_ASKED); asked++)
            ok = post_receive(ring, previous, MOE_TAG_PIECE, (char *)bytes + asked * piece,
                              moe_min(piece, length - asked * piece),
                              &transfers[asked % PIECES_ASKED]);
        ok = ok && await(ring, previous, &transfers[done % PIECES_ASKED], NULL, error);
        ring->peers[previous].silence = 0;
    }
    return conclude(ring, ok, error);
}

bool moe_ring_gather(moe_ring *ring, const void *mine, size_t size, void *all, moe_error *error) {
    pthread_mutex_lock(&ring->lock);
    bool ok = make_room(ring, 2 * ring->size, error);
    for (size_t rank = 0; ok && rank < ring->size; rank++)
        ok = post_receive(ring, rank, MOE_TAG_GATHER, (char *)all + rank * size, size,
                          &ring->sends[2 * rank]) &&
             post_send(ring, rank, MOE_TAG_GATHER, mine, size, &ring->sends[2 * rank + 1]);
    for (size_t i = 0; ok && i < 2 * ring->size; i++)
        ok = await(ring, i / 2, &ring->sends[i], NULL, error);
    return conclude(ring, ok, error);
}

bool moe_ring_meet(moe_ring *ring, moe_error *error) {
    return moe_ring_gather(ring, "", 0, &(char){0}, error);
}

bool moe_ring_broadcast(moe_ring *ring, size_t from, void *bytes, size_t size, moe_error *error) {
    char *all = calloc(ring->size, size);
    bool ok = all ? moe_ring_gather(ring, bytes, size, all, error) : moe_fail_memory(error);
    if (ok)
        memcpy(bytes, all + from * size, size);
    free(all);
    return ok;
}

bool moe_ring_least(moe_ring *ring, size_t *values, size_t count, moe_error *error) {
    size_t *all = calloc(ring->size * count, sizeof *all);
    bool ok = all ? moe_ring_gather(ring, values, count * sizeof *values, all, error)
                  : moe_fail_memory(error);
    for (size_t i = 0; ok && i < ring->size * count; i++)
        values[i % count] = moe_min(values[i % count], all[i]);
    free(all);
    return ok;
}

void moe_ring_note_progress(moe_ring *ring, bool at_work) {
    if (!ring)
        return;
    pthread_mutex_lock(&ring->lock);
    ring->at_work = at_work;
    ring->standstill = 0;
    pthread_mutex_unlock(&ring->lock);
}

void moe_ring_abandon(moe_ring *ring, const moe_error *why) {
    pthread_mutex_lock(&ring->lock);
    moe_ring_give_up(ring, why);
    pthread_mutex_unlock(&ring->lock);
}
