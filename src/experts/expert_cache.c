#include "experts/expert_cache.h"

#include <stdlib.h>

#include "experts/upload.h"

// A batch on the CPU is kept short, so that its slots soon return to the disk's use.
enum { HOST_BATCH = 16 };

static const float PREFETCHES_REMEMBERED = 64;

moe_expert_cache *moe_expert_cache_create(const moe_expert_cache_setup *setup, moe_error *error) {
    const moe_slot_plan *plan = &setup->plan[MOE_TIER_HOST],
                        *device = &setup->plan[MOE_TIER_DEVICE];
    moe_expert_cache *cache = calloc(1, sizeof *cache);
    if (!cache || !(cache->claims = calloc(2 * plan->experts + 1, sizeof(claim)))) {
        free(cache);
        moe_fail_memory(error);
        return NULL;
    }
    pthread_mutex_init(&cache->lock, NULL);
    cache->host.lock = &cache->lock;
    cache->prefetches = cache->claims + plan->experts;
    cache->top_k = plan->top_k;
    cache->trunk_layers = plan->layers - plan->head_layers;
    cache->device.backend = setup->device;
    cache->device.expert_locations = setup->expert_locations;
    cache->device.layer_bytes = device->layer_bytes;
    if (!moe_usage_init(&cache->usage, plan->layers, plan->experts, setup->loop, error) ||
        !moe_host_init(&cache->host, setup->reader, setup->expert_locations, plan,
                       setup->memory[MOE_TIER_HOST], &cache->usage, error) ||
        (setup->device && !moe_slots_init(&cache->device.slots, device,
                                          setup->memory[MOE_TIER_DEVICE], &cache->usage, error))) {
        moe_expert_cache_destroy(cache);
        return NULL;
    }
    cache->offload.mode = setup->device ? setup->cpu_experts : MOE_CPU_EXPERTS_OFF;
    cache->resident_layers = moe_resident_layers_create(&cache->device);
    cache->host.slots.front = setup->device ? &cache->device.slots : NULL;
    return cache;
}

void moe_expert_cache_destroy(moe_expert_cache *cache) {
    if (!cache)
        return;
    moe_expert_cache_settle(cache);
    moe_resident_layers_destroy(cache->resident_layers);
    moe_slots_free(&cache->device.slots);
    moe_slots_free(&cache->host.slots);
    moe_usage_free(&cache->usage);
    pthread_mutex_destroy(&cache->lock);
    free(cache->claims);
    free(cache);
}

static bool runs_on_device(const moe_expert_cache *cache, size_t layer) {
    return cache->device.backend && cache->device.layer_bytes[layer];
}

static bool start_read(moe_expert_cache *cache, claim *wanted, bool urgent) {
    if (cache->fresh_slots >= moe_slots_window(&cache->host.slots, cache->top_k))
        return false;
    wanted->host = moe_host_load(&cache->host, wanted->key, urgent);
    wanted->fresh = wanted->host != NULL;
    cache->fresh_slots += wanted->fresh;
    return wanted->fresh;
}

// Prefetches get only the room that the request leaves.
static void start_reads(moe_expert_cache *cache) {
    for (claim *wanted = cache->claims + cache->taken; wanted < cache->claims + cache->wanted;
         wanted++)
        if (!wanted->host && !wanted->device && !start_read(cache, wanted, true))
            return;
    for (; cache->prefetches_begun < cache->prefetch_count; cache->prefetches_begun++) {
        claim *prefetch = &cache->prefetches[cache->prefetches_begun];
        if (find_on_device(cache, prefetch->key) ||
            moe_slots_find(&cache->host.slots, prefetch->key))
            continue;
        if (!start_read(cache, prefetch, false))
            return;
        cache->counts.prefetches++;
    }
}

// A prefetch that nothing else has leased by now was wrong, unless its layer is yet to come.
static void drop_prefetches(moe_expert_cache *cache) {
    for (claim *prefetch = cache->prefetches;
         prefetch < cache->prefetches + cache->prefetches_begun; prefetch++) {
        moe_slot *slot = prefetch->host;
        if (prefetch->device) {
            float wrong = prefetch->device->leases == 1;
            cache->wrong_uploads += (wrong - cache->wrong_uploads) / PREFETCHES_REMEMBERED;
            prefetch->device->prefetched = false;
        }
        release(cache, prefetch);
        if (slot && slot->loading && slot->leases == 1 &&
            !moe_usage_is_kept(&cache->usage, prefetch->key))
            moe_host_cancel(&cache->host, slot);
    }
    cache->prefetch_count = cache->prefetches_begun = 0;
}

static void end_request(moe_expert_cache *cache) {
    for (; cache->released < cache->wanted; cache->released++)
        release(cache, &cache->claims[cache->released]);
    cache->released = cache->batch = cache->taken = cache->wanted = 0;
}

static claim lease_what_is_there(moe_expert_cache *cache, size_t key, uint32_t tokens) {
    claim wanted = {.key = key, .tokens = tokens, .device = lease(find_on_device(cache, key))};
    if (!wanted.device)
        wanted.host = lease(moe_slots_find(&cache->host.slots, key));
    wanted.fresh = wanted.host && wanted.host->prefetched;
    if (wanted.fresh) {
        wanted.host->prefetched = false;
        if (wanted.host->loading)
            moe_host_hurry(&cache->host, wanted.host);
    }
    bool hit = wanted.device || (wanted.host && !wanted.fresh);
    cache->fresh_slots += wanted.fresh;
    cache->counts.hits += hit;
    cache->counts.misses += !hit;
    cache->counts.device_hits += wanted.device && !wanted.device->prefetched;
    cache->counts.good_prefetches += wanted.fresh;
    return wanted;
}

static bool could_offload(const moe_expert_cache *cache, size_t layer, size_t rows) {
    return cache->offload.mode != MOE_CPU_EXPERTS_OFF && runs_on_device(cache, layer) && rows &&
           rows <= MOE_OFFLOADED_ROWS &&
           moe_upload_suits_cpu(cache->host.expert_locations[layer].experts);
}

void moe_expert_cache_set_iteration(moe_expert_cache *cache, size_t iteration) {
    cache->usage.iteration = iteration;
}

bool moe_expert_cache_offloads(const moe_expert_cache *cache, size_t layer, size_t rows) {
    return !cache->offload_check.off && could_offload(cache, layer, rows);
}

void moe_expert_cache_request(moe_expert_cache *cache, size_t layer, const uint32_t *counts,
                              size_t rows) {
    pthread_mutex_lock(&cache->lock);
    end_request(cache);
    cache->on_device = runs_on_device(cache, layer);
    cache->offloaded = moe_expert_cache_offloads(cache, layer, rows);
    uint64_t hits_before = cache->counts.device_hits;
    if (rows)
        moe_usage_record(&cache->usage, layer, counts, rows);
    for (size_t e = 0; e < cache->host.expert_locations[layer].count; e++)
        if (counts[e])
            cache->claims[cache->wanted++] =
                lease_what_is_there(cache, layer * cache->usage.experts + e, counts[e]);
    if (cache->offload.mode == MOE_CPU_EXPERTS_AUTO && could_offload(cache, layer, rows))
        moe_offload_check_layer(&cache->offload_check, moe_now(),
                                cache->wanted - (cache->counts.device_hits - hits_before));
    drop_prefetches(cache);
    moe_device_reap(&cache->device, false);
    moe_backend *device = cache->device.backend;
    if (cache->offloaded)
        moe_offload_open(&cache->offload, moe_now(), device->io->upload_seconds_per_byte(device),
                         !cache->device.source_count);
    start_reads(cache);
    pthread_mutex_unlock(&cache->lock);
}

void moe_expert_cache_prefetch(moe_expert_cache *cache, size_t layer, const uint32_t *experts,
                               size_t count) {
    pthread_mutex_lock(&cache->lock);
    for (; cache->prefetch_count < count; cache->prefetch_count++)
        cache->prefetches[cache->prefetch_count] =
            (claim){.key = layer * cache->usage.experts + experts[cache->prefetch_count]};
    start_reads(cache);
    pthread_mutex_unlock(&cache->lock);
}

static void await_room_or_arrival(moe_expert_cache *cache, moe_error *error) {
    double start = moe_now();
    if (!moe_device_reap(&cache->device, true) && !moe_host_wait(&cache->host, error)) {
        // Prefetches that have landed are all that is left to hold the slots.
        if (!cache->prefetches_begun)
            moe_fail(error, MOE_ERROR_MEMORY,
                     "the expert cache has no slot; raise moe_options.memory");
        drop_prefetches(cache);
    }
    cache->counts.wait_seconds += moe_now() - start;
}

static moe_lease describe(const moe_expert_cache *cache, const claim *ready) {
    const moe_stored_expert *expert = expert_of(cache, ready->key);
    moe_expert_layout layout =
        ready->device ? moe_device_layout(expert) : moe_host_layout(expert, NULL, NULL);
    const moe_slot *slot = ready->device ? ready->device : ready->host;
    return (moe_lease){ready->key % cache->usage.experts,
                       moe_expert_at(expert, &layout, slot->memory), ready->for_cpu};
}

static bool has_landed(moe_expert_cache *cache, claim *wanted) {
    (void)cache;
    return in_host_memory(wanted);
}

// The CPU is done with a batch when the op returns.
static void retire_on_host(moe_expert_cache *cache) {
    for (cache->batch = cache->taken; cache->released < cache->taken; cache->released++)
        release(cache, &cache->claims[cache->released]);
}

static size_t take(moe_expert_cache *cache, moe_lease leases[MOE_MAX_LEASES], moe_error *error) {
    if (cache->taken == cache->wanted) {
        if (cache->on_device)
            moe_upload_finish(cache);
        end_request(cache);
        start_reads(cache);
        return 0;
    }
    (cache->on_device ? moe_upload_retire : retire_on_host)(cache);
    for (;;) {
        moe_host_reap(&cache->host, error);
        if (moe_failed(error))
            return 0;
        moe_device_reap(&cache->device, false);
        start_reads(cache);
        size_t ready =
            cache->on_device ? moe_upload_gather(cache) : gather(cache, has_landed, HOST_BATCH);
        for (size_t i = 0; i < ready; i++)
            leases[i] = describe(cache, &cache->claims[cache->batch + i]);
        if (ready)
            return ready;
        await_room_or_arrival(cache, error);
    }
}

size_t moe_expert_cache_take(moe_expert_cache *cache, moe_lease leases[MOE_MAX_LEASES],
                             moe_error *error) {
    pthread_mutex_lock(&cache->lock);
    size_t ready = take(cache, leases, error);
    pthread_mutex_unlock(&cache->lock);
    return ready;
}

void moe_expert_cache_verify(moe_expert_cache *cache, moe_error *error) {
    pthread_mutex_lock(&cache->lock);
    while (moe_host_check(&cache->host, error))
        continue;
    pthread_mutex_unlock(&cache->lock);
}

bool moe_expert_cache_resident(moe_expert_cache *cache, size_t layer, size_t rows, size_t top_k,
                               moe_resident_experts *resident) {
    return moe_resident_layers_find(cache->resident_layers, layer, rows, top_k, resident);
}

void moe_expert_cache_settle(moe_expert_cache *cache) {
    pthread_mutex_lock(&cache->lock);
    size_t resident = moe_resident_layers_settle(cache->resident_layers, &cache->usage);
    cache->counts.hits += resident;
    cache->counts.device_hits += resident;
    end_request(cache);
    drop_prefetches(cache);
    moe_offload_pause(&cache->offload);
    moe_offload_check_end_step(&cache->offload_check, moe_now());
    while (moe_device_reap(&cache->device, true))
        continue;
    moe_host_settle(&cache->host);
    pthread_mutex_unlock(&cache->lock);
}

bool moe_expert_cache_holds_layer(moe_expert_cache *cache, size_t layer) {
    const moe_slots *slots =
        runs_on_device(cache, layer) ? &cache->device.slots : &cache->host.slots;
    pthread_mutex_lock(&cache->lock);
    bool whole = slots->held[layer] == cache->host.expert_locations[layer].count;
    pthread_mutex_unlock(&cache->lock);
    return whole;
}

void moe_expert_cache_keep_layer(moe_expert_cache *cache, size_t layer) {
    cache->usage.kept_layer = layer;
}

void moe_expert_cache_snapshot(moe_expert_cache *cache, uint8_t *tiers) {
    pthread_mutex_lock(&cache->lock);
    for (size_t key = 0; key < cache->trunk_layers * cache->usage.experts; key++)
        tiers[key] = (uint8_t)(!!moe_slots_find(&cache->host.slots, key) << MOE_TIER_HOST |
                               !!find_on_device(cache, key) << MOE_TIER_DEVICE);
    pthread_mutex_unlock(&cache->lock);
}

moe_usage *moe_expert_cache_usage(moe_expert_cache *cache) {
    return &cache->usage;
}

moe_expert_cache_counts moe_expert_cache_count(const moe_expert_cache *cache) {
    return cache->counts;
}
