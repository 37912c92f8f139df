// The experts in RAM, and the reads that bring them from disk.
#pragma once

#include "experts/expert_layout.h"
#include "experts/slots.h"

typedef struct moe_expert_read {
    moe_read read;
    moe_slot *slot;
    bool cancelled;
    struct moe_expert_read *next;
} moe_expert_read;

enum { MOE_MAX_UNCHECKED = 16 };

typedef struct {
    moe_slots slots;
    moe_reader *reader;
    // Held by the caller of every function below but the first. It is let go during waits, page
    // faults and hashing, so that the cache can shrink meanwhile however slow those are.
    pthread_mutex_t *lock;
    const moe_expert_locations *expert_locations;
    const size_t *layer_bytes;
    size_t top_k;
    bool small; // beside the model

    size_t touching, touching_done;      // the first untouched slot, and how far into it
    double touched_bytes, touch_seconds; // lately
    double last_touch;

    moe_expert_read loads[MOE_MAX_WINDOW];
    moe_expert_read *active; // oldest first
    moe_expert_read *spare;

    // Their experts may be used, and keep their slots until their checksums have been checked.
    moe_expert_read *unchecked[MOE_MAX_UNCHECKED];
    size_t unchecked_count;
} moe_host_tier;

// The locations, the plan's sizes and the usage must outlive the tier.
bool moe_host_init(moe_host_tier *tier, moe_reader *reader,
                   const moe_expert_locations *expert_locations, const moe_slot_plan *plan,
                   void *memory, const moe_usage *usage, moe_error *error);

// Starts reading an expert that has no slot. The slot comes with a lease for the caller, and is
// `loading` until a `reap` finds it done. NULL when there is no room just now.
moe_slot *moe_host_load(moe_host_tier *tier, size_t key, bool urgent);

// For a slot that is loading. A cancelled one is vacated, unless all of it was under way.
void moe_host_hurry(moe_host_tier *tier, const moe_slot *slot);
void moe_host_cancel(moe_host_tier *tier, moe_slot *slot);

// Retires the reads that are done. One that failed vacates its slot and records why.
void moe_host_reap(moe_host_tier *tier, moe_error *error);

// Checks the checksum of one expert that was let in unchecked; false if there is none. A damaged
// one vacates its slot and records why.
bool moe_host_check(moe_host_tier *tier, moe_error *error);

// Spends a moment on that, or on touching slots that will soon be claimed, or else blocks until the
// read that should land first has. False if there is none of these to do.
bool moe_host_wait(moe_host_tier *tier, moe_error *error);

// Ends every read.
void moe_host_settle(moe_host_tier *tier);
