// Growing and shrinking the expert cache.
#include "experts/requests.h"

void moe_expert_cache_resize(moe_expert_cache *cache, moe_tier tier, const void *end) {
    pthread_mutex_lock(&cache->lock);
    moe_slots_resize(tier == MOE_TIER_HOST ? &cache->host.slots : &cache->device.slots, end);
    pthread_mutex_unlock(&cache->lock);
}

bool moe_expert_cache_release(moe_expert_cache *cache, char *start, const char *end) {
    moe_host_tier *host = &cache->host;
    pthread_mutex_lock(&cache->lock);
    bool all = moe_slots_release(&host->slots, start, end);
    if (host->touching >= host->slots.usable) {
        host->touching = host->slots.usable;
        host->touching_done = 0;
    }
    pthread_mutex_unlock(&cache->lock);
    return all;
}

static size_t slots_reached(const moe_host_tier *host) {
    return moe_max(host->slots.reach, host->touching + (host->touching_done > 0));
}

size_t moe_expert_cache_reach(moe_expert_cache *cache) {
    const moe_host_tier *host = &cache->host;
    const moe_slot *slots = host->slots.slots;
    pthread_mutex_lock(&cache->lock);
    size_t count = slots_reached(host);
    pthread_mutex_unlock(&cache->lock);
    return count ? (size_t)(slots[count - 1].memory - slots->memory) + slots[count - 1].bytes : 0;
}

size_t moe_expert_cache_unfilled(moe_expert_cache *cache) {
    const moe_slots *slots = &cache->host.slots;
    size_t bytes = 0;
    pthread_mutex_lock(&cache->lock);
    size_t reached = slots_reached(&cache->host);
    for (size_t i = 0; i < reached; i++)
        if (!slots->slots[i].resident && (i < slots->usable || slots->slots[i].loading))
            bytes += slots->slots[i].bytes;
    pthread_mutex_unlock(&cache->lock);
    return bytes;
}

void moe_expert_cache_move(moe_expert_cache *cache, char *memory, const void *end) {
    pthread_mutex_lock(&cache->lock);
    moe_slots_move(&cache->device.slots, memory);
    moe_slots_resize(&cache->device.slots, end);
    moe_resident_layers_forget(cache->resident_layers);
    pthread_mutex_unlock(&cache->lock);
}
