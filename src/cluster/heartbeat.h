// The heartbeat, and the inside of a ring: a thread that starts and ends MPI, and in between tells
// every other rank that this one lives, however busy it is, and listens for the same.
#pragma once

#include <pthread.h>
#include <stdint.h>

#include "cluster/ring.h"
#include "cluster/transport.h"

enum { MOE_TAG_HEARTBEAT, MOE_TAG_LENGTH, MOE_TAG_PIECE, MOE_TAG_GATHER };

// A rank that is leaving still sends heartbeats. Its farewell follows once all are leaving, and
// is the last, so that MPI ends with no message under way.
typedef enum {
    MOE_HEARTBEAT_ALIVE,
    MOE_HEARTBEAT_LEAVING,
    MOE_HEARTBEAT_FAREWELL,
    MOE_HEARTBEAT_BROKEN
} moe_heartbeat_kind;

typedef struct {
    moe_heartbeat_kind kind;
    // The rest is sent only with the last.
    moe_error why;
    size_t lost; // the rank, or SIZE_MAX if one gave up
} moe_heartbeat;

typedef struct {
    char host[MOE_HOST_BYTES];
    double silence; // seconds
    bool left, gone;
    moe_heartbeat heard;
    moe_transport_request hearing, telling;
    moe_heartbeat_kind told;
    bool being_told;
} moe_peer;

struct moe_ring {
    const moe_transport *mpi;
    moe_ring_options options;
    size_t rank, size;
    size_t on_host, on_cores;
    pthread_t heartbeat;

    pthread_mutex_t lock; // over all that follows, and every call of MPI
    enum {
        MOE_HEARTBEAT_STARTING,
        MOE_HEARTBEAT_RUNNING,
        MOE_HEARTBEAT_ENDING,
        MOE_HEARTBEAT_GONE
    } phase;
    bool leaving, at_work;
    double standstill; // seconds at work since the last progress
    moe_peer *peers;   // by rank
    // Once it is broken MPI is never called again, since it may hold on to memory that is gone.
    moe_heartbeat broken;

    uint64_t length; // of the next message
    moe_transport_request length_transfer;
    moe_transport_request *sends;
    size_t send_capacity;
};

void *moe_heartbeat_run(void *ring);

// The rest needs the lock.

static inline bool moe_ring_is_broken(const moe_ring *ring) {
    return moe_failed(&ring->broken.why);
}

// Both break the ring and tell the others, which takes a moment at most. They put "rank N (host)"
// before the reason.
void moe_ring_give_up(moe_ring *ring, const moe_error *why);
void moe_ring_blame(moe_ring *ring, size_t rank, const char *what);

// Takes the code of a transfer with `rank`. False if that has broken the ring.
bool moe_ring_check(moe_ring *ring, size_t rank, int code);

// Sleeps without the lock.
void moe_ring_nap(moe_ring *ring, double seconds);
