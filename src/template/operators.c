#include "template/operators.h"

#include <math.h>

#include "template/compare.h"
#include "template/print.h"
#include "template/str.h"

static bool power_overflows(int64_t base, int64_t exponent, int64_t *result) {
    for (*result = 1; exponent; exponent >>= 1) {
        if (exponent & 1 && __builtin_mul_overflow(*result, base, result))
            return true;
        if (exponent > 1 && __builtin_mul_overflow(base, base, &base))
            return true;
    }
    return false;
}

static bool integer_overflows(py_operator operation, int64_t a, int64_t b, int64_t *result) {
    switch (operation) {
    case PY_ADD:
        return __builtin_add_overflow(a, b, result);
    case PY_SUBTRACT:
        return __builtin_sub_overflow(a, b, result);
    case PY_MULTIPLY:
        return __builtin_mul_overflow(a, b, result);
    case PY_POWER:
        return power_overflows(a, b, result);
    default:
        if (b == 0 || (a == INT64_MIN && b == -1))
            return true;
        bool down = a % b != 0 && (a < 0) != (b < 0); // Python rounds towards minus infinity
        *result = operation == PY_MODULO ? a % b + (down ? b : 0) : a / b - down;
        return false;
    }
}

static double float_modulo(double a, double b) {
    double rest = fmod(a, b);
    return rest == 0 ? copysign(0, b) : (rest < 0) != (b < 0) ? rest + b : rest;
}

static double float_result(sandbox *box, py_operator operation, double a, double b) {
    switch (operation) {
    case PY_ADD:
        return a + b;
    case PY_SUBTRACT:
        return a - b;
    case PY_MULTIPLY:
        return a * b;
    case PY_DIVIDE:
        return a / b;
    case PY_FLOOR_DIVIDE:
        return copysign(round((a - float_modulo(a, b)) / b), a / b);
    case PY_MODULO:
        return float_modulo(a, b);
    default:
        if (!isfinite(pow(a, b)))
            sandbox_error(box, "the power is not a real number in range");
        return pow(a, b);
    }
}

static py_value calculate(sandbox *box, py_operator operation, py_value a, py_value b) {
    double x = moe_py_real(box, a), y = moe_py_real(box, b);
    if (y == 0 && operation >= PY_DIVIDE && operation <= PY_MODULO)
        sandbox_error(box, "division by zero");
    if (a.kind == PY_FLOAT || b.kind == PY_FLOAT || operation == PY_DIVIDE ||
        (operation == PY_POWER && y < 0))
        return py_float(float_result(box, operation, x, y));
    int64_t result;
    if (integer_overflows(operation, a.integer, b.integer, &result))
        sandbox_refuse(box, "computing with an integer past 64 bits");
    return py_int(result);
}

static bool is_extensible(py_value value) {
    return value.kind >= PY_STRING && value.kind <= PY_TUPLE;
}

static py_value add(sandbox *box, py_value a, py_value b) {
    if (a.kind == PY_UNDEFINED || b.kind == PY_UNDEFINED)
        moe_py_mismatch(box, "cannot add", a.kind == PY_UNDEFINED ? a : b);
    if (py_is_number(a) && py_is_number(b))
        return calculate(box, PY_ADD, a, b);
    if (a.kind != b.kind || !is_extensible(a))
        sandbox_error(box, "cannot add %s and %s", moe_py_type_name(a), moe_py_type_name(b));
    if (a.markup || b.markup) {
        a = moe_py_escape(box, a);
        b = moe_py_escape(box, b);
    }
    moe_py_append(box, &a, b);
    return a;
}

static py_value concatenate(sandbox *box, py_value a, py_value b) {
    a = moe_py_str(box, a);
    moe_py_append(box, &a, moe_py_str(box, b));
    a.markup = false;
    return a;
}

py_value moe_py_operate(sandbox *box, py_operator operation, py_value a, py_value b) {
    switch (operation) {
    case PY_ADD:
        return add(box, a, b);
    case PY_CONCATENATE:
        return concatenate(box, a, b);
    case PY_MULTIPLY:
        if (is_extensible(a))
            return moe_py_repeat(box, a, moe_py_whole(box, b));
        return is_extensible(b) ? moe_py_repeat(box, b, moe_py_whole(box, a))
                                : calculate(box, operation, a, b);
    case PY_MODULO:
        return a.kind == PY_STRING ? moe_py_percent(box, a, b) : calculate(box, operation, a, b);
    case PY_EQUAL:
    case PY_NOT_EQUAL:
        return py_bool(moe_py_equal(box, a, b) == (operation == PY_EQUAL));
    case PY_LESS:
    case PY_LESS_EQUAL:
        return py_bool(moe_py_less(box, a, b) ||
                       (operation == PY_LESS_EQUAL && moe_py_equal(box, a, b)));
    case PY_GREATER:
    case PY_GREATER_EQUAL:
        return moe_py_operate(box, operation == PY_GREATER ? PY_LESS : PY_LESS_EQUAL, b, a);
    case PY_IN:
    case PY_NOT_IN:
        return py_bool(moe_py_contains(box, b, a) == (operation == PY_IN));
    default:
        return calculate(box, operation, a, b);
    }
}

py_value moe_py_signed(sandbox *box, py_value number, bool minus) {
    return calculate(box, PY_MULTIPLY, number, py_int(minus ? -1 : 1));
}
