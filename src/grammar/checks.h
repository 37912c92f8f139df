// The constraints that no context-free grammar can hold, checked on the reply's bytes as they come:
// that an array's items or an object's keys all differ, and that a multiple of a fraction is still
// one when a validator divides doubles, as 0.07 / 0.01 is not.
#pragma once

#include "grammar/automaton.h"

// Where the checks stand after some text. A copy can be moved on, to try a token, and dropped.
typedef struct {
    uint32_t length, item_count; // in use, of the checker's arrays
    uint32_t item;               // the innermost one under way, plus one
    uint32_t depth;              // of brackets
    uint32_t number;             // where the number under way starts
    moe_checks divisors;         // of that number; none if there is no such number
    bool in_string, escaped;
} moe_check_cursor;

// A zeroed checker is at the start. It keeps the text of the arrays and objects being checked.
typedef struct {
    moe_check_cursor cursor;
    char *text; // without white space between values
    struct moe_checked_item *items;
    size_t text_capacity, item_capacity;
    bool failed; // memory ran out
} moe_checker;

void moe_checker_free(moe_checker *checker);

// Takes a byte that led the automaton from one state to another. False if it breaks a check.
bool moe_checker_take(moe_checker *checker, const moe_automaton *automaton, moe_index from,
                      uint8_t byte, moe_index to);

// Which first bytes call for moe_checker_allows. A token with any other needs it only if it holds
// a comma or a digit. False if there is no such byte.
bool moe_checker_watches(moe_checker *checker, const moe_automaton *automaton,
                         bool first_bytes[256]);

// Whether the bytes, which the grammar allows in `state`, break no check and leave some way on that
// breaks none. The answer means nothing if the automaton became full.
bool moe_checker_allows(moe_checker *checker, moe_automaton *automaton, moe_index state,
                        const uint8_t *bytes, size_t length, bool special);

bool moe_checker_may_end(const moe_checker *checker, const moe_grammar *grammar);
