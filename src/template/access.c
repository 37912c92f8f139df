#include "template/access.h"

#include "template/builtins.h"
#include "template/evaluator.h"
#include "template/str.h"
#include "template/unicode.h"

static py_value missing(py_value key) {
    return key.kind == PY_STRING ? py_as(PY_UNDEFINED, key) : py_undefined("the item");
}

// Python's getattr; absent if there is no such attribute.
static py_value own_attribute(sandbox *box, py_value value, py_value name) {
    const jinja_builtin *method = moe_jinja_method(value, name);
    if (method)
        return moe_jinja_bind(box, method, value);
    if (value.kind == PY_LOOP)
        return moe_jinja_loop_attribute(box, value.object, name);
    if (value.kind == PY_NAMESPACE) {
        const py_value *member = moe_py_find(box, *value.cell, name);
        return member ? *member : (py_value){0};
    }
    return moe_jinja_other_attribute(box, value, name);
}

// Python's getitem; absent if there is no such item.
static py_value own_item(sandbox *box, py_value value, py_value key) {
    if (value.kind == PY_UNDEFINED)
        moe_py_mismatch(box, "cannot index", value);
    if (value.kind == PY_DICT && key.kind != PY_LIST && key.kind != PY_DICT) {
        const py_value *member = moe_py_find(box, value, key);
        return member ? *member : (py_value){0};
    }
    if (!py_is_indexed(value) || !py_is_whole(key))
        return (py_value){0};
    int64_t index = key.integer + (key.integer < 0 ? (int64_t)moe_py_length(box, value) : 0);
    if (index < 0 || index >= value.length)
        return (py_value){0};
    if (value.kind != PY_STRING)
        return value.items[index];
    size_t start = moe_py_advance(box, value, 0, (size_t)index);
    return start < value.length ? py_part(value, start, moe_py_advance(box, value, start, 1))
                                : (py_value){0};
}

py_value moe_jinja_attribute(sandbox *box, py_value value, py_value name) {
    py_value found = own_attribute(box, value, name);
    return found.kind != PY_ABSENT ? found : py_or(own_item(box, value, name), missing(name));
}

py_value moe_jinja_item(sandbox *box, py_value value, py_value key) {
    py_value found = own_item(box, value, key);
    if (found.kind == PY_ABSENT && key.kind == PY_STRING)
        found = own_attribute(box, value, key);
    return py_or(found, missing(key));
}

static int64_t slice_bound(sandbox *box, py_value bound, int64_t length, bool backwards,
                           bool is_start) {
    int64_t lowest = backwards ? -1 : 0, highest = lowest + length;
    if (!py_given(bound))
        return is_start == backwards ? highest : lowest;
    int64_t index = moe_py_whole(box, bound);
    index += index < 0 ? length : 0;
    return index < lowest ? lowest : index > highest ? highest : index;
}

py_value moe_jinja_slice(sandbox *box, py_value value, py_value start, py_value stop,
                         py_value step) {
    if (!py_is_indexed(value))
        moe_py_mismatch(box, "cannot slice", value);
    int64_t stride = py_given(step) ? moe_py_whole(box, step) : 1;
    if (stride == 0)
        sandbox_error(box, "a slice's step cannot be zero");
    int64_t length = (int64_t)moe_py_length(box, value);
    int64_t first = slice_bound(box, start, length, stride < 0, true);
    int64_t end = slice_bound(box, stop, length, stride < 0, false);
    if (stride == 1) {
        size_t from = (size_t)first, count = end > first ? (size_t)(end - first) : 0;
        if (value.kind != PY_STRING)
            return py_part(value, from, from + count);
        from = moe_py_advance(box, value, 0, from);
        return py_part(value, from, moe_py_advance(box, value, from, count));
    }
    py_value items = moe_py_iterate(box, value), out = py_part(value, 0, 0);
    stride = stride > length ? length + 1 : stride < -length ? -length - 1 : stride;
    for (int64_t i = first; stride > 0 ? i < end : i > end; i += stride)
        (value.kind == PY_STRING ? moe_py_append : moe_py_push)(box, &out, items.items[i]);
    return out;
}

static py_value path_key(py_value part) {
    int64_t index = 0;
    for (size_t i = 0; i < part.length; i++) {
        if (part.text[i] < '0' || part.text[i] > '9' || i > 17)
            return part;
        index = index * 10 + (part.text[i] - '0');
    }
    return part.length ? py_int(index) : part;
}

py_value moe_jinja_follow(sandbox *box, py_value value, py_value path, py_value fallback) {
    for (size_t start = 0, dot = 0; py_given(path) && dot != PY_NOT_FOUND; start = dot + 1) {
        py_value key = path;
        dot = PY_NOT_FOUND;
        if (path.kind == PY_STRING) {
            dot = moe_py_search(box, path, py_text("."), start);
            key = path_key(py_part(path, start, dot == PY_NOT_FOUND ? path.length : dot));
        }
        value = moe_jinja_item(box, value, key);
        if (value.kind == PY_UNDEFINED && py_given(fallback))
            value = fallback;
    }
    return value;
}
