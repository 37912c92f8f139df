#include "experts/upload.h"

// What the bus carries while a short step goes from one layer's experts to the next one's router.
// More would put wrong prefetches ahead of the experts that are wanted, unless few are wrong.
static const size_t PREFETCHED_UPLOAD_BYTES = 6 * MOE_MIB;
static const float FEW_WRONG = 0.1F;
// An expert is hot if it is picked so many times as often as the average one, and as the last one
// evicted.
static const float HOT = 3;

static size_t device_bytes(const moe_expert_cache *cache, size_t key) {
    return cache->device.layer_bytes[key / cache->usage.experts];
}

// The GPU multiplies float weights on its tensor cores, whose rounding the CPU cannot follow.
bool moe_upload_suits_cpu(const moe_stored_expert *expert) {
    for (size_t m = 0; m < MOE_EXPERT_MATRICES; m++)
        if (expert->matrix[m].matrix.rows && !moe_meets_int8(&expert->matrix[m].matrix))
            return false;
    return !expert->transposed;
}

// What the CPU runs never enters the device's cache, so an expert that belongs there is uploaded.
static bool belongs_on_device(const moe_expert_cache *cache, size_t key) {
    float share = moe_usage_share(&cache->usage, key), wait = cache->device.slots.evicted_wait;
    bool has_room = wait == 0;
    return has_room ||
           (share * (float)cache->usage.experts > HOT * (float)cache->top_k && share * wait > HOT);
}

static bool offer_to_cpu(moe_expert_cache *cache, const claim *wanted) {
    if (cache->offload.mode == MOE_CPU_EXPERTS_AUTO && belongs_on_device(cache, wanted->key))
        return false;
    return moe_upload_suits_cpu(expert_of(cache, wanted->key)) &&
           moe_offload_offer(&cache->offload, moe_now(), device_bytes(cache, wanted->key),
                             wanted->tokens);
}

static bool upload(moe_expert_cache *cache, claim *wanted) {
    if (!in_host_memory(wanted) || wanted->for_cpu)
        return false;
    wanted->for_cpu = cache->offloaded && offer_to_cpu(cache, wanted);
    if (wanted->for_cpu || !(wanted->device = moe_device_stage(&cache->device, wanted->host)))
        return false;
    if (cache->offloaded)
        moe_offload_upload(&cache->offload, moe_now(), device_bytes(cache, wanted->key), false);
    forget_host(cache, wanted);
    return true;
}

static bool is_for_cpu(moe_expert_cache *cache, claim *wanted) {
    (void)cache;
    return wanted->for_cpu;
}

static bool is_on_device(moe_expert_cache *cache, claim *wanted) {
    (void)cache;
    return wanted->device;
}

// The slot in RAM from which a prefetch could be uploaded, or NULL.
static moe_slot *source_of(const moe_expert_cache *cache, const claim *prefetch) {
    moe_slot *from = moe_slots_find(&cache->host.slots, prefetch->key);
    return from && !from->loading && !from->prefetched && !find_on_device(cache, prefetch->key)
               ? from
               : NULL;
}

// A prefill's prefetches are nearly all right, so it takes as many as the cache can spare.
static bool uploads_prefetch(const moe_expert_cache *cache, size_t bytes, size_t sent,
                             size_t left) {
    bool doubtful = cache->wrong_uploads > FEW_WRONG;
    if (!bytes || sent >= moe_slots_window(&cache->device.slots, cache->top_k))
        return false;
    if (cache->offloaded)
        return moe_offload_uploads_prefetch(&cache->offload, moe_now(), bytes, left, doubtful);
    return !sent || !doubtful || (sent + 1) * bytes <= PREFETCHED_UPLOAD_BYTES;
}

// Those that are in RAM follow the request's own over the bus.
static void upload_prefetches(moe_expert_cache *cache) {
    moe_device_tier *device = &cache->device;
    claim *end = cache->prefetches + cache->prefetches_begun;
    size_t sent = 0, left = 0;
    for (const claim *prefetch = cache->prefetches; prefetch < end; prefetch++)
        left += source_of(cache, prefetch) != NULL;
    for (claim *prefetch = cache->prefetches; prefetch < end; prefetch++) {
        moe_slot *from = source_of(cache, prefetch);
        size_t bytes = device_bytes(cache, prefetch->key);
        if (!from)
            continue;
        if (!uploads_prefetch(cache, bytes, sent++, left--))
            break;
        if (device->staged == MOE_UPLOAD_BATCH)
            moe_device_send(device);
        if (!(prefetch->device = moe_device_stage(device, from)))
            break;
        lease(from);
        prefetch->device->prefetched = true;
        if (cache->offloaded)
            moe_offload_upload(&cache->offload, moe_now(), bytes, true);
    }
    moe_device_send(device);
}

// The CPU's part comes last, when the device and the bus have all of theirs in hand.
static size_t gather_for_cpu(moe_expert_cache *cache) {
    size_t ready = gather(cache, is_for_cpu, MOE_MAX_LEASES);
    if (!ready)
        return 0;
    if (cache->taken == cache->wanted)
        upload_prefetches(cache);
    cache->counts.cpu_experts += ready;
    moe_offload_cpu_begins(&cache->offload, moe_now());
    return ready;
}

static void await_batch(moe_expert_cache *cache) {
    for (size_t i = cache->batch; i < cache->taken; i++)
        cache->awaited = moe_max(cache->awaited, cache->claims[i].device->arrival);
    cache->device.backend->io->await(cache->device.backend, cache->awaited);
}

// What is on the device already goes first and alone, to run while the rest is uploaded.
size_t moe_upload_gather(moe_expert_cache *cache) {
    size_t ready = gather(cache, is_on_device, MOE_MAX_LEASES);
    while (!ready) {
        ready = gather(cache, upload, MOE_UPLOAD_BATCH);
        moe_device_send(&cache->device);
        if (ready || cache->released == cache->batch)
            break;
        release(cache, &cache->claims[cache->released++]);
    }
    if (!ready)
        return gather_for_cpu(cache);
    await_batch(cache);
    return ready;
}

// The device is not yet done with the batch, so its slots note which ops to wait for, and stay
// leased a while: reusing them at once would make each upload wait for the ops before it.
void moe_upload_retire(moe_expert_cache *cache) {
    bool cpu_has_more = false;
    for (size_t i = cache->taken; i < cache->wanted; i++)
        cpu_has_more |= cache->claims[i].for_cpu;
    if (!cpu_has_more)
        moe_offload_cpu_ends(&cache->offload, moe_now());
    moe_backend *backend = cache->device.backend;
    moe_ticket issued = cache->batch < cache->taken ? backend->io->mark(backend) : 0;
    for (; cache->batch < cache->taken; cache->batch++) {
        claim *used = &cache->claims[cache->batch];
        if (used->for_cpu)
            release(cache, used);
        else
            used->device->last_use = issued;
    }
    size_t kept = moe_min(moe_slots_window(&cache->device.slots, cache->top_k), MOE_MAX_LEASES);
    for (; cache->released + kept < cache->taken; cache->released++)
        release(cache, &cache->claims[cache->released]);
}

void moe_upload_finish(moe_expert_cache *cache) {
    moe_offload_cpu_ends(&cache->offload, moe_now());
    if (cache->batch == cache->taken || !cache->claims[cache->batch].for_cpu)
        upload_prefetches(cache);
    moe_backend *backend = cache->device.backend;
    if (cache->offloaded)
        moe_offload_close(&cache->offload, moe_now(),
                          backend->io->uploaded(backend, cache->awaited, false));
}
