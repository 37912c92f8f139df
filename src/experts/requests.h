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

struct moe_expert_cache {
    moe_usage usage;
    moe_host_tier host;
    moe_device_tier device;
    moe_placements *placements;
    size_t top_k, trunk_layers;

    // The request, in the order served: [0, released) hold nothing any more, [batch, taken) were
    // handed out by the last take, and [taken, wanted) are still to come.
    claim *claims;
    size_t released, batch, taken, wanted;
    bool on_device, offloaded;
    moe_offload_policy offload;
    moe_ticket awaited; // the last upload that any batch has needed

    claim *prefetches; // [0, prefetches_begun) have been dealt with
    size_t prefetch_count, prefetches_begun;
    float wrong_uploads; // their share of the latest guesses that were uploaded

    size_t fresh_slots;
    moe_expert_cache_counts counts;
};

static inline moe_slot *find_on_device(const moe_expert_cache *expert_cache, size_t key) {
    return expert_cache->device.backend ? moe_slots_find(&expert_cache->device.slots, key) : NULL;
}

static inline moe_slot *lease(moe_slot *slot) {
    if (slot)
        slot->leases++;
    return slot;
}

static inline void forget_host(moe_expert_cache *expert_cache, claim *held) {
    expert_cache->fresh_slots -= held->fresh;
    held->fresh = false;
    held->host = NULL;
}

static inline void release(moe_expert_cache *expert_cache, claim *held) {
    if (held->host)
        held->host->leases--;
    if (held->device)
        held->device->leases--;
    held->device = NULL;
    forget_host(expert_cache, held);
}

static inline bool in_host_memory(const claim *wanted) {
    return wanted->host && !wanted->host->loading;
}

static inline const moe_stored_expert *expert_of(const moe_expert_cache *expert_cache, size_t key) {
    return &expert_cache->host.expert_locations[key / expert_cache->usage.experts]
                .experts[key % expert_cache->usage.experts];
}

// Moves the claims that pass `test` to the end of the batch, and keeps the rest in order.
static inline size_t gather(moe_expert_cache *expert_cache,
                            bool (*test)(moe_expert_cache *, claim *), size_t most) {
    for (size_t i = expert_cache->taken;
         i < expert_cache->wanted && expert_cache->taken - expert_cache->batch < most; i++) {
        if (!test(expert_cache, &expert_cache->claims[i]))
            continue;
        claim passed = expert_cache->claims[i];
        memmove(&expert_cache->claims[expert_cache->taken + 1],
                &expert_cache->claims[expert_cache->taken],
                (i - expert_cache->taken) * sizeof passed);
        expert_cache->claims[expert_cache->taken++] = passed;
    }
    return expert_cache->taken - expert_cache->batch;
}
