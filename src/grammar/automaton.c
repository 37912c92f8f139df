#include "grammar/automaton.h"

#include <string.h>
#include <xxhash.h>

static bool has_room(moe_automaton *a, bool room) {
    a->full |= !room;
    return !a->full;
}

static bool pool_holds(const moe_automaton *a, size_t frames, size_t mask_words) {
    return frames * sizeof(moe_frame) + mask_words * sizeof(uint64_t) <= sizeof a->pool;
}

static void postpone(moe_automaton *a, moe_index frame) {
    if (has_room(a, a->pending_count < MOE_COUNT(a->pending)))
        a->pending[a->pending_count++] = frame;
}

static void add_place(moe_automaton *a, moe_index frame) {
    if (has_room(a, a->place_count < MOE_COUNT(a->places)))
        a->places[a->place_count++] = frame;
}

static moe_index *frame_slot(moe_automaton *a, const moe_frame *frame) {
    for (size_t i = XXH3_64bits(frame, offsetof(moe_frame, visit));; i++) {
        moe_index *slot = &a->frame_table[i % MOE_COUNT(a->frame_table)];
        if (!*slot || memcmp(&a->frames[*slot], frame, offsetof(moe_frame, visit)) == 0)
            return slot;
    }
}

static moe_index frame_of(moe_automaton *a, moe_rule rule, uint32_t done, moe_index below) {
    moe_frame frame = {rule, done, below, 0};
    moe_index *slot = frame_slot(a, &frame);
    if (!*slot && has_room(a, a->frame_count < MOE_MAX_FRAMES &&
                                  pool_holds(a, a->frame_count + 1, a->mask_words))) {
        *slot = (moe_index)a->frame_count++;
        a->frames[*slot] = frame;
    }
    return *slot;
}

static moe_index *state_slot(moe_automaton *a, const moe_state *state) {
    for (size_t i = state->hash;; i++) {
        moe_index *slot = &a->state_table[i % MOE_COUNT(a->state_table)];
        const moe_state *other = &a->states[*slot];
        if (!*slot || (other->hash == state->hash && other->count == state->count &&
                       other->complete == state->complete && other->checks == state->checks &&
                       memcmp(a->places + other->first, a->places + state->first,
                              state->count * sizeof(moe_index)) == 0))
            return slot;
    }
}

static size_t moves_per_state(const moe_automaton *a) {
    return 2 * a->grammar->classes;
}

// The state whose places are the last ones, from `first` on.
static moe_index state_of(moe_automaton *a, size_t first, moe_checks checks, bool complete) {
    size_t count = a->place_count - first;
    if (a->full || (!count && !complete))
        return a->full ? MOE_STATE_UNKNOWN : MOE_STATE_DEAD;
    uint32_t hash = (uint32_t)XXH3_64bits(a->places + first, count * sizeof(moe_index));
    moe_state state = {hash, 0, (moe_index)first, (moe_index)count, checks, complete};
    moe_index *slot = state_slot(a, &state);
    if (*slot) {
        a->place_count = first;
    } else if (has_room(a, a->state_count < MOE_MAX_STATES &&
                               (a->state_count + 1) * moves_per_state(a) <= MOE_COUNT(a->moves))) {
        *slot = (moe_index)a->state_count++;
        a->states[*slot] = state;
    }
    return *slot;
}

// Rules that no text fits are never entered, which is why there are no dead ends.
static void enter(moe_automaton *a, moe_rule rule, uint32_t count, moe_index below) {
    if (a->grammar->nodes[rule].live)
        postpone(a, frame_of(a, rule, count, below));
}

// Returns the checks that begin there.
static moe_checks expand(moe_automaton *a, moe_index index) {
    moe_frame frame = a->frames[index];
    const moe_node *node = &a->grammar->nodes[frame.rule];
    switch (node->kind) {
    case MOE_NODE_BYTE:
        add_place(a, index);
        break;
    case MOE_NODE_SEQUENCE:
        enter(a, node->first, 0, frame_of(a, node->second, 0, frame.below));
        break;
    case MOE_NODE_COUNTED:
        if (frame.done <= node->high)
            enter(a, node->first, 0, frame_of(a, node->second, frame.done + 1, frame.below));
        break;
    case MOE_NODE_CHOICE:
        enter(a, node->second, frame.done, frame.below);
        enter(a, node->first, frame.done, frame.below);
        break;
    case MOE_NODE_REPEAT:
        if (frame.done < node->high) {
            // Without a limit, rounds past the least are not counted, so that states recur.
            bool counts = node->high != UINT32_MAX || frame.done < node->low;
            enter(a, node->first, 0, frame_of(a, frame.rule, frame.done + counts, frame.below));
        }
        if (frame.done >= node->low)
            postpone(a, frame.below);
        break;
    default:
        postpone(a, frame.below);
    }
    return node->kind == MOE_NODE_CHECK ? (moe_checks)node->low : 0;
}

static void forget_visits(moe_automaton *a) {
    for (size_t i = 0; i < a->frame_count; i++)
        a->frames[i].visit = 0;
    a->visit = 0;
}

// Expands the pending stacks until each has a byte on top.
static moe_index settle(moe_automaton *a) {
    size_t first = a->place_count;
    if (a->visit == UINT16_MAX)
        forget_visits(a);
    a->visit++;
    moe_checks checks = 0;
    while (a->pending_count && !a->full && a->place_count - first < MOE_MAX_PLACES) {
        moe_index index = a->pending[--a->pending_count];
        if (a->frames[index].visit == a->visit)
            continue;
        a->frames[index].visit = a->visit;
        if (index)
            checks |= expand(a, index);
    }
    a->pending_count = 0;
    return state_of(a, first, checks, a->frames[0].visit == a->visit);
}

moe_index moe_automaton_start(moe_automaton *a, const moe_grammar *grammar) {
    a->grammar = grammar;
    a->frame_count = 1;
    a->state_count = MOE_STATE_DEAD + 1;
    enter(a, grammar->start, 0, 0);
    return settle(a);
}

moe_index moe_automaton_explore(moe_automaton *a, moe_index state, uint8_t byte, bool special) {
    for (size_t i = a->states[state].count; i--;) {
        const moe_frame *place = &a->frames[a->places[a->states[state].first + i]];
        const moe_node *node = &a->grammar->nodes[place->rule];
        if (node->low <= byte && byte <= node->high && (node->special || !special))
            postpone(a, place->below);
    }
    moe_index next = settle(a);
    a->moves[moe_move_index(a->grammar, state, byte, special)] = next;
    return next;
}

// Keeps the stacks that the pending frames top, and gives those their new numbers.
static void compact_frames(moe_automaton *a) {
    forget_visits(a);
    for (size_t i = 0; i < a->pending_count; i++)
        for (moe_index f = a->pending[i]; f && !a->frames[f].visit; f = a->frames[f].below)
            a->frames[f].visit = 1;
    // The table holds the new numbers for the moment. A frame comes after the one below it.
    moe_index *moved = a->frame_table, count = 1;
    moved[0] = 0;
    for (size_t i = 1; i < a->frame_count; i++) {
        moe_frame frame = a->frames[i];
        if (frame.visit)
            a->frames[moved[i] = count++] =
                (moe_frame){frame.rule, frame.done, moved[frame.below], 0};
    }
    for (size_t i = 0; i < a->pending_count; i++)
        a->pending[i] = moved[a->pending[i]];
    a->frame_count = count;
    memset(a->frame_table, 0, sizeof a->frame_table);
    for (moe_index i = 1; i < count; i++)
        *frame_slot(a, &a->frames[i]) = i;
}

void moe_automaton_trim(moe_automaton *a, moe_index kept[2]) {
    moe_state states[] = {a->states[kept[0]], a->states[kept[1]]};
    a->full = false;
    for (size_t k = 0; k < MOE_COUNT(states); k++)
        for (size_t i = 0; i < states[k].count; i++)
            postpone(a, a->places[states[k].first + i]);
    compact_frames(a);
    memset(a->moves, 0, a->state_count * moves_per_state(a) * sizeof *a->moves);
    memset(a->state_table, 0, sizeof a->state_table);
    a->state_count = MOE_STATE_DEAD + 1;
    a->place_count = a->pending_count = a->mask_words = 0;
    for (size_t k = 0, next = 0; k < MOE_COUNT(states); k++) {
        size_t first = a->place_count;
        for (size_t i = 0; i < states[k].count; i++)
            add_place(a, a->pending[next++]);
        kept[k] = state_of(a, first, states[k].checks, states[k].complete);
    }
}

void moe_automaton_keep_mask(moe_automaton *a, moe_index state, const uint64_t *mask,
                             size_t words) {
    if (!pool_holds(a, a->frame_count, a->mask_words + words)) {
        for (size_t i = 0; i < a->state_count; i++)
            a->states[i].mask = 0;
        a->mask_words = 0;
    }
    if (!pool_holds(a, a->frame_count, a->mask_words + words))
        return;
    a->mask_words += words;
    a->states[state].mask = (uint32_t)(MOE_COUNT(a->pool) - a->mask_words);
    memcpy(a->pool + a->states[state].mask, mask, words * sizeof *mask);
}
