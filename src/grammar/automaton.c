#include "grammar/automaton.h"

#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "base/buffer.h"

#define TRIM_BYTES (2 * MOE_MIB)
#define MAX_BYTES (32 * MOE_MIB)

// An ambiguous schema can double the places at each level. Those past the limit are dropped, which
// narrows the reply and never makes it wrong.
enum { MAX_PLACES = 2 * MOE_MAX_CHOICES, FIRST_TABLE = 256 };

static size_t bytes_of(const moe_automaton *a) {
    size_t indices = a->frame_table.count + a->state_table.count + a->places.count + a->moves.count;
    return a->frame_count * sizeof(moe_frame) + a->state_count * sizeof(moe_state) +
           indices * sizeof(uint32_t) + a->mask_bytes;
}

static bool reserve(moe_automaton *a, void *array, size_t *capacity, size_t needed, size_t size) {
    if (needed > *capacity)
        a->failed =
            a->failed || bytes_of(a) > MAX_BYTES || !moe_reserve(array, capacity, needed, size);
    return !a->failed;
}

static void push(moe_automaton *a, moe_indices *list, uint32_t value) {
    if (reserve(a, &list->items, &list->capacity, list->count + 1, sizeof value))
        list->items[list->count++] = value;
}

static bool add_zeros(moe_automaton *a, moe_indices *list, size_t count) {
    if (!reserve(a, &list->items, &list->capacity, list->count + count, sizeof(uint32_t)))
        return false;
    memset(list->items + list->count, 0, count * sizeof(uint32_t));
    list->count += count;
    return true;
}

// Empties a table that is half full, at four times the size. True if it must be filled again.
static bool regrow(moe_automaton *a, moe_indices *table, size_t entries) {
    if (2 * entries < table->count)
        return false;
    size_t size = moe_max(4 * table->count, FIRST_TABLE);
    table->count = 0;
    return add_zeros(a, table, size);
}

static uint32_t *frame_slot(moe_automaton *a, const moe_frame *frame) {
    for (size_t i = XXH3_64bits(frame, offsetof(moe_frame, visit));; i++) {
        uint32_t *slot = &a->frame_table.items[i & (a->frame_table.count - 1)];
        if (!*slot || memcmp(&a->frames[*slot], frame, offsetof(moe_frame, visit)) == 0)
            return slot;
    }
}

static uint32_t frame_of(moe_automaton *a, moe_rule rule, uint32_t done, uint32_t below) {
    if (regrow(a, &a->frame_table, a->frame_count))
        for (uint32_t i = 1; i < a->frame_count; i++)
            *frame_slot(a, &a->frames[i]) = i;
    if (!reserve(a, &a->frames, &a->frame_capacity, a->frame_count + 1, sizeof(moe_frame)))
        return 0;
    moe_frame frame = {rule, done, below, 0};
    uint32_t *slot = frame_slot(a, &frame);
    if (!*slot) {
        *slot = (uint32_t)a->frame_count++;
        a->frames[*slot] = frame;
    }
    return *slot;
}

static uint32_t *state_slot(moe_automaton *a, const moe_state *state) {
    for (size_t i = state->hash;; i++) {
        uint32_t *slot = &a->state_table.items[i & (a->state_table.count - 1)];
        const moe_state *other = &a->states[*slot];
        if (!*slot || (other->hash == state->hash && other->count == state->count &&
                       other->complete == state->complete &&
                       memcmp(a->places.items + other->first, a->places.items + state->first,
                              state->count * sizeof(uint32_t)) == 0))
            return slot;
    }
}

// The state whose places are the last ones, from `first` on.
static uint32_t state_of(moe_automaton *a, size_t first, bool complete) {
    if (regrow(a, &a->state_table, a->state_count))
        for (uint32_t i = MOE_STATE_DEAD + 1; i < a->state_count; i++)
            *state_slot(a, &a->states[i]) = i;
    size_t count = a->places.count - first;
    if ((!count && !complete) ||
        !reserve(a, &a->states, &a->state_capacity, a->state_count + 1, sizeof(moe_state)))
        return MOE_STATE_DEAD;
    uint32_t hash = (uint32_t)XXH3_64bits(a->places.items + first, count * sizeof(uint32_t));
    moe_state state = {(uint32_t)first, (uint32_t)count, hash, complete, NULL};
    uint32_t *slot = state_slot(a, &state);
    if (*slot) {
        a->places.count = first;
    } else if (add_zeros(a, &a->moves, 2 * a->grammar->classes)) {
        *slot = (uint32_t)a->state_count++;
        a->states[*slot] = state;
    }
    return a->failed ? MOE_STATE_DEAD : *slot;
}

// Rules that no text fits are never entered, which is why there are no dead ends.
static void enter(moe_automaton *a, moe_rule rule, uint32_t below) {
    if (a->grammar->nodes[rule].live)
        push(a, &a->pending, frame_of(a, rule, 0, below));
}

static void expand(moe_automaton *a, uint32_t index) {
    moe_frame frame = a->frames[index];
    const moe_node *node = &a->grammar->nodes[frame.rule];
    switch (node->kind) {
    case MOE_NODE_BYTE:
        push(a, &a->places, index);
        break;
    case MOE_NODE_SEQUENCE:
        enter(a, node->first, frame_of(a, node->second, 0, frame.below));
        break;
    case MOE_NODE_CHOICE:
        enter(a, node->second, frame.below);
        enter(a, node->first, frame.below);
        break;
    case MOE_NODE_REPEAT:
        if (frame.done < node->high) {
            // Without a limit, rounds past the least are not counted, so that states recur.
            bool counts = node->high != UINT32_MAX || frame.done < node->low;
            enter(a, node->first, frame_of(a, frame.rule, frame.done + counts, frame.below));
        }
        if (frame.done >= node->low)
            push(a, &a->pending, frame.below);
        break;
    default:
        push(a, &a->pending, frame.below);
    }
}

// Expands the pending stacks until each has a byte on top.
static uint32_t settle(moe_automaton *a) {
    size_t first = a->places.count;
    a->visit++;
    while (a->pending.count && !a->failed && a->places.count - first < MAX_PLACES) {
        uint32_t index = a->pending.items[--a->pending.count];
        if (a->frames[index].visit == a->visit)
            continue;
        a->frames[index].visit = a->visit;
        if (index)
            expand(a, index);
    }
    a->pending.count = 0;
    return state_of(a, first, a->frames[0].visit == a->visit);
}

static bool prepare(moe_automaton *a, const moe_grammar *grammar) {
    a->grammar = grammar;
    if (!reserve(a, &a->frames, &a->frame_capacity, 1, sizeof(moe_frame)) ||
        !reserve(a, &a->states, &a->state_capacity, 2, sizeof(moe_state)))
        return false;
    a->frames[a->frame_count++] = (moe_frame){0};
    while (a->state_count <= MOE_STATE_DEAD)
        a->states[a->state_count++] = (moe_state){0};
    return add_zeros(a, &a->places, 1) &&
           add_zeros(a, &a->moves, a->state_count * 2 * grammar->classes);
}

uint32_t moe_automaton_start(moe_automaton *a, const moe_grammar *grammar) {
    if (!prepare(a, grammar))
        return MOE_STATE_DEAD;
    enter(a, grammar->start, 0);
    return settle(a);
}

void moe_automaton_free(moe_automaton *a) {
    for (size_t i = 0; i < a->state_count; i++)
        free(a->states[i].allowed);
    free(a->frames);
    free(a->states);
    free(a->frame_table.items);
    free(a->state_table.items);
    free(a->places.items);
    free(a->pending.items);
    free(a->moves.items);
}

uint32_t moe_automaton_explore(moe_automaton *a, uint32_t state, uint8_t byte, bool special) {
    for (size_t i = a->states[state].count; i--;) {
        const moe_frame *place = &a->frames[a->places.items[a->states[state].first + i]];
        const moe_node *node = &a->grammar->nodes[place->rule];
        if (node->low <= byte && byte <= node->high && (node->special || !special))
            push(a, &a->pending, place->below);
    }
    uint32_t next = settle(a);
    a->moves.items[moe_move_index(a->grammar, state, byte, special)] = next;
    return next;
}

uint32_t moe_automaton_trim(moe_automaton *a, uint32_t state) {
    if (a->failed || bytes_of(a) < TRIM_BYTES)
        return state;
    moe_automaton old = *a;
    *a = (moe_automaton){0};
    moe_state kept = old.states[state];
    const uint32_t *places = old.places.items + kept.first;
    // `visit` first marks the frames to keep, then holds their new numbers. A frame comes after
    // the one below it.
    for (size_t i = 0; i < old.frame_count; i++)
        old.frames[i].visit = 0;
    for (size_t i = 0; i < kept.count; i++)
        for (uint32_t f = places[i]; f && !old.frames[f].visit; f = old.frames[f].below)
            old.frames[f].visit = 1;
    prepare(a, old.grammar);
    for (moe_frame *f = old.frames; f < old.frames + old.frame_count; f++)
        if (f->visit)
            f->visit = frame_of(a, f->rule, f->done, old.frames[f->below].visit);
    size_t first = a->places.count;
    for (size_t i = 0; i < kept.count; i++)
        push(a, &a->places, old.frames[places[i]].visit);
    moe_automaton_free(&old);
    return state_of(a, first, kept.complete);
}
