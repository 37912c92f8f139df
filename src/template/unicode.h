// Strings as sequences of code points, and Python's rules for case. A byte that is not UTF-8
// counts as one character.
#pragma once

#include "template/value.h"

// Both move the byte offset `at` over the character that they return.
int32_t moe_py_next_char(sandbox *box, py_value string, size_t *at);
int32_t moe_py_previous_char(sandbox *box, py_value string, size_t *at);
void moe_py_put_char(sandbox *box, py_value *string, int32_t character);

// len(): characters of a string, items of anything else.
size_t moe_py_length(sandbox *box, py_value value);

// The byte offset `count` characters after `start`, or the string's end.
size_t moe_py_advance(sandbox *box, py_value string, size_t start, size_t count);

bool moe_py_is_space(int32_t character);
bool moe_py_is_printable(int32_t character);

typedef enum { PY_LOWER, PY_UPPER, PY_CAPITALIZE, PY_TITLE } py_case;
py_value moe_py_change_case(sandbox *box, py_value string, py_case change);
