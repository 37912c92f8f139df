// The store's state, and the leases that a request holds.
#pragma once

#include <string.h>

#include "experts/device_tier.h"
#include "experts/expert_cache.h"
#include "experts/host_tier.h"
#include "experts/resident_layers.h"

// One expert of a request or a guess, with the leases that it holds.
typedef struct {
    size_t key;
    moe_slot *host, *device;
    uint32_t tokens;
    bool fresh;   // its host slot was claimed for it, and so counts against the window
    bool for_cpu; // it will not be uploaded
} claim;

struct moe_store {
    moe_usage usage;
    moe_host_tier host;
    moe_device_tier device;
    moe_placements *placements;
    size_t picks, trunk_layers;

    // The request, in the order served: [0, released) hold nothing any more, [batch, taken) were
    // handed out by the last take, and [taken, wanted) are still to come.
    claim *claims;
    size_t released, batch, taken, wanted;
    bool on_device, divided;
    moe_division division;
    moe_ticket awaited; // the last upload that any batch has needed

    claim *guesses; // [0, guesses_begun) have been dealt with
    size_t guess_count, guesses_begun;
    float wrong_uploads; // their share of the latest guesses that were uploaded

    size_t fresh_slots;
    moe_store_counts counts;
};

static inline moe_slot *find_on_device(const moe_store *store, size_t key) {
    return store->device.backend ? moe_slots_find(&store->device.slots, key) : NULL;
}

static inline moe_slot *lease(moe_slot *slot) {
    if (slot)
        slot->leases++;
    return slot;
}

static inline void forget_host(moe_store *store, claim *held) {
    store->fresh_slots -= held->fresh;
    held->fresh = false;
    held->host = NULL;
}

static inline void release(moe_store *store, claim *held) {
    if (held->host)
        held->host->leases--;
    if (held->device)
        held->device->leases--;
    held->device = NULL;
    forget_host(store, held);
}

static inline bool in_host_memory(const claim *wanted) {
    return wanted->host && !wanted->host->loading;
}

static inline const moe_stored_expert *expert_of(const moe_store *store, size_t key) {
    return &store->host.shelves[key / store->usage.experts].experts[key % store->usage.experts];
}

// Moves the claims that pass `test` to the end of the batch, and keeps the rest in order.
static inline size_t gather(moe_store *store, bool (*test)(moe_store *, claim *), size_t most) {
    for (size_t i = store->taken; i < store->wanted && store->taken - store->batch < most; i++) {
        if (!test(store, &store->claims[i]))
            continue;
        claim passed = store->claims[i];
        memmove(&store->claims[store->taken + 1], &store->claims[store->taken],
                (i - store->taken) * sizeof passed);
        store->claims[store->taken++] = passed;
    }
    return store->taken - store->batch;
}
