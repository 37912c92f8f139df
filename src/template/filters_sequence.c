// Filters of sequences and mappings.
#include "template/access.h"
#include "template/builtins.h"
#include "template/compare.h"
#include "template/operators.h"
#include "template/print.h"
#include "template/str.h"
#include "template/unicode.h"

static py_value list(const jinja_call *call) {
    return moe_py_iterate(call->box, call->self);
}

static py_value length(const jinja_call *call) {
    return py_int((int64_t)moe_py_length(call->box, call->self));
}

static py_value first(const jinja_call *call) {
    py_value items = list(call);
    if (!items.length)
        return py_undefined("the first item");
    moe_py_put_back(call->self, items, 1);
    return items.items[0];
}

static py_value last(const jinja_call *call) {
    if (call->self.kind == PY_GENERATOR)
        moe_py_mismatch(call->box, "there is no last item of", call->self);
    py_value items = list(call);
    return items.length ? items.items[items.length - 1] : py_undefined("the last item");
}

static py_value reverse(const jinja_call *call) {
    if (call->self.kind == PY_STRING)
        return moe_py_reversed(call->box, call->self);
    py_value items = moe_py_reversed(call->box, list(call));
    return call->self.kind == PY_GENERATOR ? items : moe_py_wrap(call->box, PY_GENERATOR, items);
}

static py_value pairs(const jinja_call *call) {
    py_value dict = call->self.kind == PY_UNDEFINED ? py_empty(PY_DICT) : call->self;
    return moe_py_wrap(call->box, PY_GENERATOR, moe_py_pairs(call->box, dict));
}

// What each item holds at `path`; strings in lower case unless `keep_case`.
static py_value keys_of(sandbox *box, py_value items, py_value path, bool keep_case) {
    py_value keys = py_empty(PY_LIST);
    for (size_t i = 0; i < items.length; i++) {
        py_value key = moe_jinja_follow(box, items.items[i], path, (py_value){0});
        bool fold = !keep_case && key.kind == PY_STRING;
        moe_py_push(box, &keys, fold ? moe_py_change_case(box, key, PY_LOWER) : key);
    }
    return keys;
}

static py_value join(const jinja_call *call) {
    sandbox *box = call->box;
    py_value parts = keys_of(box, list(call), call->given[1], true);
    for (size_t i = 0; i < parts.length; i++)
        parts.cell[i] = moe_py_str(box, parts.items[i]);
    return moe_py_join(box, moe_py_str(box, py_or(call->given[0], py_text(""))), parts);
}

static py_value sum(const jinja_call *call) {
    py_value terms = keys_of(call->box, list(call), call->given[0], true);
    py_value total = py_or(call->given[1], py_int(0));
    for (size_t i = 0; i < terms.length; i++)
        total = moe_py_operate(call->box, PY_ADD, total, terms.items[i]);
    return total;
}

static py_value sort(const jinja_call *call) {
    sandbox *box = call->box;
    py_value items = list(call), path = call->given[2];
    if (path.kind == PY_STRING && moe_py_contains(box, path, py_text(",")))
        sandbox_refuse(box, "sorting by several attributes");
    py_value keys = keys_of(box, items, path, moe_py_truth(call->given[1]));
    // jinja2 compares lists of keys, so equal keys need no order of their own.
    py_value lists = py_empty(PY_LIST);
    for (size_t i = 0; i < keys.length; i++)
        moe_py_push(box, &lists, py_part(keys, i, i + 1));
    return moe_py_sorted(box, items, lists, moe_py_truth(call->given[0]));
}

static py_value sort_dict(const jinja_call *call) {
    sandbox *box = call->box;
    py_value by = moe_py_need_string(box, py_or(call->given[1], py_text("key")));
    if (!py_spells(by, "key") && !py_spells(by, "value"))
        sandbox_error(box, "'dictsort' sorts by key or by value");
    py_value items = moe_py_pairs(box, call->self);
    py_value keys =
        keys_of(box, items, py_int(py_spells(by, "value")), moe_py_truth(call->given[0]));
    return moe_py_sorted(box, items, keys, moe_py_truth(call->given[2]));
}

static py_value unique(const jinja_call *call) {
    sandbox *box = call->box;
    py_value items = list(call), seen = py_empty(PY_DICT), out = py_empty(PY_LIST);
    py_value keys = keys_of(box, items, call->given[1], moe_py_truth(call->given[0]));
    for (size_t i = 0; i < items.length; i++) {
        moe_py_store(box, &seen, keys.items[i], keys.items[i]);
        if (seen.length > out.length)
            moe_py_push(box, &out, items.items[i]);
    }
    return moe_py_wrap(box, PY_GENERATOR, out);
}

static py_value extreme(const jinja_call *call) {
    py_value items = list(call);
    py_value keys = keys_of(call->box, items, call->given[1], moe_py_truth(call->given[0]));
    size_t best = 0;
    for (size_t i = 1; i < items.length; i++)
        if (moe_py_operate(call->box, (py_operator)call->variant, keys.items[i], keys.items[best])
                .integer)
            best = i;
    return items.length ? items.items[best] : py_undefined("the extreme of no items");
}

// map and select take any false value, even none, as empty.
static py_value items_if_any(const jinja_call *call) {
    return moe_py_truth(call->self) ? list(call) : py_empty(PY_LIST);
}

// Applies the filter or test that the argument at `index` names, with the arguments after it.
static py_value apply_named(const jinja_call *call, size_t index, bool test, py_value item) {
    py_value values = call->all.values, name = moe_py_need_string(call->box, values.items[index]);
    const jinja_builtin *builtin =
        moe_jinja_require(call->box, (test ? moe_jinja_test : moe_jinja_filter)(name),
                          test ? "test" : "filter", name);
    jinja_arguments rest = {py_part(values, index + 1, values.length), call->all.keywords};
    return moe_jinja_invoke(call->box, builtin, item, rest);
}

static py_value map(const jinja_call *call) {
    sandbox *box = call->box;
    py_value items = items_if_any(call), out = py_empty(PY_LIST), keywords = call->all.keywords;
    const py_value *path = moe_py_find(box, keywords, py_text("attribute"));
    const py_value *fallback = moe_py_find(box, keywords, py_text("default"));
    for (size_t i = 0; i < items.length; i++) {
        if (call->all.values.length)
            moe_py_push(box, &out, apply_named(call, 0, false, items.items[i]));
        else if (path && keywords.length == (fallback ? 2 : 1))
            moe_py_push(
                box, &out,
                moe_jinja_follow(box, items.items[i], *path, fallback ? *fallback : (py_value){0}));
        else
            sandbox_error(box, "'map' takes a filter or an attribute");
    }
    return moe_py_wrap(box, PY_GENERATOR, out);
}

enum { BY_ATTRIBUTE = 1, REJECT = 2 };

static py_value select_items(const jinja_call *call) {
    sandbox *box = call->box;
    py_value items = items_if_any(call), out = py_empty(PY_LIST), values = call->all.values;
    size_t test_at = call->variant & BY_ATTRIBUTE ? 1 : 0;
    moe_sandbox_spend(box, items.length);
    for (size_t i = 0; i < items.length; i++) {
        if (values.length < test_at)
            sandbox_error(box, "the attribute to select by is missing");
        py_value outcome = items.items[i];
        if (test_at)
            outcome = moe_jinja_follow(box, outcome, values.items[0], (py_value){0});
        if (values.length > test_at)
            outcome = apply_named(call, test_at, true, outcome);
        if (moe_py_truth(outcome) == !(call->variant & REJECT))
            moe_py_push(box, &out, items.items[i]);
    }
    return moe_py_wrap(box, PY_GENERATOR, out);
}

const jinja_builtin *moe_jinja_sequence_filter(py_value name) {
    static const jinja_builtin filters[] = {
        {"list", list, "", 0},
        {"length", length, "", 0},
        {"count", length, "", 0},
        {"first", first, "", 0},
        {"last", last, "", 0},
        {"reverse", reverse, "", 0},
        {"items", pairs, "", 0},
        {"join", join, "d? attribute?", 0},
        {"sum", sum, "attribute? start?", 0},
        {"sort", sort, "reverse? case_sensitive? attribute?", 0},
        {"dictsort", sort_dict, "case_sensitive? by? reverse?", 0},
        {"unique", unique, "case_sensitive? attribute?", 0},
        {"min", extreme, "case_sensitive? attribute?", PY_LESS},
        {"max", extreme, "case_sensitive? attribute?", PY_GREATER},
        {"map", map, "*", 0},
        {"select", select_items, "*", 0},
        {"reject", select_items, "*", REJECT},
        {"selectattr", select_items, "*", BY_ATTRIBUTE},
        {"rejectattr", select_items, "*", BY_ATTRIBUTE | REJECT},
        {0},
    };
    return moe_jinja_look_up(filters, name);
}
