// Regular expressions over characters, with intersection, complement and look-ahead. Brzozowski's
// derivatives turn one into a DFA: the derivative by a character matches what may follow it.
#pragma once

#include "grammar/characters.h"
#include "grammar/intern.h"

typedef enum {
    MOE_REGEX_NOTHING,
    MOE_REGEX_EMPTY,
    MOE_REGEX_SET, // the characters from `low` to `high`, and those of `second`, which are higher
    MOE_REGEX_SEQUENCE,
    MOE_REGEX_REPEAT, // `first`, from `low` to `high` times; UINT32_MAX is no limit
    MOE_REGEX_OR,
    MOE_REGEX_AHEAD, // no character, where all the rest of the text matches `first`
    MOE_REGEX_START, // no character, at the start of the text
    // These two are about all the rest of the text, so nothing may follow them.
    MOE_REGEX_AND,
    MOE_REGEX_NOT,
} moe_regex_kind;

// Equal expressions have one address.
typedef struct moe_regex {
    struct moe_regex *first, *second;
    uint32_t kind, low, high;

    uint32_t id;                // in the order of making
    bool plain;                 // it holds none of the last four kinds
    uint32_t shortest, longest; // matches, if it is plain; UINT32_MAX is no limit
    moe_rule rule;              // once it has been made
    uint32_t visit, state;      // for the DFA under way
} moe_regex;

// Makes and owns expressions.
typedef struct {
    moe_grammar *grammar;
    bool in_json; // their rules escape characters as a JSON string does
    moe_interner nodes;
    moe_regex *nothing, *empty, *anything;
    uint32_t visit;
    size_t derivations;
} moe_regex_pool;

void moe_regex_pool_init(moe_regex_pool *pool, moe_grammar *grammar, bool in_json);
void moe_regex_pool_free(moe_regex_pool *pool);

// `higher` is a set whose characters all lie above `high`, or NULL.
moe_regex *moe_regex_range(moe_regex_pool *pool, int32_t low, int32_t high, moe_regex *higher);
moe_regex *moe_regex_set(moe_regex_pool *pool, moe_characters *characters);
moe_regex *moe_regex_literal(moe_regex_pool *pool, const char *text, size_t length);
moe_regex *moe_regex_sequence(moe_regex_pool *pool, moe_regex *first, moe_regex *second);
moe_regex *moe_regex_repeat(moe_regex_pool *pool, moe_regex *body, uint32_t least, uint32_t most);
moe_regex *moe_regex_ahead(moe_regex_pool *pool, moe_regex *rest);
moe_regex *moe_regex_start(moe_regex_pool *pool);
moe_regex *moe_regex_or(moe_regex_pool *pool, moe_regex *one, moe_regex *other);
moe_regex *moe_regex_and(moe_regex_pool *pool, moe_regex *one, moe_regex *other);
moe_regex *moe_regex_not(moe_regex_pool *pool, moe_regex *regex);

enum { MOE_END_OF_TEXT = -1 }; // by which the derivative is `anything` or `nothing`

moe_regex *moe_regex_derive(moe_regex_pool *pool, moe_regex *regex, int32_t character,
                            bool at_start);
bool moe_regex_matches(moe_regex_pool *pool, moe_regex *regex, const char *text, size_t length);

// The matches that have from `least` to `most` characters.
moe_rule moe_rule_regex(moe_regex_pool *pool, moe_regex *regex, size_t least, size_t most);
