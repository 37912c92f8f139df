// JSON numbers within bounds, and multiples.
#pragma once

#include "grammar/nodes.h"

// A number times 10^18, which holds any 64-bit integer and 18 decimals.
__extension__ typedef __int128 moe_decimal;

// Both ends belong to it.
typedef struct {
    moe_decimal low, high;
} moe_interval;

enum { MOE_MAX_AVOIDED = 3 };

// Readers take an integer exactly and round any other number to a double, so the two have their own
// bounds.
typedef struct {
    moe_interval integers, fractions;
    bool bounded, has_maximum;
    moe_decimal step;                     // each is a multiple of it, unless it is 0
    moe_decimal avoided[MOE_MAX_AVOIDED]; // none is a multiple of these; 0 ends the list
    moe_decimal *excluded;
    size_t excluded_count, excluded_capacity;
    bool canonical; // each value has one spelling
    bool exact;     // none has more digits than a double keeps apart
} moe_number_set;

// All numbers. Release it with free(set.excluded).
moe_number_set moe_number_set_whole(void);

// `side` is 1 for a lower bound and -1 for an upper one. False if that leaves nothing in the range
// of 64-bit integers, where json-c may not even have kept the bound.
bool moe_number_set_limit(moe_number_set *set, json_object *bound, int side, bool exclusive);
// Both are false if the divisor is too fine or too large to follow.
bool moe_number_set_step(moe_number_set *set, json_object *divisor);
bool moe_number_set_avoid(moe_number_set *set, json_object *divisor);
void moe_number_set_exclude(moe_grammar *grammar, moe_number_set *set, json_object *number);

// At least one of the two kinds is wanted.
moe_rule moe_rule_number(moe_grammar *grammar, moe_number_set *set, bool integers, bool fractions);

// Whether json-c may have read a longer integer as this one.
bool moe_number_is_clamped(json_object *number);
// Below, at or above zero, exactly, even between an integer and a double.
int moe_number_compare(json_object *a, json_object *b);
// 1 if every validator takes the number for a multiple, -1 if none does, and otherwise 0.
int moe_number_is_multiple(json_object *number, json_object *divisor);
