#include "store/store.h"

#include <stdlib.h>
#include <string.h>

#include "store/device_tier.h"
#include "store/host_tier.h"
#include "store/placed.h"

// A batch on the CPU is kept short, so that its slots soon return to the disk's use.
enum { HOST_BATCH = 16 };

// What the bus carries while a short step goes from one layer's experts to the next one's router.
// More would put wrong guesses ahead of the experts that are wanted, unless few are wrong.
static const size_t GUESSED_UPLOAD_BYTES = 6 * MOE_MIB;
static const float FEW_WRONG = 0.1F, GUESSES_REMEMBERED = 64;

// One expert of a request or a guess, with the leases that it holds.
typedef struct {
    size_t key;
    moe_slot *host, *device;
    bool fresh; // its host slot was claimed for it, and so counts against the window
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
    bool on_device;

    claim *guesses; // [0, guesses_begun) have been dealt with
    size_t guess_count, guesses_begun;
    float wrong_uploads; // their share of the latest guesses that were uploaded

    size_t fresh_slots;
    moe_store_counts counts;
};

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

static moe_slot *find_on_device(const moe_store *store, size_t key) {
    return store->device.backend ? moe_slots_find(&store->device.slots, key) : NULL;
}

static moe_slot *lease(moe_slot *slot) {
    if (slot)
        slot->leases++;
    return slot;
}

static void forget_host(moe_store *store, claim *held) {
    store->fresh_slots -= held->fresh;
    held->fresh = false;
    held->host = NULL;
}

static void release(moe_store *store, claim *held) {
    if (held->host)
        held->host->leases--;
    if (held->device)
        held->device->leases--;
    held->device = NULL;
    forget_host(store, held);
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

static claim lease_what_is_there(moe_store *store, size_t key) {
    claim wanted = {.key = key, .device = lease(find_on_device(store, key))};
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

void moe_store_request(moe_store *store, size_t layer, const uint32_t *counts, size_t rows) {
    end_request(store);
    store->on_device = runs_on_device(store, layer);
    if (rows)
        moe_usage_record(&store->usage, layer, counts, rows);
    for (size_t e = 0; e < store->host.shelves[layer].count; e++)
        if (counts[e])
            store->claims[store->wanted++] =
                lease_what_is_there(store, layer * store->usage.experts + e);
    drop_guesses(store);
    moe_device_reap(&store->device, false);
    start_reads(store);
}

void moe_store_guess(moe_store *store, size_t layer, const uint32_t *experts, size_t count) {
    for (; store->guess_count < count; store->guess_count++)
        store->guesses[store->guess_count] =
            (claim){.key = layer * store->usage.experts + experts[store->guess_count]};
    start_reads(store);
}

// The CPU is done with a batch when the op returns. A device is not, so its slots note which ops
// to wait for, and stay leased a while: reusing them at once would make each upload wait for the
// ops before it.
static void retire_batch(moe_store *store) {
    size_t kept = 0;
    if (store->on_device) {
        moe_backend *backend = store->device.backend;
        moe_ticket issued = store->batch < store->taken ? backend->link->mark(backend) : 0;
        for (size_t i = store->batch; i < store->taken; i++)
            store->claims[i].device->last_use = issued;
        kept = moe_min(moe_slots_window(&store->device.slots, store->picks), MOE_MAX_LEASES);
    }
    store->batch = store->taken;
    for (; store->released + kept < store->taken; store->released++)
        release(store, &store->claims[store->released]);
}

static bool in_host_memory(const claim *wanted) {
    return wanted->host && !wanted->host->loading;
}

static bool is_ready(moe_store *store, claim *wanted) {
    return store->on_device ? wanted->device != NULL : in_host_memory(wanted);
}

static bool upload(moe_store *store, claim *wanted) {
    if (!in_host_memory(wanted) ||
        !(wanted->device = moe_device_stage(&store->device, wanted->host)))
        return false;
    forget_host(store, wanted);
    return true;
}

// Moves the claims that pass `test` to the end of the batch, and keeps the rest in order.
static size_t gather(moe_store *store, bool (*test)(moe_store *, claim *), size_t most) {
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

// What is on the device already goes first and alone, to run while the rest is uploaded.
static size_t gather_batch(moe_store *store) {
    size_t ready = gather(store, is_ready, store->on_device ? MOE_MAX_LEASES : HOST_BATCH);
    while (!ready && store->on_device) {
        ready = gather(store, upload, MOE_UPLOAD_BATCH);
        moe_device_send(&store->device);
        if (ready || store->released == store->batch)
            break;
        release(store, &store->claims[store->released++]);
    }
    return ready;
}

// Those that are in RAM follow the request's own over the bus. A prefill's guesses are nearly all
// right, so it takes as many as the cache can spare.
static void upload_guesses(moe_store *store) {
    moe_device_tier *device = &store->device;
    size_t most = moe_slots_window(&device->slots, store->picks), sent = 0;
    bool wary = store->wrong_uploads > FEW_WRONG;
    for (claim *guess = store->guesses; guess < store->guesses + store->guesses_begun; guess++) {
        size_t bytes = device->layer_bytes[guess->key / store->usage.experts];
        if (!bytes || sent == most || (sent && wary && (sent + 1) * bytes > GUESSED_UPLOAD_BYTES))
            break;
        moe_slot *from = moe_slots_find(&store->host.slots, guess->key);
        if (!from || from->loading || from->guessed || find_on_device(store, guess->key))
            continue;
        if (device->staged == MOE_UPLOAD_BATCH)
            moe_device_send(device);
        if (!(guess->device = moe_device_stage(device, from)))
            break;
        lease(from);
        guess->device->guessed = true;
        sent++;
    }
    moe_device_send(device);
}

static void await_batch(const moe_store *store) {
    moe_ticket last = 0;
    for (size_t i = store->batch; i < store->taken; i++)
        last = moe_max(last, store->claims[i].device->arrival);
    store->device.backend->link->await(store->device.backend, last);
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
    size_t id = ready->key % store->usage.experts;
    const moe_stored_expert *expert =
        &store->host.shelves[ready->key / store->usage.experts].experts[id];
    moe_expert_layout layout =
        store->on_device ? moe_device_layout(expert) : moe_host_layout(expert, NULL, NULL);
    const moe_slot *slot = store->on_device ? ready->device : ready->host;
    return (moe_lease){id, moe_expert_at(expert, &layout, slot->memory)};
}

size_t moe_store_take(moe_store *store, moe_lease leases[MOE_MAX_LEASES], moe_fault *fault) {
    if (store->taken == store->wanted) {
        if (store->on_device)
            upload_guesses(store);
        end_request(store);
        start_reads(store);
        return 0;
    }
    retire_batch(store);
    for (;;) {
        moe_host_reap(&store->host, fault);
        if (moe_failed(fault))
            return 0;
        moe_device_reap(&store->device, false);
        start_reads(store);
        size_t ready = gather_batch(store);
        for (size_t i = 0; i < ready; i++)
            leases[i] = describe(store, &store->claims[store->batch + i]);
        if (ready && store->on_device)
            await_batch(store);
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
