// The expert cache's state, and the leases that a request holds.
#pragma once

#include <pthread.h>
#include <string.h>

#include "experts/device_tier.h"
#include "experts/expert_cache.h"
#include "experts/host_tier.h"
#include "experts/offload_check.h"
#include "experts/resident_layers.h"

// One expert of a request or a prefetch, with the leases that it holds.
typedef struct {
    size_t key;
    moe_slot *host, *device;
    uint32_t tokens;
    bool fresh;   // its host slot was claimed for it, and so counts against the window
    bool for_cpu; // it will not be uploaded
} claim;

struct moe_expert_cache {
    pthread_mutex_t lock; // over the slots, since another thread may shrink the cache in mid-step
    moe_usage usage;
    moe_host_tier host;
    moe_device_tier device;
    moe_resident_layers *resident_layers;
    size_t top_k, trunk_layers;

    // The request, in the order served: [0, released) hold nothing any more, [batch, taken) were
    // handed out by the last take, and [taken, wanted) are still to come.
    claim *claims;
    size_t released, batch, taken, wanted;
    bool on_device, offloaded;
    moe_offload_policy offload;
    moe_offload_check offload_check;
    moe_ticket awaited; // the last upload that any batch has needed

    claim *prefetches; // [0, prefetches_begun) have been dealt with
    size_t prefetch_count, prefetches_begun;
    float wrong_uploads; // their share of the latest prefetches that were uploaded

    size_t fresh_slots;
    moe_expert_cache_counts counts;
};

static inline moe_slot *find_on_device(const moe_expert_cache *cache, size_t key) {
    return cache->device.backend ? moe_slots_find(&cache->device.slots, key) : NULL;
}

static inline moe_slot *lease(moe_slot *slot) {
    if (slot)
        slot->leases++;
    return slot;
}

static inline void forget_host(moe_expert_cache *cache, claim *held) {
    cache->fresh_slots -= held->fresh;
    held->fresh = false;
    held->host = NULL;
}

static inline void release(moe_expert_cache *cache, claim *held) {
    if (held->host)
        held->host->leases--;
    if (held->device)
        held->device->leases--;
    held->device = NULL;
    forget_host(cache, held);
}

static inline bool in_host_memory(const claim *wanted) {
    return wanted->host && !wanted->host->loading;
}

static inline const moe_stored_expert *expert_of(const moe_expert_cache *cache, size_t key) {
    return &cache->host.expert_locations[key / cache->usage.experts]
                .experts[key % cache->usage.experts];
}

// Moves the claims that pass `test` to the end of the batch, and keeps the rest in order.
static inline size_t gather(moe_expert_cache *cache, bool (*test)(moe_expert_cache *, claim *),
                            size_t most) {
    for (size_t i = cache->taken; i < cache->wanted && cache->taken - cache->batch < most; i++) {
        if (!test(cache, &cache->claims[i]))
            continue;
        claim passed = cache->claims[i];
        memmove(&cache->claims[cache->taken + 1], &cache->claims[cache->taken],
                (i - cache->taken) * sizeof passed);
        cache->claims[cache->taken++] = passed;
    }
    return cache->taken - cache->batch;
}
