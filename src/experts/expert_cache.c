#include "experts/expert_cache.h"

#include <stdlib.h>

#include "experts/upload.h"

// A batch on the CPU is kept short, so that its slots soon return to the disk's use.
enum { HOST_BATCH = 16 };

static const float PREFETCHES_REMEMBERED = 64;

moe_expert_cache *moe_expert_cache_create(const moe_expert_cache_setup *setup, moe_fault *fault) {
    const moe_slot_plan *plan = &setup->plan[MOE_TIER_HOST],
                        *device = &setup->plan[MOE_TIER_DEVICE];
    moe_expert_cache *expert_cache = calloc(1, sizeof *expert_cache);
    if (!expert_cache || !(expert_cache->claims = calloc(2 * plan->experts + 1, sizeof(claim)))) {
        free(expert_cache);
        moe_fail_memory(fault);
        return NULL;
    }
    expert_cache->prefetches = expert_cache->claims + plan->experts;
    expert_cache->top_k = plan->top_k;
    expert_cache->trunk_layers = plan->layers - plan->head_layers;
    expert_cache->device.backend = setup->device;
    expert_cache->device.expert_locations = setup->expert_locations;
    expert_cache->device.layer_bytes = device->layer_bytes;
    if (!moe_usage_init(&expert_cache->usage, plan->layers, plan->experts, fault) ||
        !moe_host_init(&expert_cache->host, setup->reader, setup->expert_locations, plan,
                       setup->memory[MOE_TIER_HOST], &expert_cache->usage, fault) ||
        (setup->device &&
         !moe_slots_init(&expert_cache->device.slots, device, setup->memory[MOE_TIER_DEVICE],
                         &expert_cache->usage, fault))) {
        moe_expert_cache_destroy(expert_cache);
        return NULL;
    }
    expert_cache->offload.mode = setup->device ? setup->cpu_experts : MOE_CPU_EXPERTS_OFF;
    expert_cache->placements = moe_placements_create(&expert_cache->device);
    expert_cache->host.slots.front = setup->device ? &expert_cache->device.slots : NULL;
    return expert_cache;
}

void moe_expert_cache_destroy(moe_expert_cache *expert_cache) {
    if (!expert_cache)
        return;
    moe_expert_cache_settle(expert_cache);
    moe_placements_destroy(expert_cache->placements);
    moe_slots_free(&expert_cache->device.slots);
    moe_slots_free(&expert_cache->host.slots);
    moe_usage_free(&expert_cache->usage);
    free(expert_cache->claims);
    free(expert_cache);
}

static bool runs_on_device(const moe_expert_cache *expert_cache, size_t layer) {
    return expert_cache->device.backend && expert_cache->device.layer_bytes[layer];
}

static bool start_read(moe_expert_cache *expert_cache, claim *wanted, bool urgent) {
    if (expert_cache->fresh_slots >=
        moe_slots_window(&expert_cache->host.slots, expert_cache->top_k))
        return false;
    wanted->host = moe_host_load(&expert_cache->host, wanted->key, urgent);
    wanted->fresh = wanted->host != NULL;
    expert_cache->fresh_slots += wanted->fresh;
    return wanted->fresh;
}

// Guesses get only the room that the request leaves.
static void start_reads(moe_expert_cache *expert_cache) {
    for (claim *wanted = expert_cache->claims + expert_cache->taken;
         wanted < expert_cache->claims + expert_cache->wanted; wanted++)
        if (!wanted->host && !wanted->device && !start_read(expert_cache, wanted, true))
            return;
    for (; expert_cache->prefetches_begun < expert_cache->prefetch_count;
         expert_cache->prefetches_begun++) {
        claim *prefetch = &expert_cache->prefetches[expert_cache->prefetches_begun];
        if (find_on_device(expert_cache, prefetch->key) ||
            moe_slots_find(&expert_cache->host.slots, prefetch->key))
            continue;
        if (!start_read(expert_cache, prefetch, false))
            return;
        expert_cache->counts.prefetches++;
    }
}

// A guess that nothing else has leased by now was wrong.
static void drop_prefetches(moe_expert_cache *expert_cache) {
    for (claim *prefetch = expert_cache->prefetches;
         prefetch < expert_cache->prefetches + expert_cache->prefetches_begun; prefetch++) {
        moe_slot *slot = prefetch->host;
        if (prefetch->device) {
            float wrong = prefetch->device->leases == 1;
            expert_cache->wrong_uploads +=
                (wrong - expert_cache->wrong_uploads) / PREFETCHES_REMEMBERED;
            prefetch->device->prefetched = false;
        }
        release(expert_cache, prefetch);
        if (slot && slot->loading && slot->leases == 1)
            moe_host_cancel(&expert_cache->host, slot);
    }
    expert_cache->prefetch_count = expert_cache->prefetches_begun = 0;
}

static void end_request(moe_expert_cache *expert_cache) {
    for (; expert_cache->released < expert_cache->wanted; expert_cache->released++)
        release(expert_cache, &expert_cache->claims[expert_cache->released]);
    expert_cache->released = expert_cache->batch = expert_cache->taken = expert_cache->wanted = 0;
}

static claim lease_what_is_there(moe_expert_cache *expert_cache, size_t key, uint32_t tokens) {
    claim wanted = {
        .key = key, .tokens = tokens, .device = lease(find_on_device(expert_cache, key))};
    if (!wanted.device)
        wanted.host = lease(moe_slots_find(&expert_cache->host.slots, key));
    wanted.fresh = wanted.host && wanted.host->prefetched;
    if (wanted.fresh) {
        wanted.host->prefetched = false;
        if (wanted.host->loading)
            moe_host_hurry(&expert_cache->host, wanted.host);
    }
    bool hit = wanted.device || (wanted.host && !wanted.fresh);
    expert_cache->fresh_slots += wanted.fresh;
    expert_cache->counts.hits += hit;
    expert_cache->counts.misses += !hit;
    expert_cache->counts.device_hits += wanted.device && !wanted.device->prefetched;
    expert_cache->counts.good_prefetches += wanted.fresh;
    return wanted;
}

bool moe_expert_cache_offloads(const moe_expert_cache *expert_cache, size_t layer, size_t rows) {
    return expert_cache->offload.mode != MOE_CPU_EXPERTS_OFF &&
           runs_on_device(expert_cache, layer) && rows && rows <= MOE_OFFLOADED_ROWS &&
           moe_upload_suits_cpu(expert_cache->host.expert_locations[layer].experts);
}

void moe_expert_cache_request(moe_expert_cache *expert_cache, size_t layer, const uint32_t *counts,
                              size_t rows) {
    end_request(expert_cache);
    expert_cache->on_device = runs_on_device(expert_cache, layer);
    expert_cache->offloaded = moe_expert_cache_offloads(expert_cache, layer, rows);

    if (rows)
        moe_usage_record(&expert_cache->usage, layer, counts, rows);
    for (size_t e = 0; e < expert_cache->host.expert_locations[layer].count; e++)
        if (counts[e])
            expert_cache->claims[expert_cache->wanted++] = lease_what_is_there(
                expert_cache, layer * expert_cache->usage.experts + e, counts[e]);
    drop_prefetches(expert_cache);
    moe_device_reap(&expert_cache->device, false);
    moe_backend *device = expert_cache->device.backend;
    if (expert_cache->offloaded)
        moe_offload_open(&expert_cache->offload, moe_now(),
                         device->io->upload_seconds_per_byte(device),
                         !expert_cache->device.source_count);
    start_reads(expert_cache);
}

void moe_expert_cache_prefetch(moe_expert_cache *expert_cache, size_t layer,
                               const uint32_t *experts, size_t count) {
    for (; expert_cache->prefetch_count < count; expert_cache->prefetch_count++)
        expert_cache->prefetches[expert_cache->prefetch_count] = (claim){
            .key = layer * expert_cache->usage.experts + experts[expert_cache->prefetch_count]};
    start_reads(expert_cache);
}

static void await_room_or_arrival(moe_expert_cache *expert_cache, moe_fault *fault) {
    double start = moe_now();
    if (!moe_device_reap(&expert_cache->device, true) && !moe_host_wait(&expert_cache->host)) {
        // Guesses that have landed are all that is left to hold the slots.
        if (!expert_cache->prefetches_begun)
            moe_fail(fault, MOE_FAULT_MEMORY, "the expert cache has no slot; raise --memory");
        drop_prefetches(expert_cache);
    }
    expert_cache->counts.wait_seconds += moe_now() - start;
}

static moe_lease describe(const moe_expert_cache *expert_cache, const claim *ready) {
    const moe_stored_expert *expert = expert_of(expert_cache, ready->key);
    moe_expert_layout layout =
        ready->device ? moe_device_layout(expert) : moe_host_layout(expert, NULL, NULL);
    const moe_slot *slot = ready->device ? ready->device : ready->host;
    return (moe_lease){ready->key % expert_cache->usage.experts,
                       moe_expert_at(expert, &layout, slot->memory), ready->for_cpu};
}

static bool has_landed(moe_expert_cache *expert_cache, claim *wanted) {
    (void)expert_cache;
    return in_host_memory(wanted);
}

// The CPU is done with a batch when the op returns.
static void retire_on_host(moe_expert_cache *expert_cache) {
    for (expert_cache->batch = expert_cache->taken; expert_cache->released < expert_cache->taken;
         expert_cache->released++)
        release(expert_cache, &expert_cache->claims[expert_cache->released]);
}

size_t moe_expert_cache_take(moe_expert_cache *expert_cache, moe_lease leases[MOE_MAX_LEASES],
                             moe_fault *fault) {
    if (expert_cache->taken == expert_cache->wanted) {
        if (expert_cache->on_device)
            moe_upload_finish(expert_cache);
        end_request(expert_cache);
        start_reads(expert_cache);
        return 0;
    }
    (expert_cache->on_device ? moe_upload_retire : retire_on_host)(expert_cache);
    for (;;) {
        moe_host_reap(&expert_cache->host, fault);
        if (moe_failed(fault))
            return 0;
        moe_device_reap(&expert_cache->device, false);
        start_reads(expert_cache);
        size_t ready = expert_cache->on_device ? moe_upload_gather(expert_cache)
                                               : gather(expert_cache, has_landed, HOST_BATCH);
        for (size_t i = 0; i < ready; i++)
            leases[i] = describe(expert_cache, &expert_cache->claims[expert_cache->batch + i]);
        if (ready)
            return ready;
        await_room_or_arrival(expert_cache, fault);
    }
}

bool moe_expert_cache_resident(moe_expert_cache *expert_cache, size_t layer, size_t rows,
                               size_t top_k, moe_resident_experts *resident) {
    return moe_placements_find(expert_cache->placements, layer, rows, top_k, resident);
}

void moe_expert_cache_settle(moe_expert_cache *expert_cache) {
    size_t resident = moe_placements_settle(expert_cache->placements, &expert_cache->usage);
    expert_cache->counts.hits += resident;
    expert_cache->counts.device_hits += resident;
    end_request(expert_cache);
    drop_prefetches(expert_cache);
    moe_offload_pause(&expert_cache->offload);
    while (moe_device_reap(&expert_cache->device, true))
        continue;
    moe_host_settle(&expert_cache->host);
}

bool moe_expert_cache_holds_layer(const moe_expert_cache *expert_cache, size_t layer) {
    const moe_slots *slots = runs_on_device(expert_cache, layer) ? &expert_cache->device.slots
                                                                 : &expert_cache->host.slots;
    return slots->held[layer] == expert_cache->host.expert_locations[layer].count;
}

void moe_expert_cache_resize(moe_expert_cache *expert_cache, moe_tier tier, const void *end) {
    moe_slots_resize(
        tier == MOE_TIER_HOST ? &expert_cache->host.slots : &expert_cache->device.slots, end);
}

void moe_expert_cache_snapshot(const moe_expert_cache *expert_cache, uint8_t *tiers) {
    for (size_t key = 0; key < expert_cache->trunk_layers * expert_cache->usage.experts; key++)
        tiers[key] = (uint8_t)(!!moe_slots_find(&expert_cache->host.slots, key) << MOE_TIER_HOST |
                               !!find_on_device(expert_cache, key) << MOE_TIER_DEVICE);
}

moe_usage *moe_expert_cache_usage(moe_expert_cache *expert_cache) {
    return &expert_cache->usage;
}

moe_expert_cache_counts moe_expert_cache_count(const moe_expert_cache *expert_cache) {
    return expert_cache->counts;
}
