// A lazy DFA for a finished grammar: it is built only as far as it is walked. A state is
// the set of places that the text so far can have led to, each a stack of rules still to be met.
// It is one block of a fixed size: when that is full, the caller has it forget most of its states.
#pragma once

#include "grammar/nodes.h"

typedef uint16_t moe_index;

enum { MOE_STATE_UNKNOWN, MOE_STATE_DEAD };

enum {
    // An ambiguous schema can double the places at each level. Those past the limit are dropped,
    // which narrows the reply and never makes it wrong.
    MOE_MAX_PLACES = 2 * MOE_MAX_CHOICES,
    MOE_MAX_FRAMES = UINT16_MAX,
    MOE_MAX_STATES = 4096,
};

// The top of a stack. Equal stacks are one frame, and frame 0 is the empty stack.
typedef struct {
    moe_rule rule;
    uint32_t done; // rounds of a repeat, or the count of counted rules
    moe_index below;
    uint16_t visit;
} moe_frame;

typedef struct {
    uint32_t hash;
    uint32_t mask;          // where in the pool the matcher's bit for each token is, or 0
    moe_index first, count; // of its places, whose top rules are all bytes
    moe_checks checks;      // that begin here
    bool complete;          // the text may end here
} moe_state;

typedef struct {
    const moe_grammar *grammar;
    size_t frame_count, state_count, place_count, pending_count, mask_words;
    uint16_t visit;
    bool full;

    moe_state states[MOE_MAX_STATES];
    moe_index frame_table[2 * (MOE_MAX_FRAMES + 1)], state_table[2 * MOE_MAX_STATES]; // hashed
    moe_index places[UINT16_MAX], pending[4 * MOE_MAX_PLACES];
    moe_index moves[160 << 10]; // [state, special or not, class of byte]
    // Frames fill the pool from its start, and masks from its end.
    union {
        moe_frame frames[MOE_MAX_FRAMES];
        uint64_t pool[132 << 10];
    };
} moe_automaton;

// Returns the first state, or MOE_STATE_UNKNOWN if it does not fit. The automaton must be zeroed.
moe_index moe_automaton_start(moe_automaton *automaton, const moe_grammar *grammar);

moe_index moe_automaton_explore(moe_automaton *automaton, moe_index state, uint8_t byte,
                                bool special);

static inline size_t moe_move_index(const moe_grammar *grammar, moe_index state, uint8_t byte,
                                    bool special) {
    return (2 * (size_t)state + special) * grammar->classes + grammar->class_of[byte];
}

// Any state but the dead one can still reach a complete one. MOE_STATE_UNKNOWN if the automaton is
// full.
static inline moe_index moe_automaton_move(moe_automaton *automaton, moe_index state, uint8_t byte,
                                           bool special) {
    moe_index next = automaton->moves[moe_move_index(automaton->grammar, state, byte, special)];
    return next != MOE_STATE_UNKNOWN ? next
                                     : moe_automaton_explore(automaton, state, byte, special);
}

// Forgets all but two states, which get new numbers.
void moe_automaton_trim(moe_automaton *automaton, moe_index kept[2]);

// Stores a copy as the state's mask, in place of all the other masks if need be.
void moe_automaton_keep_mask(moe_automaton *automaton, moe_index state, const uint64_t *mask,
                             size_t words);
