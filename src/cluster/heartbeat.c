#include "cluster/heartbeat.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "base/platform.h"

// Seconds.
static const double TICK = 0.1, LEAVING_TICK = 0.002, LAST_WORDS = 0.5;
// A longer gap means that this process itself stood still, which says nothing of the others.
static const double LONGEST_TICK = 0.5;

enum { BEATS_PER_TIMEOUT = 10, PATIENCES_PER_LAYER = 10 };

static const moe_heartbeat_kind KINDS[] = {MOE_HEARTBEAT_ALIVE, MOE_HEARTBEAT_LEAVING,
                                           MOE_HEARTBEAT_FAREWELL};

void moe_ring_nap(moe_ring *ring, double seconds) {
    pthread_mutex_unlock(&ring->lock);
    nanosleep(&(struct timespec){.tv_nsec = (long)(seconds * 1e9)}, NULL);
    pthread_mutex_lock(&ring->lock);
}

static void break_ring(moe_ring *ring, const moe_heartbeat *beat) {
    if (moe_ring_is_broken(ring))
        return;
    ring->broken = *beat;
    for (size_t rank = 0; rank < ring->size; rank++) {
        moe_peer *peer = &ring->peers[rank];
        peer->being_told =
            rank != ring->rank && !ring->mpi->send(rank, MOE_TAG_HEARTBEAT, &ring->broken,
                                                   sizeof(moe_heartbeat), &peer->telling);
    }
    // The lock is kept, so that no caller frees what a transfer under way may still touch.
    double end = moe_now() + LAST_WORDS;
    for (size_t rank = 0; rank < ring->size; rank++)
        for (bool done = !ring->peers[rank].being_told; !done && moe_now() < end;)
            done = ring->mpi->test(&ring->peers[rank].telling, &done) || done;
}

static void accuse(moe_ring *ring, size_t rank, moe_status kind, const char *joint,
                   const char *what) {
    moe_heartbeat beat = {MOE_HEARTBEAT_BROKEN, .lost = rank == ring->rank ? SIZE_MAX : rank};
    const char *host = ring->peers[rank].host;
    moe_fail(&beat.why, kind, "rank %zu (%s)%s%s", rank, *host ? host : "not yet heard", joint,
             what);
    break_ring(ring, &beat);
}

void moe_ring_give_up(moe_ring *ring, const moe_error *why) {
    if (!moe_ring_is_broken(ring))
        ring->options.lost = NULL;
    accuse(ring, ring->rank, why->status, ": ", why->message);
}

void moe_ring_blame(moe_ring *ring, size_t rank, const char *what) {
    accuse(ring, rank, MOE_ERROR_NETWORK, " ", what);
}

bool moe_ring_check(moe_ring *ring, size_t rank, int code) {
    if (code) {
        char what[512];
        snprintf(what, sizeof what,
                 "cannot be reached from rank %zu (%s); check that machine and the network, and "
                 "start the job again",
                 ring->rank, ring->mpi->explain(code));
        moe_ring_blame(ring, rank, what);
    }
    return !code;
}

static bool listen_to(moe_ring *ring, size_t rank) {
    moe_peer *peer = &ring->peers[rank];
    return moe_ring_check(ring, rank,
                          ring->mpi->receive(rank, MOE_TAG_HEARTBEAT, &peer->heard,
                                             sizeof peer->heard, &peer->hearing));
}

static void hear(moe_ring *ring, size_t rank, double elapsed) {
    moe_peer *peer = &ring->peers[rank];
    peer->silence += elapsed;
    for (bool done; moe_ring_check(ring, rank, ring->mpi->test(&peer->hearing, &done)) && done;) {
        peer->silence = 0;
        peer->left = peer->heard.kind != MOE_HEARTBEAT_ALIVE;
        peer->gone = peer->heard.kind == MOE_HEARTBEAT_FAREWELL;
        if (peer->heard.kind == MOE_HEARTBEAT_BROKEN) {
            ring->broken = peer->heard; // its sender has told the others
            ring->broken.why.message[sizeof ring->broken.why.message - 1] = '\0';
            return;
        }
        if (peer->gone || !listen_to(ring, rank))
            return;
    }
    if (peer->silence > ring->options.patience) {
        char what[256];
        snprintf(what, sizeof what,
                 "has been silent for %.0f seconds; check that machine and the network, and start "
                 "the job again",
                 ring->options.patience);
        moe_ring_blame(ring, rank, what);
    }
}

static void tell(moe_ring *ring, size_t rank, moe_heartbeat_kind kind, bool due) {
    moe_peer *peer = &ring->peers[rank];
    bool done = true;
    if (peer->being_told && !moe_ring_check(ring, rank, ring->mpi->test(&peer->telling, &done)))
        return;
    peer->being_told = !done;
    if (!done || (kind == peer->told && (!due || kind == MOE_HEARTBEAT_FAREWELL)))
        return;
    peer->being_told = true;
    peer->told = kind;
    moe_ring_check(
        ring, rank,
        ring->mpi->send(rank, MOE_TAG_HEARTBEAT, &KINDS[kind], sizeof *KINDS, &peer->telling));
}

static void watch_own_work(moe_ring *ring, double elapsed) {
    double limit = PATIENCES_PER_LAYER * ring->options.patience;
    ring->standstill += ring->at_work ? elapsed : 0;
    if (ring->standstill <= limit)
        return;
    char what[256];
    snprintf(what, sizeof what,
             "has finished no layer for %.0f seconds; check its disk and GPU, or raise "
             "moe_cluster_options.timeout",
             limit);
    moe_ring_blame(ring, ring->rank, what);
}

static moe_heartbeat_kind own_beat(const moe_ring *ring) {
    bool all_left = true;
    for (size_t rank = 0; rank < ring->size; rank++)
        all_left &= rank == ring->rank || ring->peers[rank].left;
    return !ring->leaving ? MOE_HEARTBEAT_ALIVE
           : all_left     ? MOE_HEARTBEAT_FAREWELL
                          : MOE_HEARTBEAT_LEAVING;
}

// Until the ring breaks, or all have said farewell.
static void keep(moe_ring *ring) {
    for (double last = moe_now(), next_beat = last;;) {
        double now = moe_now();
        watch_own_work(ring, fmin(now - last, LONGEST_TICK));
        moe_heartbeat_kind kind = own_beat(ring);
        bool due = now >= next_beat, over = kind == MOE_HEARTBEAT_FAREWELL;
        for (size_t rank = 0; rank < ring->size; rank++) {
            const moe_peer *peer = &ring->peers[rank];
            if (rank == ring->rank)
                continue;
            if (!moe_ring_is_broken(ring) && !peer->gone)
                hear(ring, rank, fmin(now - last, LONGEST_TICK));
            if (!moe_ring_is_broken(ring))
                tell(ring, rank, kind, due);
            over &= peer->gone && peer->told == kind && !peer->being_told;
        }
        if (over || moe_ring_is_broken(ring))
            return;
        // Another rank may have been given less patience.
        if (due)
            next_beat = now + fmin(ring->options.patience / BEATS_PER_TIMEOUT, 1);
        last = now;
        moe_ring_nap(ring, ring->leaving ? LEAVING_TICK : TICK);
    }
}

static void open_ears(moe_ring *ring, int start_code) {
    moe_error *why = &ring->broken.why;
    if (start_code)
        moe_fail(why, MOE_ERROR_NETWORK, "MPI did not start: %s", ring->mpi->explain(start_code));
    else if (!(ring->peers = calloc(ring->size, sizeof *ring->peers)))
        moe_fail_memory(why);
    if (moe_failed(why)) {
        ring->options.lost = NULL;
        return;
    }
    size_t previous = (ring->rank + ring->size - 1) % ring->size;
    bool ok = moe_ring_check(ring, previous,
                             ring->mpi->receive(previous, MOE_TAG_LENGTH, &ring->length,
                                                sizeof ring->length, &ring->length_transfer));
    for (size_t rank = 0; ok && rank < ring->size; rank++)
        ok = rank == ring->rank || listen_to(ring, rank);
}

void *moe_heartbeat_run(void *context) {
    moe_ring *ring = context;
    int code = ring->mpi->start(&ring->rank, &ring->size);
    pthread_mutex_lock(&ring->lock);
    open_ears(ring, code);
    ring->phase = MOE_HEARTBEAT_RUNNING;
    if (!moe_ring_is_broken(ring))
        keep(ring);
    bool broken = moe_ring_is_broken(ring);
    if (!broken)
        ring->mpi->cancel(&ring->length_transfer);
    ring->phase = MOE_HEARTBEAT_ENDING;
    moe_ring_options options = ring->options;
    pthread_mutex_unlock(&ring->lock);
    if (!broken)
        ring->mpi->finish();
    else if (options.lost)
        options.lost(options.user, &ring->broken.why, ring->rank == (ring->broken.lost == 0));
    pthread_mutex_lock(&ring->lock);
    ring->phase = MOE_HEARTBEAT_GONE;
    pthread_mutex_unlock(&ring->lock);
    return NULL;
}
