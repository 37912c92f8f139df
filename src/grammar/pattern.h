// Regular expressions, as rules for the inside of a JSON string.
#pragma once

#include "grammar/nodes.h"

// Strings of `least` to `most` characters in which `pattern` is found. `keyword` is for messages.
moe_rule moe_rule_pattern(moe_grammar *grammar, const char *keyword, const char *pattern,
                          size_t length, size_t least, size_t most);

// The pattern that stands for a `format`, or NULL.
const char *moe_format_pattern(const char *format);
