#include "experts/upload.h"

// What the bus carries while a short step goes from one layer's experts to the next one's router.
// More would put wrong guesses ahead of the experts that are wanted, unless few are wrong.
static const size_t GUESSED_UPLOAD_BYTES = 6 * MOE_MIB;
static const float FEW_WRONG = 0.1F;
// An expert is hot if it is picked so many times as often as the average one, and as the last one
// evicted.
static const float HOT = 3;

static size_t device_bytes(const moe_store *store, size_t key) {
    return store->device.layer_bytes[key / store->usage.experts];
}

// The GPU multiplies float weights on its tensor cores, whose rounding the CPU cannot follow.
bool moe_feed_suits_cpu(const moe_stored_expert *expert) {
    for (size_t m = 0; m < MOE_EXPERT_MATRICES; m++)
        if (!moe_meets_int8(&expert->matrix[m].matrix))
            return false;
    return true;
}

// What the CPU runs never enters the device's cache, so an expert that belongs there is uploaded.
static bool belongs_on_device(const moe_store *store, size_t key) {
    float share = moe_usage_share(&store->usage, key), wait = store->device.slots.evicted_wait;
    bool has_room = wait == 0;
    return has_room ||
           (share * (float)store->usage.experts > HOT * (float)store->picks && share * wait > HOT);
}

static bool offer_to_cpu(moe_store *store, const claim *wanted) {
    if (store->division.mode == MOE_CPU_EXPERTS_AUTO && belongs_on_device(store, wanted->key))
        return false;
    return moe_feed_suits_cpu(expert_of(store, wanted->key)) &&
           moe_division_offer(&store->division, moe_now(), device_bytes(store, wanted->key),
                              wanted->tokens);
}

static bool upload(moe_store *store, claim *wanted) {
    if (!in_host_memory(wanted) || wanted->for_cpu)
        return false;
    wanted->for_cpu = store->divided && offer_to_cpu(store, wanted);
    if (wanted->for_cpu || !(wanted->device = moe_device_stage(&store->device, wanted->host)))
        return false;
    if (store->divided)
        moe_division_upload(&store->division, moe_now(), device_bytes(store, wanted->key), false);
    forget_host(store, wanted);
    return true;
}

static bool is_for_cpu(moe_store *store, claim *wanted) {
    (void)store;
    return wanted->for_cpu;
}

static bool is_on_device(moe_store *store, claim *wanted) {
    (void)store;
    return wanted->device;
}

// The slot in RAM from which a guess could be uploaded, or NULL.
static moe_slot *source_of(const moe_store *store, const claim *guess) {
    moe_slot *from = moe_slots_find(&store->host.slots, guess->key);
    return from && !from->loading && !from->guessed && !find_on_device(store, guess->key) ? from
                                                                                          : NULL;
}

// A prefill's guesses are nearly all right, so it takes as many as the cache can spare.
static bool uploads_guess(const moe_store *store, size_t bytes, size_t sent, size_t left) {
    bool doubtful = store->wrong_uploads > FEW_WRONG;
    if (!bytes || sent >= moe_slots_window(&store->device.slots, store->picks))
        return false;
    if (store->divided)
        return moe_division_uploads_guess(&store->division, moe_now(), bytes, left, doubtful);
    return !sent || !doubtful || (sent + 1) * bytes <= GUESSED_UPLOAD_BYTES;
}

// Those that are in RAM follow the request's own over the bus.
static void upload_guesses(moe_store *store) {
    moe_device_tier *device = &store->device;
    claim *end = store->guesses + store->guesses_begun;
    size_t sent = 0, left = 0;
    for (const claim *guess = store->guesses; guess < end; guess++)
        left += source_of(store, guess) != NULL;
    for (claim *guess = store->guesses; guess < end; guess++) {
        moe_slot *from = source_of(store, guess);
        size_t bytes = device_bytes(store, guess->key);
        if (!from)
            continue;
        if (!uploads_guess(store, bytes, sent++, left--))
            break;
        if (device->staged == MOE_UPLOAD_BATCH)
            moe_device_send(device);
        if (!(guess->device = moe_device_stage(device, from)))
            break;
        lease(from);
        guess->device->guessed = true;
        if (store->divided)
            moe_division_upload(&store->division, moe_now(), bytes, true);
    }
    moe_device_send(device);
}

// The CPU's part comes last, when the device and the bus have all of theirs in hand.
static size_t gather_for_cpu(moe_store *store) {
    size_t ready = gather(store, is_for_cpu, MOE_MAX_LEASES);
    if (!ready)
        return 0;
    if (store->taken == store->wanted)
        upload_guesses(store);
    store->counts.cpu_experts += ready;
    moe_division_cpu_begins(&store->division, moe_now());
    return ready;
}

static void await_batch(moe_store *store) {
    for (size_t i = store->batch; i < store->taken; i++)
        store->awaited = moe_max(store->awaited, store->claims[i].device->arrival);
    store->device.backend->link->await(store->device.backend, store->awaited);
}

// What is on the device already goes first and alone, to run while the rest is uploaded.
size_t moe_feed_gather(moe_store *store) {
    size_t ready = gather(store, is_on_device, MOE_MAX_LEASES);
    while (!ready) {
        ready = gather(store, upload, MOE_UPLOAD_BATCH);
        moe_device_send(&store->device);
        if (ready || store->released == store->batch)
            break;
        release(store, &store->claims[store->released++]);
    }
    if (!ready)
        return gather_for_cpu(store);
    await_batch(store);
    return ready;
}

// The device is not yet done with the batch, so its slots note which ops to wait for, and stay
// leased a while: reusing them at once would make each upload wait for the ops before it.
void moe_feed_retire(moe_store *store) {
    bool cpu_has_more = false;
    for (size_t i = store->taken; i < store->wanted; i++)
        cpu_has_more |= store->claims[i].for_cpu;
    if (!cpu_has_more)
        moe_division_cpu_ends(&store->division, moe_now());
    moe_backend *backend = store->device.backend;
    moe_ticket issued = store->batch < store->taken ? backend->link->mark(backend) : 0;
    for (; store->batch < store->taken; store->batch++) {
        claim *used = &store->claims[store->batch];
        if (used->for_cpu)
            release(store, used);
        else
            used->device->last_use = issued;
    }
    size_t kept = moe_min(moe_slots_window(&store->device.slots, store->picks), MOE_MAX_LEASES);
    for (; store->released + kept < store->taken; store->released++)
        release(store, &store->claims[store->released]);
}

void moe_feed_finish(moe_store *store) {
    moe_division_cpu_ends(&store->division, moe_now());
    if (store->batch == store->taken || !store->claims[store->batch].for_cpu)
        upload_guesses(store);
    moe_backend *backend = store->device.backend;
    if (store->divided)
        moe_division_close(&store->division, moe_now(),
                           backend->link->uploaded(backend, store->awaited, false));
}
