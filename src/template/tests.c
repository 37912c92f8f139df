// What may follow `is`.
#include "template/builtins.h"
#include "template/compare.h"
#include "template/operators.h"
#include "template/print.h"
#include "template/unicode.h"

#define KIND(name) (1 << PY_##name)
enum {
    SEQUENCES =
        KIND(UNDEFINED) | KIND(STRING) | KIND(LIST) | KIND(TUPLE) | KIND(RANGE) | KIND(DICT),
    ITERABLES = SEQUENCES | KIND(VIEW) | KIND(GENERATOR) | KIND(LOOP),
    CALLABLES = KIND(UNDEFINED) | KIND(LOOP) | KIND(MACRO) | KIND(BUILTIN),
    INTEGERS = KIND(INT) | KIND(LONG),
};

static py_value has_kind(const jinja_call *call) {
    return py_bool(call->variant & 1 << call->self.kind);
}

static py_value is_boolean(const jinja_call *call) {
    return py_bool(call->self.kind == PY_BOOL && call->self.integer == call->variant);
}

static py_value is_escaped(const jinja_call *call) {
    return py_bool(call->self.markup);
}

static py_value has_remainder(const jinja_call *call) {
    py_value divisor = py_or(call->given[0], py_int(2));
    py_value rest = moe_py_operate(call->box, PY_MODULO, call->self, divisor);
    return py_bool(moe_py_equal(call->box, rest, py_int(call->variant)));
}

static py_value compares(const jinja_call *call) {
    return moe_py_operate(call->box, (py_operator)call->variant, call->self, call->given[0]);
}

static py_value has_case(const jinja_call *call) {
    py_value text = moe_py_str(call->box, call->self);
    py_case same = (py_case)call->variant, other = same == PY_LOWER ? PY_UPPER : PY_LOWER;
    return py_bool(py_same_text(text, moe_py_change_case(call->box, text, same)) &&
                   !py_same_text(text, moe_py_change_case(call->box, text, other)));
}

// Identity is an accident of the interpreter but for none, true and false.
static py_value is_same(const jinja_call *call) {
    py_value a = call->self, b = call->given[0];
    if (a.kind == b.kind && a.kind != PY_NONE && a.kind != PY_BOOL)
        sandbox_refuse(call->box, "the test 'sameas' on %s", moe_py_type_name(a));
    return py_bool(a.kind == b.kind && moe_py_equal(call->box, a, b));
}

const jinja_builtin *moe_jinja_test(py_value name) {
    static const jinja_builtin tests[] = {
        {"defined", has_kind, "", ~KIND(UNDEFINED)},
        {"undefined", has_kind, "", KIND(UNDEFINED)},
        {"none", has_kind, "", KIND(NONE)},
        {"boolean", has_kind, "", KIND(BOOL)},
        {"integer", has_kind, "", INTEGERS},
        {"float", has_kind, "", KIND(FLOAT)},
        {"number", has_kind, "", INTEGERS | KIND(BOOL) | KIND(FLOAT)},
        {"string", has_kind, "", KIND(STRING)},
        {"mapping", has_kind, "", KIND(DICT)},
        {"sequence", has_kind, "", SEQUENCES},
        {"iterable", has_kind, "", ITERABLES},
        {"callable", has_kind, "", CALLABLES},
        {"true", is_boolean, "", true},
        {"false", is_boolean, "", false},
        {"escaped", is_escaped, "", 0},
        {"even", has_remainder, "", 0},
        {"odd", has_remainder, "", 1},
        {"divisibleby", has_remainder, "num", 0},
        {"lower", has_case, "", PY_LOWER},
        {"upper", has_case, "", PY_UPPER},
        {"sameas", is_same, "other", 0},
        {"in", compares, "seq", PY_IN},
        {"==", compares, "other", PY_EQUAL},
        {"eq", compares, "other", PY_EQUAL},
        {"equalto", compares, "other", PY_EQUAL},
        {"!=", compares, "other", PY_NOT_EQUAL},
        {"ne", compares, "other", PY_NOT_EQUAL},
        {"<", compares, "other", PY_LESS},
        {"lt", compares, "other", PY_LESS},
        {"lessthan", compares, "other", PY_LESS},
        {"<=", compares, "other", PY_LESS_EQUAL},
        {"le", compares, "other", PY_LESS_EQUAL},
        {">", compares, "other", PY_GREATER},
        {"gt", compares, "other", PY_GREATER},
        {"greaterthan", compares, "other", PY_GREATER},
        {">=", compares, "other", PY_GREATER_EQUAL},
        {"ge", compares, "other", PY_GREATER_EQUAL},
        {0},
    };
    return moe_jinja_look_up(tests, name);
}
