#include "experts/expert_cache.h"

#include <stdlib.h>

#include "experts/upload.h"

// A batch on the CPU is kept short, so that its slots soon return to the disk's use.
enum { HOST_BATCH = 16 };

static const float GUESSES_REMEMBERED = 64;

moe_store *moe_store_create(const moe_store_setup *setup, moe_fault *fault) {
    const moe_slot_plan *plan = &setup->plan[MOE_TIER_HOST],
                        *device = &setup->plan[MOE_TIER_DEVICE];
    moe_store *store = calloc(1, sizeof *store);
    if (!store || !(store->claims = calloc(2 * plan->experts + 1, sizeof(claim)))) {
        free(store);
        moe_fail_memory(fault);
        return NULL;
    }
    store->guesses = store->claims + plan->experts;
    store->picks = plan->picks;
    store->trunk_layers = plan->layers - plan->head_layers;
    store->device.backend = setup->device;
    store->device.shelves = setup->shelves;
    store->device.layer_bytes = device->layer_bytes;
    if (!moe_usage_init(&store->usage, plan->layers, plan->experts, fault) ||
        !moe_host_init(&store->host, setup->reader, setup->shelves, plan,
                       setup->memory[MOE_TIER_HOST], &store->usage, fault) ||
        (setup->device && !moe_slots_init(&store->device.slots, device,
                                          setup->memory[MOE_TIER_DEVICE], &store->usage, fault))) {
        moe_store_destroy(store);
        return NULL;
    }
    store->division.mode = setup->device ? setup->cpu_experts : MOE_CPU_EXPERTS_OFF;
    store->placements = moe_placements_create(&store->device);
    store->host.slots.front = setup->device ? &store->device.slots : NULL;
    return store;
}

void moe_store_destroy(moe_store *store) {
    if (!store)
        return;
    moe_store_settle(store);
    moe_placements_destroy(store->placements);
    moe_slots_free(&store->device.slots);
    moe_slots_free(&store->host.slots);
    moe_usage_free(&store->usage);
    free(store->claims);
    free(store);
}

static bool runs_on_device(const moe_store *store, size_t layer) {
    return store->device.backend && store->device.layer_bytes[layer];
}

static bool start_read(moe_store *store, claim *wanted, bool urgent) {
    if (store->fresh_slots >= moe_slots_window(&store->host.slots, store->picks))
        return false;
    wanted->host = moe_host_load(&store->host, wanted->key, urgent);
    wanted->fresh = wanted->host != NULL;
    store->fresh_slots += wanted->fresh;
    return wanted->fresh;
}

// Guesses get only the room that the request leaves.
static void start_reads(moe_store *store) {
    for (claim *wanted = store->claims + store->taken; wanted < store->claims + store->wanted;
         wanted++)
        if (!wanted->host && !wanted->device && !start_read(store, wanted, true))
            return;
    for (; store->guesses_begun < store->guess_count; store->guesses_begun++) {
        claim *guess = &store->guesses[store->guesses_begun];
        if (find_on_device(store, guess->key) || moe_slots_find(&store->host.slots, guess->key))
            continue;
        if (!start_read(store, guess, false))
            return;
        store->counts.guesses++;
    }
}

// A guess that nothing else has leased by now was wrong.
static void drop_guesses(moe_store *store) {
    for (claim *guess = store->guesses; guess < store->guesses + store->guesses_begun; guess++) {
        moe_slot *slot = guess->host;
        if (guess->device) {
            float wrong = guess->device->leases == 1;
            store->wrong_uploads += (wrong - store->wrong_uploads) / GUESSES_REMEMBERED;
            guess->device->guessed = false;
        }
        release(store, guess);
        if (slot && slot->loading && slot->leases == 1)
            moe_host_cancel(&store->host, slot);
    }
    store->guess_count = store->guesses_begun = 0;
}

static void end_request(moe_store *store) {
    for (; store->released < store->wanted; store->released++)
        release(store, &store->claims[store->released]);
    store->released = store->batch = store->taken = store->wanted = 0;
}

static claim lease_what_is_there(moe_store *store, size_t key, uint32_t tokens) {
    claim wanted = {.key = key, .tokens = tokens, .device = lease(find_on_device(store, key))};
    if (!wanted.device)
        wanted.host = lease(moe_slots_find(&store->host.slots, key));
    wanted.fresh = wanted.host && wanted.host->guessed;
    if (wanted.fresh) {
        wanted.host->guessed = false;
        if (wanted.host->loading)
            moe_host_hurry(&store->host, wanted.host);
    }
    bool hit = wanted.device || (wanted.host && !wanted.fresh);
    store->fresh_slots += wanted.fresh;
    store->counts.hits += hit;
    store->counts.misses += !hit;
    store->counts.device_hits += wanted.device && !wanted.device->guessed;
    store->counts.good_guesses += wanted.fresh;
    return wanted;
}

bool moe_store_divides(const moe_store *store, size_t layer, size_t rows) {
    return store->division.mode != MOE_CPU_EXPERTS_OFF && runs_on_device(store, layer) && rows &&
           rows <= MOE_DIVIDED_ROWS && moe_feed_suits_cpu(store->host.shelves[layer].experts);
}

void moe_store_request(moe_store *store, size_t layer, const uint32_t *counts, size_t rows) {
    end_request(store);
    store->on_device = runs_on_device(store, layer);
    store->divided = moe_store_divides(store, layer, rows);

    if (rows)
        moe_usage_record(&store->usage, layer, counts, rows);
    for (size_t e = 0; e < store->host.shelves[layer].count; e++)
        if (counts[e])
            store->claims[store->wanted++] =
                lease_what_is_there(store, layer * store->usage.experts + e, counts[e]);
    drop_guesses(store);
    moe_device_reap(&store->device, false);
    moe_backend *device = store->device.backend;
    if (store->divided)
        moe_division_open(&store->division, moe_now(), device->link->upload_pace(device),
                          !store->device.source_count);
    start_reads(store);
}

void moe_store_guess(moe_store *store, size_t layer, const uint32_t *experts, size_t count) {
    for (; store->guess_count < count; store->guess_count++)
        store->guesses[store->guess_count] =
            (claim){.key = layer * store->usage.experts + experts[store->guess_count]};
    start_reads(store);
}

static void await_room_or_arrival(moe_store *store, moe_fault *fault) {
    double start = moe_now();
    if (!moe_device_reap(&store->device, true) && !moe_host_wait(&store->host)) {
        // Guesses that have landed are all that is left to hold the slots.
        if (!store->guesses_begun)
            moe_fail(fault, MOE_FAULT_MEMORY, "the expert cache has no slot; raise --memory");
        drop_guesses(store);
    }
    store->counts.wait_seconds += moe_now() - start;
}

static moe_lease describe(const moe_store *store, const claim *ready) {
    const moe_stored_expert *expert = expert_of(store, ready->key);
    moe_expert_layout layout =
        ready->device ? moe_device_layout(expert) : moe_host_layout(expert, NULL, NULL);
    const moe_slot *slot = ready->device ? ready->device : ready->host;
    return (moe_lease){ready->key % store->usage.experts,
                       moe_expert_at(expert, &layout, slot->memory), ready->for_cpu};
}

static bool has_landed(moe_store *store, claim *wanted) {
    (void)store;
    return in_host_memory(wanted);
}

// The CPU is done with a batch when the op returns.
static void retire_on_host(moe_store *store) {
    for (store->batch = store->taken; store->released < store->taken; store->released++)
        release(store, &store->claims[store->released]);
}

size_t moe_store_take(moe_store *store, moe_lease leases[MOE_MAX_LEASES], moe_fault *fault) {
    if (store->taken == store->wanted) {
        if (store->on_device)
            moe_feed_finish(store);
        end_request(store);
        start_reads(store);
        return 0;
    }
    (store->on_device ? moe_feed_retire : retire_on_host)(store);
    for (;;) {
        moe_host_reap(&store->host, fault);
        if (moe_failed(fault))
            return 0;
        moe_device_reap(&store->device, false);
        start_reads(store);
        size_t ready =
            store->on_device ? moe_feed_gather(store) : gather(store, has_landed, HOST_BATCH);
        for (size_t i = 0; i < ready; i++)
            leases[i] = describe(store, &store->claims[store->batch + i]);
        if (ready)
            return ready;
        await_room_or_arrival(store, fault);
    }
}

bool moe_store_placed(moe_store *store, size_t layer, size_t rows, size_t picks,
                      moe_placed *placed) {
    return moe_placements_find(store->placements, layer, rows, picks, placed);
}

void moe_store_settle(moe_store *store) {
    size_t placed = moe_placements_settle(store->placements, &store->usage);
    store->counts.hits += placed;
    store->counts.device_hits += placed;
    end_request(store);
    drop_guesses(store);
    moe_division_pause(&store->division);
    while (moe_device_reap(&store->device, true))
        continue;
    moe_host_settle(&store->host);
}

bool moe_store_holds_layer(const moe_store *store, size_t layer) {
    const moe_slots *slots =
        runs_on_device(store, layer) ? &store->device.slots : &store->host.slots;
    return slots->held[layer] == store->host.shelves[layer].count;
}

void moe_store_resize(moe_store *store, moe_tier tier, const void *end) {
    moe_slots_resize(tier == MOE_TIER_HOST ? &store->host.slots : &store->device.slots, end);
}

void moe_store_picture(const moe_store *store, uint8_t *tiers) {
    for (size_t key = 0; key < store->trunk_layers * store->usage.experts; key++)
        tiers[key] = (uint8_t)(!!moe_slots_find(&store->host.slots, key) << MOE_TIER_HOST |
                               !!find_on_device(store, key) << MOE_TIER_DEVICE);
}

moe_usage *moe_store_usage(moe_store *store) {
    return &store->usage;
}

moe_store_counts moe_store_count(const moe_store *store) {
    return store->counts;
}
