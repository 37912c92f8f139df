// Sets of characters, and the rules that spell them.
#pragma once

#include "grammar/nodes.h"

enum { MOE_FIRST_SURROGATE = 0xD800, MOE_LAST_SURROGATE = 0xDFFF, MOE_LAST_CHARACTER = 0x10FFFF };

// Ranges in any order, which may overlap. A zeroed set is empty; release it with free(set.ranges).
typedef struct {
    struct moe_character_range {
        int32_t low, high;
    } * ranges;
    size_t count, capacity;
} moe_characters;

void moe_characters_add(moe_grammar *grammar, moe_characters *set, int32_t low, int32_t high);
void moe_characters_add_all_but(moe_grammar *grammar, moe_characters *set, moe_characters *others);
// Sorts the ranges, and joins those that overlap.
void moe_characters_merge(moe_characters *set);

// One character of plain text.
moe_rule moe_rule_text_range(moe_grammar *grammar, int32_t low, int32_t high);

// One character inside a JSON string, escaped only if it must be.
moe_rule moe_rule_json_range(moe_grammar *grammar, int32_t low, int32_t high);
// Any one, in any spelling.
moe_rule moe_rule_json_character(moe_grammar *grammar);

// Moves past one character. Bytes that are not UTF-8 fail the grammar, and give 0.
int32_t moe_next_character(moe_grammar *grammar, const char **text, const char *end);
