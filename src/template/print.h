// Values as text: Python's str(), repr(), json.dumps() and the plainest of its format strings.
#pragma once

#include "template/value.h"

// For numbers: the result must be short.
void moe_py_printf(sandbox *box, py_value *out, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

py_value moe_py_str(sandbox *box, py_value value);
void moe_py_repr(sandbox *box, py_value *out, py_value value);

typedef struct {
    py_value indent; // absent for one line
    py_value item_separator, key_separator;
    bool ascii, sort_keys;
} py_json_style;

py_value moe_py_dumps(sandbox *box, py_value value, const py_json_style *style);

// format % values, and format.format(*values, **keywords).
py_value moe_py_percent(sandbox *box, py_value format, py_value values);
py_value moe_py_format(sandbox *box, py_value format, py_value values, py_value keywords);
