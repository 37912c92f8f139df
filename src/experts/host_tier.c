#include "experts/host_tier.h"

#include "io/touch.h"

// From a start that is enough to keep the disk busy, the cache grows by the slots that are touched
// in time that would be spent waiting. With no such time the reads fault their own pages in, unless
// that is slow: a virtual machine may supply fresh pages more slowly than its disk reads.
static const double SLOW_BYTES_A_SECOND = 2e9, LATELY_SECONDS = 0.05;
enum { STARTING_BYTES = 64 << 20, STARTING_LAYERS = 3 };

// That holds below one in so many experts. A larger cache would soon miss what it did not keep.
enum { SMALL_SHARE = 3 };

bool moe_host_init(moe_host_tier *tier, moe_reader *reader,
                   const moe_expert_locations *expert_locations, const moe_slot_plan *plan,
                   void *memory, const moe_usage *usage, moe_error *error) {
    tier->reader = reader;
    tier->expert_locations = expert_locations;
    tier->layer_bytes = plan->layer_bytes;
    tier->top_k = plan->top_k;
    size_t experts = 0;
    for (size_t layer = 0; layer < plan->layers; layer++)
        experts += expert_locations[layer].count;
    tier->small = SMALL_SHARE * moe_slots_count(plan).slots < experts;
    for (size_t i = 0; i < MOE_MAX_WINDOW; i++) {
        tier->loads[i].next = tier->spare;
        tier->spare = &tier->loads[i];
    }
    return moe_slots_init(&tier->slots, plan, memory, usage, error);
}

static moe_slot *claim(moe_host_tier *tier, size_t key, size_t bytes) {
    moe_slots *slots = &tier->slots;
    bool started = slots->reach >= moe_max(STARTING_BYTES / bytes, STARTING_LAYERS * tier->top_k);
    bool slow = tier->touched_bytes <= SLOW_BYTES_A_SECOND * tier->touch_seconds;
    slots->sparing = tier->small && started && slots->usage->kept_layer == MOE_NO_LAYER &&
                     (slow || moe_now() - tier->last_touch < LATELY_SECONDS);
    return moe_slots_claim(slots, key, bytes);
}

moe_slot *moe_host_load(moe_host_tier *tier, size_t key, bool urgent) {
    size_t layer = key / tier->slots.usage->experts, id = key % tier->slots.usage->experts;
    moe_expert_read *load = tier->spare;
    moe_slot *slot = load ? claim(tier, key, tier->layer_bytes[layer]) : NULL;
    if (!slot)
        return NULL;
    slot->leases++; // the read's own
    slot->loading = true;
    slot->prefetched = !urgent;

    tier->spare = load->next;
    moe_expert_read **end = &tier->active;
    while (*end)
        end = &(*end)->next;
    *end = load;
    load->next = NULL;
    load->slot = slot;
    load->cancelled = false;
    moe_host_layout(&tier->expert_locations[layer].experts[id], &load->read, slot->memory);
    moe_reader_submit(tier->reader, &load->read, urgent);
    return slot;
}

static moe_expert_read *load_of(const moe_host_tier *tier, const moe_slot *slot) {
    moe_expert_read *load = tier->active;
    while (load->slot != slot)
        load = load->next;
    return load;
}

void moe_host_hurry(moe_host_tier *tier, const moe_slot *slot) {
    moe_reader_hurry(tier->reader, &load_of(tier, slot)->read);
}

void moe_host_cancel(moe_host_tier *tier, moe_slot *slot) {
    moe_expert_read *load = load_of(tier, slot);
    if (moe_reader_cancel(tier->reader, &load->read)) {
        load->cancelled = true;
        moe_slots_vacate(&tier->slots, slot);
    }
}

static void retire(moe_host_tier *tier, moe_expert_read *load, moe_error *error) {
    pthread_mutex_unlock(tier->lock);
    bool failed = !load->cancelled && !moe_reader_wait(tier->reader, &load->read, error);
    pthread_mutex_lock(tier->lock);
    if (failed)
        moe_slots_vacate(&tier->slots, load->slot);
    load->slot->leases--;
    load->next = tier->spare;
    tier->spare = load;
}

// Hashing an expert before its use would hold up the layer, so it is left for the next wait on the
// disk. A GPU would keep its copy of a damaged one, and so gets only those that are checked.
static bool defers_check(const moe_host_tier *tier, moe_expert_read *load) {
    moe_error reported_by_retire = {0};
    return !load->cancelled && !tier->slots.front &&
           tier->unchecked_count < moe_min(tier->slots.usable / 4, MOE_MAX_UNCHECKED) &&
           moe_reader_wait_unchecked(tier->reader, &load->read, &reported_by_retire) &&
           !load->read.sound;
}

void moe_host_reap(moe_host_tier *tier, moe_error *error) {
    for (moe_expert_read **link = &tier->active, *load; (load = *link);) {
        if (!moe_read_done(&load->read)) {
            link = &load->next;
            continue;
        }
        *link = load->next;
        load->slot->loading = false;
        load->slot->resident |= !load->cancelled;
        if (defers_check(tier, load))
            tier->unchecked[tier->unchecked_count++] = load;
        else
            retire(tier, load, error);
    }
}

// The latest first, since it is likeliest to lie in the processor's cache.
bool moe_host_check(moe_host_tier *tier, moe_error *error) {
    if (!tier->unchecked_count)
        return false;
    retire(tier, tier->unchecked[--tier->unchecked_count], error);
    return true;
}

// A huge page at a time, and not far beyond the slots in use. False if there is none to touch.
static bool touch_ahead(moe_host_tier *tier) {
    static const double KEPT = 0.9;
    moe_slots *slots = &tier->slots;
    size_t end = moe_min(slots->usable, slots->reach + moe_slots_window(slots, tier->top_k));
    for (; tier->touching < end && slots->slots[tier->touching].touched; tier->touching++)
        tier->touching_done = 0;
    if (tier->touching >= end)
        return false;
    moe_slot *slot = &slots->slots[tier->touching];
    size_t done = tier->touching_done, bytes = moe_min(slot->bytes - done, MOE_HUGE_PAGE);
    slot->leases++;
    pthread_mutex_unlock(tier->lock);
    double start = moe_now();
    moe_touch(slot->memory + done, bytes);
    tier->last_touch = moe_now();
    pthread_mutex_lock(tier->lock);
    slot->leases--;
    tier->touch_seconds = KEPT * tier->touch_seconds + tier->last_touch - start;
    tier->touched_bytes = KEPT * tier->touched_bytes + (double)bytes;
    if (slot == &slots->slots[tier->touching]) // unless the cache has shrunk past it
        tier->touching_done = done + bytes;
    slot->touched = slot->resident = done + bytes == slot->bytes;
    return true;
}

static bool await_read(moe_host_tier *tier) {
    moe_expert_read *first = tier->active;
    if (!first)
        return false;
    // A wrong prefetch that is still landing matters only when nothing else can free a slot.
    for (moe_expert_read *load = first; load; load = load->next)
        if (load->read.urgent) {
            first = load;
            break;
        }
    moe_error reported_by_reap = {0};
    pthread_mutex_unlock(tier->lock);
    moe_reader_wait_unchecked(tier->reader, &first->read, &reported_by_reap);
    pthread_mutex_lock(tier->lock);
    return true;
}

bool moe_host_wait(moe_host_tier *tier, moe_error *error) {
    return moe_host_check(tier, error) || touch_ahead(tier) || await_read(tier);
}

void moe_host_settle(moe_host_tier *tier) {
    for (moe_expert_read *load = tier->active; load; load = load->next)
        moe_host_cancel(tier, load->slot);
    moe_error unwanted = {0};
    while (await_read(tier))
        moe_host_reap(tier, &unwanted);
    while (moe_host_check(tier, &unwanted))
        continue;
}
