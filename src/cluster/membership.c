// Joining and leaving a ring, and who is in it.
#include <math.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/platform.h"
#include "cluster/heartbeat.h"
#include "numerics_version.h"

// Seconds. Launchers take their time.
static const double NAP = 2e-3, START_GRACE = 30;

size_t moe_ring_rank(const moe_ring *ring) {
    return ring->rank;
}

size_t moe_ring_size(const moe_ring *ring) {
    return ring->size;
}

const char *moe_ring_host(const moe_ring *ring, size_t rank) {
    return ring->peers[rank].host;
}

size_t moe_ring_on_host(const moe_ring *ring) {
    return ring->on_host;
}

size_t moe_ring_on_cores(const moe_ring *ring) {
    return ring->on_cores;
}

// Waits until the heartbeat thread is past a phase. Naps are counted rather than the time, which
// also passes while the whole job is suspended.
static bool outlast(moe_ring *ring, int phase, double seconds) {
    pthread_mutex_lock(&ring->lock);
    for (size_t naps = 0; (int)ring->phase <= phase && (double)naps * NAP < seconds; naps++)
        moe_ring_nap(ring, NAP);
    bool past = (int)ring->phase > phase;
    pthread_mutex_unlock(&ring->lock);
    return past;
}

// Signals stay with the caller's threads, since MPI's threads inherit the heartbeat thread's mask.
static bool start_heartbeat(moe_ring *ring) {
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    bool started = pthread_create(&ring->heartbeat, NULL, moe_heartbeat_run, ring) == 0;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return started;
}

// The first message of every version, so it never changes.
typedef struct {
    char host[MOE_HOST_BYTES], version[32], numerics[80];
    uint64_t cores;
} greeting;

static bool take_greeting(moe_ring *ring, size_t rank, const greeting *all, moe_error *error) {
    const greeting *theirs = &all[rank], *mine = &all[ring->rank];
    memcpy(ring->peers[rank].host, theirs->host, sizeof theirs->host);
    bool here = strcmp(theirs->host, mine->host) == 0;
    ring->on_host += here;
    ring->on_cores += here && theirs->cores == mine->cores;
    return ring->rank ||
           (strcmp(theirs->version, mine->version) == 0 &&
            strcmp(theirs->numerics, mine->numerics) == 0) ||
           moe_fail(error, MOE_ERROR_UNSUPPORTED,
                    "rank %zu (%s) runs moestream %s with numerics %.8s, and rank 0 runs %s with "
                    "%.8s; install the same moestream on every machine",
                    rank, theirs->host, theirs->version, theirs->numerics, mine->version,
                    mine->numerics);
}

// Rank 0 alone judges, so that one line tells of a mismatch.
static bool greet(moe_ring *ring, uint64_t cores, moe_error *error) {
    greeting mine = {"", MOE_VERSION_TEXT, MOE_NUMERICS_VERSION, cores};
    greeting *all = calloc(ring->size + 1, sizeof mine);
    gethostname(mine.host, sizeof mine.host - 1);
    bool ok = all ? moe_ring_gather(ring, &mine, sizeof mine, all, error) : moe_fail_memory(error);
    pthread_mutex_lock(&ring->lock);
    for (size_t rank = 0; ok && rank < ring->size; rank++)
        ok = take_greeting(ring, rank, all, error);
    if (!ok && ring->peers)
        moe_ring_give_up(ring, error);
    pthread_mutex_unlock(&ring->lock);
    free(all);
    return ok;
}

moe_ring *moe_ring_join(const moe_ring_options *options, moe_error *error) {
    const moe_transport *mpi = moe_transport_load(error);
    if (!mpi)
        return NULL;
    if (mpi->bound_unasked(moe_usable_cores()))
        moe_unbind_from_cores();
    uint64_t cores = moe_hash_of_cores();
    moe_ring *ring = malloc(sizeof *ring);
    if (ring)
        *ring = (moe_ring){mpi, *options, .lock = PTHREAD_MUTEX_INITIALIZER};
    if (!ring || !start_heartbeat(ring)) {
        free(ring);
        moe_fail_memory(error);
        return NULL;
    }
    double limit = options->patience + START_GRACE;
    if (!outlast(ring, MOE_HEARTBEAT_STARTING, limit)) {
        // MPI's start cannot be called off, so the heartbeat thread is left with the ring.
        moe_fail(
            error, MOE_ERROR_NETWORK,
            "not every rank has started within %.0f seconds; give each of them moe_options.cluster",
            limit);
        pthread_mutex_lock(&ring->lock);
        ring->options.lost = NULL;
        ring->leaving = true;
        pthread_mutex_unlock(&ring->lock);
        pthread_detach(ring->heartbeat);
        return NULL;
    }
    if (greet(ring, cores, error))
        return ring;
    moe_ring_leave(ring);
    return NULL;
}

void moe_ring_leave(moe_ring *ring) {
    if (!ring)
        return;
    pthread_mutex_lock(&ring->lock);
    ring->leaving = true;
    pthread_mutex_unlock(&ring->lock);
    // The others may be at work for long, but MPI's end waits even for a rank that has died.
    outlast(ring, MOE_HEARTBEAT_RUNNING, INFINITY);
    if (!outlast(ring, MOE_HEARTBEAT_ENDING, ring->options.patience)) {
        pthread_detach(ring->heartbeat);
        return;
    }
    pthread_join(ring->heartbeat, NULL);
    free(ring->peers);
    free(ring->sends);
    free(ring);
}
