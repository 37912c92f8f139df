#include "runtime/room_fit.h"

#include "prompt_cache/prompt_cache.h"
#include "runtime/scheduler/scheduler.h"

// Pinning RAM again and allocating a device's room again are slow, and the latter empties its
// cache. So the one is done in steps of this part of the room, and the other for no smaller gain.
enum { PINNED_STEPS = 16, LEAST_DEVICE_GAIN = 8 };

void moe_room_note_state(moe_engine *engine, moe_tier tier) {
    moe_stage *stage = &engine->stage[tier];
    moe_account *account = &engine->grant.account[tier];
    stage->state_bytes = stage->heap.depth * stage->heap.unit;
    stage->state_reach = moe_max(stage->state_reach, stage->state_bytes);
    account->floor = moe_max(account->least, stage->plan->least_slot_bytes + stage->state_bytes);
    // A device's room is one allocation, which cannot be replaced while state lies in it.
    if (tier == MOE_TIER_DEVICE && stage->state_bytes)
        account->floor = stage->room_bytes;
}

static size_t slot_reach(moe_engine *engine) {
    const moe_stage *host = &engine->stage[MOE_TIER_HOST];
    return moe_max(moe_max(host->slot_reach, host->pinned_bytes),
                   moe_expert_cache_reach(engine->expert_cache));
}

// An expert that a step was using when the cache shrank stays behind, beyond its end. If that
// counted, so would all below it, and the cache could shrink no further until the step let go.
static size_t in_use(moe_grant *grant, moe_tier tier) {
    moe_engine *engine = grant->owner;
    const moe_stage *stage = &engine->stage[tier];
    if (tier == MOE_TIER_DEVICE)
        return stage->room_bytes;
    size_t slots = moe_min(slot_reach(engine), moe_max(stage->slot_end, stage->pinned_bytes));
    return moe_min(stage->room_bytes, slots + stage->state_reach);
}

// Pinning fills all the slots at once.
static size_t unfilled(moe_grant *grant) {
    moe_engine *engine = grant->owner;
    return engine->stage[MOE_TIER_HOST].pinned_bytes
               ? 0
               : moe_expert_cache_unfilled(engine->expert_cache);
}

static size_t resident(moe_grant *grant) {
    const moe_engine *engine = grant->owner;
    const moe_stage *host = &engine->stage[MOE_TIER_HOST];
    return moe_resident_bytes_of(host->block, moe_stage_block_bytes(host->plan)) +
           moe_resident_bytes_of(host->room, host->room_bytes) +
           moe_prompt_cache_ram_bytes(engine->prompt_cache);
}

// A device uploads only from pinned slots. Returns how many bytes of them there are to be.
static size_t to_pin(const moe_stage *host, size_t bytes) {
    size_t all = moe_slots_count(&host->plan->slots).bytes, wanted = bytes - host->state_bytes;
    all = host->most_pinned ? moe_min(all, host->most_pinned) : all;
    if (bytes == host->room_bytes || wanted >= all)
        return all;
    size_t step = moe_round_up(host->room_bytes / PINNED_STEPS + 1, MOE_DIRECT_ALIGNMENT);
    return moe_max(moe_round_down(wanted, step), host->plan->least_slot_bytes);
}

// Windows, for one, caps pinned memory. The cache then makes do with less. Returns 0 if even the
// least is refused.
static size_t pin_slots(moe_engine *engine, moe_backend *device, size_t bytes) {
    moe_stage *host = &engine->stage[MOE_TIER_HOST];
    for (moe_error refusal = {0}; bytes && !device->io->pin(device, host->room, bytes, &refusal);
         refusal = (moe_error){0}) {
        if (bytes <= host->plan->least_slot_bytes) {
            engine->room_error = refusal;
            return 0;
        }
        host->most_pinned = bytes = moe_max(moe_round_down(bytes / 4 * 3, MOE_DIRECT_ALIGNMENT),
                                            host->plan->least_slot_bytes);
    }
    return bytes;
}

static size_t fit_host(moe_engine *engine, size_t bytes, size_t before) {
    moe_stage *host = &engine->stage[MOE_TIER_HOST];
    moe_expert_cache *cache = engine->expert_cache;
    moe_backend *device = engine->machine.backend[MOE_TIER_DEVICE];
    size_t pinned = device ? to_pin(host, bytes) : 0;
    size_t end = moe_min(bytes - host->state_bytes, device ? pinned : SIZE_MAX);
    if (device && pinned != host->pinned_bytes) {
        moe_expert_cache_settle(cache);
        if (host->pinned_bytes)
            device->io->unpin(device, host->room);
        host->slot_reach = slot_reach(engine);
        host->pinned_bytes = 0;
    }
    moe_expert_cache_resize(cache, MOE_TIER_HOST, host->room + end);
    host->slot_end = end;
    size_t reach = host->slot_reach = slot_reach(engine); // only now, since a step may be running
    if (moe_min(host->room_bytes, moe_max(reach, end) + host->state_reach) > bytes) {
        if (!moe_expert_cache_release(cache, host->room + moe_max(end, pinned),
                                      host->room + host->room_bytes - host->state_bytes))
            return moe_max(before, bytes);
        host->slot_reach = moe_min(reach, end);
        host->state_reach = host->state_bytes;
    }
    if (!device || pinned == host->pinned_bytes)
        return bytes;
    host->pinned_bytes = pinned = pin_slots(engine, device, pinned);
    moe_expert_cache_resize(cache, MOE_TIER_HOST, host->room + moe_min(end, pinned));
    return bytes;
}

// A device's memory cannot be freed in part, so the room is allocated anew.
static size_t fit_device(moe_engine *engine, size_t bytes) {
    moe_stage *stage = &engine->stage[MOE_TIER_DEVICE];
    moe_backend *device = stage->backend;
    size_t held = stage->room_bytes;
    bytes = moe_max(moe_round_down(bytes, MOE_DIRECT_ALIGNMENT), stage->plan->least_room);
    bool pays =
        bytes < held ||
        (bytes > held && (bytes == stage->plan->room || bytes - held > held / LEAST_DEVICE_GAIN));
    if (pays && !stage->state_bytes) {
        moe_expert_cache_settle(engine->expert_cache);
        device->ops->release(device, stage->room, held);
        while (!(stage->room = device->ops->allocate(device, bytes)) &&
               bytes > stage->plan->least_room)
            bytes =
                moe_max(moe_round_down(bytes / 2, MOE_DIRECT_ALIGNMENT), stage->plan->least_room);
        // Should another process have taken even the least, the old address holds nothing.
        stage->room_bytes = stage->room ? bytes : 0;
        if (!stage->room)
            return 0;
        stage->heap.bottom = stage->room;
        stage->heap.top = stage->room + bytes;
        moe_expert_cache_move(engine->expert_cache, stage->room, stage->heap.top);
    }
    if (stage->room)
        moe_expert_cache_resize(engine->expert_cache, MOE_TIER_DEVICE,
                                stage->heap.top - stage->state_bytes);
    return stage->room_bytes;
}

// Without a device the cache can shrink in mid-step. A device serves one thread at a time.
static size_t fit(moe_grant *grant, moe_tier tier, size_t bytes, bool own) {
    moe_engine *engine = grant->owner;
    size_t granted = grant->account[tier].granted;
    bool borrowed = !own && moe_scheduler_try_borrow(engine->scheduler);
    if (own || borrowed || !engine->machine.backend[MOE_TIER_DEVICE]) {
        const moe_stage *stage = &engine->stage[tier];
        bytes = moe_max(bytes, stage->plan->least_slot_bytes + stage->state_bytes);
        granted =
            tier == MOE_TIER_HOST ? fit_host(engine, bytes, granted) : fit_device(engine, bytes);
    }
    if (borrowed)
        moe_scheduler_end_try(engine->scheduler);
    return granted;
}

static void drop_idle_state(moe_grant *grant) {
    moe_engine *engine = grant->owner;
    if (!moe_scheduler_try_borrow(engine->scheduler))
        return;
    moe_scheduler_drop_idle(engine->scheduler);
    moe_scheduler_end_try(engine->scheduler);
}

const moe_grant_ops MOE_ROOM_GRANT_OPS = {in_use, unfilled, fit, drop_idle_state, resident};
