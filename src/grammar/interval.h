// JSON numbers between two bounds.
#pragma once

#include "grammar/nodes.h"

// A number times 10^18, which holds any 64-bit integer and 18 decimals.
__extension__ typedef __int128 moe_decimal;

// Both ends belong to it.
typedef struct {
    moe_decimal low, high;
    bool bounded;
} moe_interval;

moe_interval moe_interval_whole(void);

// `bound` is a finite number; `side` is 1 for a lower one and -1 for an upper one.
void moe_interval_limit(moe_interval *interval, json_object *bound, int side, bool exclusive);
bool moe_interval_holds(const moe_interval *interval, json_object *number);

moe_rule moe_rule_number(moe_grammar *grammar, const moe_interval *interval, bool integer);
