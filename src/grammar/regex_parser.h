// The syntax of regular expressions: what ECMAScript, Python and Rust have in common.
#pragma once

#include "grammar/regex.h"

// Engines differ at the edges: whether \d takes other scripts' digits, or $ a last line break. A
// text that must match is held to what all of them match, and one that must not is kept from what
// any of them does.
typedef enum { MOE_ALL_ENGINES, MOE_ANY_ENGINE } moe_engines;

// The texts in which the pattern is found or, with `whole`, that it matches from end to end. NULL
// if it cannot be read; `*problem` then says what it has.
moe_regex *moe_regex_parse(moe_regex_pool *pool, const char *pattern, size_t length, bool whole,
                           moe_engines engines, const char **problem);
