// The memory ledger: one budget for the process, and what each loaded model is granted of it.
//
// A model's weights and scratch are fixed. Its room, for cached experts and sequence state, is
// lent: a model at work takes it from those that are idle, and the system takes it back when it
// runs short.
#pragma once

#include <pthread.h>

#include "experts/expert_cache.h"

// One model's claim on one kind of memory, in bytes.
typedef struct {
    size_t budget;  // for the whole process, as this model was planned
    bool asked;     // that budget was given, and is no default
    size_t outside; // what the process held besides its models then, and what the caller reserved
    size_t fixed;
    size_t least, most; // the rest is about the room: what it always has, and could use
    size_t floor;       // what cannot be taken back just now, since state lies in it
    size_t granted;
    size_t target; // the ledger's own
} moe_account;

typedef struct moe_grant moe_grant;

// All are called with the ledger locked, from any thread, and none waits for a step.
typedef struct {
    // The bytes of the room that are in use.
    size_t (*in_use)(moe_grant *grant, moe_tier tier);
    // Of those in RAM, the bytes that the system still counts as free.
    size_t (*unfilled)(moe_grant *grant);
    // Grows or shrinks the room towards `bytes`, and returns what it may now hold. `own` tells that
    // the calling thread is the one that works on this model.
    size_t (*fit)(moe_grant *grant, moe_tier tier, size_t bytes, bool own);
    // If the model is at rest, frees the state of its idle sessions.
    void (*drop_idle_state)(moe_grant *grant);
    // What the process's resident memory includes of the model's block, room and prompt cache.
    size_t (*resident)(moe_grant *grant);
} moe_grant_ops;

struct moe_grant {
    moe_account account[MOE_TIERS];
    const moe_grant_ops *ops; // NULL while the model loads; it then has its floor
    void *owner;
    double last_used;
    moe_grant *next;
};

typedef struct {
    pthread_mutex_t lock; // recursive. Every function below but the first needs it
    moe_grant *grants;    // the most recently used first
    size_t lent;          // of RAM, for the moment, to prepare prompts or to the caller
    bool heap_grown;      // by that, since it was last trimmed
    size_t host_cap;      // on all rooms in RAM together, while the system is short
    size_t host_limit;    // that the cap will rise to as they fill
} moe_ledger;

void moe_ledger_init(moe_ledger *ledger);

// The least budget that a loaded model was given; 0 if none was.
size_t moe_ledger_asked(const moe_ledger *ledger, moe_tier tier);
// What the loaded models cannot give up to another. State in RAM comes and goes, and is left out.
size_t moe_ledger_committed(const moe_ledger *ledger, moe_tier tier);
size_t moe_ledger_granted(const moe_ledger *ledger, moe_tier tier);
size_t moe_ledger_in_use(const moe_ledger *ledger, moe_tier tier);
size_t moe_ledger_unfilled(const moe_ledger *ledger);
size_t moe_ledger_resident(const moe_ledger *ledger);

void moe_ledger_add(moe_ledger *ledger, moe_grant *grant);
void moe_ledger_remove(moe_ledger *ledger, moe_grant *grant);

// The highest that the grant's floor may be, beside the floors of the others.
size_t moe_ledger_most_floor(const moe_ledger *ledger, const moe_grant *grant, moe_tier tier);

// What the grant's room will come to if it goes on working. RAM is granted only as it is used.
size_t moe_ledger_attainable(const moe_ledger *ledger, const moe_grant *grant, moe_tier tier,
                             double now);

void moe_ledger_note_use(moe_ledger *ledger, moe_grant *grant, double now);

// Shares the memory out afresh. `own` is the grant that the calling thread works for, or NULL.
// False if that grant is left below its floor, or the budget exceeded, because memory that was
// called back is still in use.
bool moe_ledger_balance(moe_ledger *ledger, moe_grant *own, double now);

// Lets go of the lock for a moment, in which memory that was called back may come.
void moe_ledger_wait(moe_ledger *ledger);

// What the rooms in RAM hold above their floors, or could.
size_t moe_ledger_spare(const moe_ledger *ledger);
// Adds to `lent`, and waits unlocked until the rooms have shrunk. False if the floors leave less.
bool moe_ledger_lend(moe_ledger *ledger, size_t bytes);

// Of every model but `own`.
void moe_ledger_drop_idle_state(moe_ledger *ledger, const moe_grant *own);

// What the system takes for itself when a process uses so much.
size_t moe_kernel_share(moe_tier tier, size_t budget);
