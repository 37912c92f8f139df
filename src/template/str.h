// Python's algorithms on strings, shared by the lexer, the filters and the methods.
#pragma once

#include "template/value.h"

enum { PY_BYTES_PER_STEP = 32 }; // for what the C library scans
#define PY_NOT_FOUND SIZE_MAX

// The byte offset of the first match from `start` on, and of the last match.
size_t moe_py_search(sandbox *box, py_value string, py_value part, size_t start);
size_t moe_py_search_back(sandbox *box, py_value string, py_value part);

typedef enum { PY_LEFT = 1, PY_RIGHT = 2, PY_BOTH = 3 } py_side;

// Strips whitespace unless `characters` is given.
py_value moe_py_strip(sandbox *box, py_value string, py_value characters, py_side sides);

// Splits at whitespace unless `separator` is given; at most `limit` times, from that side.
py_value moe_py_split(sandbox *box, py_value string, py_value separator, size_t limit,
                      py_side from);
py_value moe_py_split_lines(sandbox *box, py_value string, bool keep_ends);
py_value moe_py_replace(sandbox *box, py_value string, py_value old, py_value new, size_t limit);
py_value moe_py_join(sandbox *box, py_value separator, py_value strings);

// Of a string or a list.
py_value moe_py_repeat(sandbox *box, py_value value, int64_t times);
py_value moe_py_reversed(sandbox *box, py_value value);

// HTML-escapes a string unless it is marked safe, and marks the result.
py_value moe_py_escape(sandbox *box, py_value string);

// An optional count, where a negative one means no limit.
size_t moe_py_limit(sandbox *box, py_value count);
