// One tier's places for experts, shared by all layers, and the choice of which to give up.
#pragma once

#include "experts/usage.h"
#include "ops/ops.h"

// How a block of memory is cut into slots.
typedef struct {
    const size_t *layer_bytes; // of one expert of each layer; 0 where the tier holds none
    size_t layers, experts, top_k;
    size_t most_slots;
    size_t room;                      // bytes
    size_t segment_bytes;             // as in base/segment.h
    size_t head_layers, head_experts; // the last layers are a draft head's, which may have fewer
} moe_slot_plan;

typedef struct {
    size_t slots, bytes;
    bool complete; // every expert has a slot
} moe_slot_count;

moe_slot_count moe_slots_count(const moe_slot_plan *plan);

enum { MOE_NO_KEY = -1 };

typedef struct {
    char *memory;
    size_t bytes;
    int32_t key;
    uint32_t leases; // while it has any, it keeps its expert
    bool loading;
    bool touched;        // its pages have been written to, or a read into them was started
    bool resident;       // all of them have, so the system counts them as taken
    bool prefetched;     // prefetched, and not yet picked
    moe_ticket last_use; // on a device, the ops that may still read it
    moe_ticket arrival;  // and the upload that fills it
} moe_slot;

// The next slots to give up, found in one pass: a pass for each would take a GPU's layer longer
// than its kernels do.
typedef struct {
    struct {
        moe_slot *slot;
        float wait;
    } next[8]; // the longest wait first
    size_t taken, count;
    size_t records, bytes; // what they were found for, with `sparing`
    bool sparing;
} moe_victims;

typedef struct moe_slots {
    const moe_usage *usage;
    moe_slot *slots; // by address
    size_t count;
    size_t usable;     // those above have yielded their memory
    size_t leased_end; // but for some below this index, which were in use at the time
    int32_t *by_key;   // index of the slot, or MOE_NO_KEY
    size_t *held;      // by layer
    size_t reach;      // those from here on were never claimed
    bool sparing;      // `claim` passes over slots that are untouched

    // A faster tier in front of this one. What that will keep is not worth keeping here too.
    const struct moe_slots *front;
    float evicted_wait; // of the last expert given up
    moe_victims victims;
} moe_slots;

bool moe_slots_init(moe_slots *slots, const moe_slot_plan *plan, void *memory,
                    const moe_usage *usage, moe_error *error);
void moe_slots_free(moe_slots *slots);

static inline moe_slot *moe_slots_find(const moe_slots *slots, size_t key) {
    return slots->by_key[key] == MOE_NO_KEY ? NULL : &slots->slots[slots->by_key[key]];
}

// A slot for `key`, with one lease: an empty one, or that of the expert with the longest expected
// wait. NULL when every slot that is large enough is leased.
moe_slot *moe_slots_claim(moe_slots *slots, size_t key, size_t bytes);
void moe_slots_vacate(moe_slots *slots, moe_slot *slot);

// Gives up the memory from `end` on, or takes back what lies below it. A slot that is leased keeps
// its expert until a later call.
void moe_slots_resize(moe_slots *slots, const void *end);

// Returns host memory that was given up to the system. False if some of it is still in use.
bool moe_slots_release(moe_slots *slots, char *start, const char *end);

// Empties the slots and lays them out elsewhere. None is usable until the next resize.
void moe_slots_move(moe_slots *slots, char *memory);

// The most slots that one step should have in transit: enough to keep the disk or the bus busy,
// and few enough that a prefill, which wants every expert once, leaves the rest in place.
size_t moe_slots_window(const moe_slots *slots, size_t top_k);

enum { MOE_MAX_WINDOW = 256 };
