// The processes of one MPI job as a ring, 0 -> 1 -> ... -> last -> 0, which carries whole messages
// of any size in order. Calls come from one thread at a time, not always the same. Waiting costs
// next to no CPU time, and no call hangs: once a rank is lost, all fail with a line that names it.
#pragma once

#include <stddef.h>

#include "base/error.h"

typedef struct moe_ring moe_ring;

enum {
    MOE_HOST_BYTES = 64,
    MOE_RING_BYTES = 8 << 20, // that MPI's buffers may grow by once messages flow
};

typedef struct {
    double patience; // seconds of silence after which a rank is lost; a busy one is not silent
    // Called once, from a thread of the ring's own, when another rank is lost or gives up. May be
    // NULL. `speaker` is true on the one rank that should tell the user: 0, or if that is lost, 1.
    void (*lost)(void *user, const moe_error *, bool speaker);
    void *user;
} moe_ring_options;

// Joins the job that launched this process, which can be done only once in its life. All ranks
// must be the same version of moestream, with the same numerics.
moe_ring *moe_ring_join(const moe_ring_options *, moe_error *);
// Waits for the other ranks to leave too. Those that still send or receive fail. Takes NULL.
void moe_ring_leave(moe_ring *);

size_t moe_ring_rank(const moe_ring *);
size_t moe_ring_size(const moe_ring *);
const char *moe_ring_host(const moe_ring *, size_t rank);

// The ranks on this machine, and those of them that may run on the very same cores. Both count
// this one.
size_t moe_ring_on_host(const moe_ring *);
size_t moe_ring_on_cores(const moe_ring *);

// What a sender does when a message from the previous rank is waiting: receive it, so that no
// circle of blocked senders forms. `arrived` may not send.
typedef struct {
    bool (*arrived)(void *context, moe_error *);
    void *context;
} moe_ring_meanwhile;

// To the next rank. Returns once `bytes` is free again. `meanwhile` may be NULL.
bool moe_ring_send(moe_ring *, const void *bytes, size_t count, const moe_ring_meanwhile *meanwhile,
                   moe_error *);

// Waits for the next message from the previous rank. One of over `capacity` bytes is a failure.
// If that rank has left instead, the error is MOE_ERROR_CANCELLED, and the ring is still sound.
bool moe_ring_receive(moe_ring *, void *bytes, size_t capacity, size_t *count, moe_error *);

// Every rank gives `size` bytes, and gets those of all in `all`, by rank.
bool moe_ring_gather(moe_ring *, const void *mine, size_t size, void *all, moe_error *);

// Returns once every rank has called it.
bool moe_ring_meet(moe_ring *, moe_error *);

// Every rank gets the bytes of rank `from`.
bool moe_ring_broadcast(moe_ring *, size_t from, void *bytes, size_t size, moe_error *);

// Lowers each of the values to the least that any rank gives for it.
bool moe_ring_least(moe_ring *, size_t *values, size_t count, moe_error *);

// Tells the other ranks that this one cannot go on, and why: their calls fail with that line.
void moe_ring_abandon(moe_ring *, const moe_error *why);

// Heartbeats come from a thread of their own, and so go on while a step is stuck in a disk or a
// GPU. A rank that is `at_work` must therefore call this again within ten times the patience, or it
// is lost. Takes NULL.
void moe_ring_note_progress(moe_ring *, bool at_work);
