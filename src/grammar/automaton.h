// A deterministic automaton for a finished grammar, built only as far as it is walked. A state is
// the set of places that the text so far can have led to, each a stack of rules still to be met.
#pragma once

#include "grammar/nodes.h"

enum { MOE_STATE_UNKNOWN, MOE_STATE_DEAD };

// The top of a stack. Equal stacks are one frame, and frame 0 is the empty stack.
typedef struct {
    moe_rule rule;
    uint32_t done; // rounds of a repeat
    uint32_t below;
    uint32_t visit;
} moe_frame;

typedef struct {
    uint32_t first, count; // of its places, whose top rules are all bytes
    uint32_t hash;
    bool complete;     // the text may end here
    uint64_t *allowed; // the guide's bit for each token, or NULL
} moe_state;

typedef struct {
    uint32_t *items;
    size_t count, capacity;
} moe_indices;

typedef struct {
    const moe_grammar *grammar;
    moe_frame *frames;
    size_t frame_count, frame_capacity;
    moe_state *states;
    size_t state_count, state_capacity;
    moe_indices frame_table, state_table; // hashed
    moe_indices places, pending;
    moe_indices moves; // [state, special or not, class of byte]
    uint32_t visit;
    size_t mask_bytes;
    bool failed; // out of memory, or past its limit
} moe_automaton;

// Returns the first state. The automaton must be zeroed.
uint32_t moe_automaton_start(moe_automaton *automaton, const moe_grammar *grammar);
void moe_automaton_free(moe_automaton *automaton);

uint32_t moe_automaton_explore(moe_automaton *automaton, uint32_t state, uint8_t byte,
                               bool special);

static inline size_t moe_move_index(const moe_grammar *grammar, uint32_t state, uint8_t byte,
                                    bool special) {
    return (2 * (size_t)state + special) * grammar->classes + grammar->class_of[byte];
}

// Any state but the dead one can still reach a complete one.
static inline uint32_t moe_automaton_move(moe_automaton *automaton, uint32_t state, uint8_t byte,
                                          bool special) {
    uint32_t next =
        automaton->moves.items[moe_move_index(automaton->grammar, state, byte, special)];
    return next != MOE_STATE_UNKNOWN ? next
                                     : moe_automaton_explore(automaton, state, byte, special);
}

// Forgets all but `state` if much has piled up, and returns the number that it has now.
uint32_t moe_automaton_trim(moe_automaton *automaton, uint32_t state);
