#include "experts/slots.h"

#include <math.h>
#include <stdlib.h>

#include "base/platform.h"
#include "base/segment.h"

// Sizes differ from layer to layer in mixed recipes. Slots come in the same sizes and proportions,
// dealt round the layers, after one token's worth of the largest, which suit any expert.
static moe_slot_count deal(const moe_slot_plan *plan, moe_slot *slots, char *memory) {
    size_t largest = 0;
    for (size_t layer = 0; layer < plan->layers; layer++)
        if (plan->layer_bytes[layer] > plan->layer_bytes[largest])
            largest = layer;
    moe_slot_count dealt = {0};
    for (size_t turn = 0; turn < plan->top_k + plan->layers * plan->experts; turn++) {
        bool early = turn < plan->top_k;
        size_t layer = early ? largest : (turn - plan->top_k) % plan->layers;
        size_t bytes = plan->layer_bytes[layer];
        size_t expert = early ? turn : (turn - plan->top_k) / plan->layers;
        bool absent = layer + plan->head_layers >= plan->layers && expert >= plan->head_experts;
        if (!bytes || (!early && (absent || (layer == largest && expert < plan->top_k))))
            continue;
        size_t start = moe_within_segment(dealt.bytes, bytes, plan->segment_bytes);
        if (dealt.slots == plan->most_slots || start + bytes > plan->room)
            return dealt;
        if (slots)
            slots[dealt.slots] =
                (moe_slot){.memory = memory + start, .bytes = bytes, .key = MOE_NO_KEY};
        dealt.slots++;
        dealt.bytes = start + bytes;
    }
    dealt.complete = true;
    return dealt;
}

moe_slot_count moe_slots_count(const moe_slot_plan *plan) {
    return deal(plan, NULL, NULL);
}

bool moe_slots_init(moe_slots *slots, const moe_slot_plan *plan, void *memory,
                    const moe_usage *usage, moe_error *error) {
    size_t count = moe_slots_count(plan).slots, keys = usage->layers * usage->experts;
    *slots = (moe_slots){.usage = usage,
                         .slots = calloc(count + 1, sizeof(moe_slot)),
                         .count = count,
                         .usable = count,
                         .by_key = calloc(keys + 1, sizeof(int32_t)),
                         .held = calloc(usage->layers, sizeof(size_t))};
    if (!slots->slots || !slots->by_key || !slots->held)
        return moe_fail_memory(error);
    deal(plan, slots->slots, memory);
    for (size_t key = 0; key < keys; key++)
        slots->by_key[key] = MOE_NO_KEY;
    return true;
}

void moe_slots_free(moe_slots *slots) {
    free(slots->slots);
    free(slots->by_key);
    free(slots->held);
}

static void evict(moe_slots *slots, moe_slot *slot) {
    if (slot->key == MOE_NO_KEY)
        return;
    slots->by_key[slot->key] = MOE_NO_KEY;
    slots->held[(size_t)slot->key / slots->usage->experts]--;
    slot->key = MOE_NO_KEY;
}

void moe_slots_vacate(moe_slots *slots, moe_slot *slot) {
    evict(slots, slot);
    slots->victims.count = 0; // an empty slot comes before them
}

// What a layer-major prefill will want goes last of all, as if its wait were less than none.
static const float KEPT_IN_FRONT_TOO = -1, NEXT_LAYER = -2, KEPT_LAYER = -3;

static float expected_wait(const moe_slots *slots, size_t key) {
    // The margin keeps the copies of experts that the front tier is about to give up.
    static const float MARGIN = 0.8F;
    const moe_slots *front = slots->front;
    if (moe_usage_is_kept(slots->usage, key))
        return front && moe_slots_find(front, key)                       ? KEPT_IN_FRONT_TOO
               : key / slots->usage->experts == slots->usage->kept_layer ? KEPT_LAYER
                                                                         : NEXT_LAYER;
    float wait = moe_usage_wait(slots->usage, key);
    bool kept_in_front = front && moe_slots_find(front, key) && wait < MARGIN * front->evicted_wait;
    return kept_in_front ? INFINITY : wait;
}

static void enlist(moe_victims *victims, moe_slot *slot, float wait) {
    size_t place = victims->count;
    victims->count += place < MOE_COUNT(victims->next);
    for (; place && victims->next[place - 1].wait < wait; place--)
        if (place < MOE_COUNT(victims->next))
            victims->next[place] = victims->next[place - 1];
    if (place < MOE_COUNT(victims->next)) {
        victims->next[place].slot = slot;
        victims->next[place].wait = wait;
    }
}

// The empty slot that fits best. If there is none, lists the victims.
static moe_slot *scan(moe_slots *slots, size_t bytes) {
    moe_victims found = {
        .records = slots->usage->records, .bytes = bytes, .sparing = slots->sparing};
    moe_slot *empty = NULL;
    for (moe_slot *slot = slots->slots; slot < slots->slots + slots->usable; slot++) {
        if (slot->leases || slot->bytes < bytes || (slots->sparing && !slot->touched))
            continue;
        if (slot->key == MOE_NO_KEY) {
            if (slot->bytes == bytes)
                return slot;
            if (!empty || slot->bytes < empty->bytes)
                empty = slot;
        } else if (!empty) {
            enlist(&found, slot, expected_wait(slots, (size_t)slot->key));
        }
    }
    if (!empty)
        slots->victims = found;
    return empty;
}

static moe_slot *next_victim(moe_slots *slots, size_t key, size_t bytes) {
    const moe_usage *usage = slots->usage;
    bool reads_ahead = usage->layer == usage->kept_layer && key / usage->experts != usage->layer;
    moe_victims *victims = &slots->victims;
    if (victims->records != slots->usage->records || victims->bytes != bytes ||
        victims->sparing != slots->sparing)
        victims->count = 0;
    for (; victims->taken < victims->count; victims->taken++)
        if (!victims->next[victims->taken].slot->leases) {
            float wait = victims->next[victims->taken].wait;
            if (reads_ahead && wait <= NEXT_LAYER)
                return NULL;
            slots->evicted_wait = wait > 0 ? wait : slots->evicted_wait;
            return victims->next[victims->taken++].slot;
        }
    return NULL;
}

moe_slot *moe_slots_claim(moe_slots *slots, size_t key, size_t bytes) {
    moe_slot *slot = next_victim(slots, key, bytes);
    if (!slot && !(slot = scan(slots, bytes)) && !(slot = next_victim(slots, key, bytes)))
        return NULL;
    evict(slots, slot);
    slot->key = (int32_t)key;
    slot->leases = 1;
    slot->touched = true;
    slots->reach = moe_max(slots->reach, (size_t)(slot - slots->slots) + 1);
    slots->by_key[key] = (int32_t)(slot - slots->slots);
    slots->held[key / slots->usage->experts]++;
    return slot;
}

static bool lies_below(const moe_slot *slot, const char *end) {
    return slot->memory + slot->bytes <= end;
}

void moe_slots_resize(moe_slots *slots, const void *end) {
    size_t before = slots->usable;
    while (slots->usable && !lies_below(&slots->slots[slots->usable - 1], end))
        slots->usable--;
    while (slots->usable < slots->count && lies_below(&slots->slots[slots->usable], end))
        slots->usable++;
    if (slots->usable != before)
        slots->victims.count = 0;
    size_t occupied = moe_max(before, slots->leased_end);
    slots->leased_end = 0;
    for (size_t i = slots->usable; i < occupied; i++)
        if (slots->slots[i].leases)
            slots->leased_end = i + 1;
        else
            evict(slots, &slots->slots[i]);
}

bool moe_slots_release(moe_slots *slots, char *start, const char *end) {
    bool all = true;
    for (moe_slot *slot = slots->slots + slots->usable; slot < slots->slots + slots->count;
         slot++) {
        if (slot->key == MOE_NO_KEY && !slot->leases) {
            slot->touched = slot->resident = false;
            continue;
        }
        moe_release_pages(start, slot->memory < end ? slot->memory : end);
        start = slot->memory + slot->bytes;
        all = false;
    }
    moe_release_pages(start, end);
    if (all)
        slots->reach = moe_min(slots->reach, slots->usable);
    return all;
}

void moe_slots_move(moe_slots *slots, char *memory) {
    for (size_t i = 0; i < slots->count; i++)
        evict(slots, &slots->slots[i]);
    slots->usable = slots->reach = slots->victims.count = 0;
    slots->evicted_wait = 0;
    const char *before = slots->slots->memory;
    for (size_t i = 0; i < slots->count; i++)
        slots->slots[i].memory = memory + (slots->slots[i].memory - before);
}

size_t moe_slots_window(const moe_slots *slots, size_t top_k) {
    return moe_min(moe_max(slots->usable / 4, 2 * top_k), MOE_MAX_WINDOW);
}
