// Python's ==, <, `in` and sorted().
#pragma once

#include "template/value.h"

bool moe_py_equal(sandbox *box, py_value a, py_value b);
bool moe_py_less(sandbox *box, py_value a, py_value b);
bool moe_py_contains(sandbox *box, py_value container, py_value item);

// A list of the items in the order of their keys. Stable, also when reversed.
py_value moe_py_sorted(sandbox *box, py_value items, py_value keys, bool reverse);
