// The binary operators that evaluate both of their operands.
#pragma once

#include "template/value.h"

typedef enum {
    PY_ADD,
    PY_SUBTRACT,
    PY_MULTIPLY,
    PY_DIVIDE,
    PY_FLOOR_DIVIDE,
    PY_MODULO,
    PY_POWER,
    PY_CONCATENATE,
    PY_EQUAL,
    PY_NOT_EQUAL,
    PY_LESS,
    PY_LESS_EQUAL,
    PY_GREATER,
    PY_GREATER_EQUAL,
    PY_IN,
    PY_NOT_IN,
} py_operator;

py_value moe_py_operate(sandbox *box, py_operator operation, py_value a, py_value b);

// -number or +number.
py_value moe_py_signed(sandbox *box, py_value number, bool minus);
