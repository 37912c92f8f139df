#include "template/compare.h"

#include "base/numbers.h"
#include "template/str.h"

// Wide enough, on the systems that have it, to compare an integer with a float exactly.
static long double exact(sandbox *box, py_value number) {
    return py_is_whole(number) ? (long double)number.integer : moe_py_real(box, number);
}

static size_t equal_prefix(sandbox *box, py_value a, py_value b) {
    size_t count = 0;
    moe_sandbox_enter(box);
    while (count < moe_min(a.length, b.length) && moe_py_equal(box, a.items[count], b.items[count]))
        count++;
    sandbox_leave(box);
    return count;
}

static bool dict_within(sandbox *box, py_value a, py_value b) {
    bool within = true;
    moe_sandbox_enter(box);
    for (size_t i = 0; within && i < a.length; i++) {
        const py_value *other = moe_py_find(box, b, py_key(a, i));
        within = other && moe_py_equal(box, py_entry(a, i), *other);
    }
    sandbox_leave(box);
    return within;
}

bool moe_py_equal(sandbox *box, py_value a, py_value b) {
    moe_sandbox_spend(box, 1);
    if (py_is_number(a) && py_is_number(b))
        return exact(box, a) == exact(box, b);
    if (a.kind != b.kind || (py_is_sized(a) && a.length != b.length))
        return false;
    switch (a.kind) {
    case PY_UNDEFINED:
    case PY_NONE:
        return true;
    case PY_STRING:
        moe_sandbox_spend(box, a.length / PY_BYTES_PER_STEP);
        return py_same_text(a, b);
    case PY_LIST:
    case PY_TUPLE:
    case PY_RANGE:
        return equal_prefix(box, a, b) == a.length;
    case PY_DICT:
        return dict_within(box, a, b);
    case PY_VIEW:
    case PY_BUILTIN:
        sandbox_refuse(box, "comparing %s", moe_py_type_name(a));
    default:
        return a.object == b.object;
    }
}

bool moe_py_less(sandbox *box, py_value a, py_value b) {
    moe_sandbox_spend(box, 1);
    if (py_is_number(a) && py_is_number(b))
        return exact(box, a) < exact(box, b);
    if (a.kind != b.kind || a.kind < PY_STRING || a.kind > PY_TUPLE)
        sandbox_error(box, "cannot order %s and %s", moe_py_type_name(a), moe_py_type_name(b));
    size_t common = moe_min(a.length, b.length);
    if (a.kind == PY_STRING) {
        moe_sandbox_spend(box, common / PY_BYTES_PER_STEP);
        int order = memcmp(a.text, b.text, common); // UTF-8 sorts as its code points do
        return order ? order < 0 : a.length < b.length;
    }
    size_t at = equal_prefix(box, a, b);
    moe_sandbox_enter(box);
    bool less = at < common ? moe_py_less(box, a.items[at], b.items[at]) : a.length < b.length;
    sandbox_leave(box);
    return less;
}

bool moe_py_contains(sandbox *box, py_value container, py_value item) {
    if (container.kind == PY_STRING)
        return moe_py_search(box, container, moe_py_need_string(box, item), 0) != PY_NOT_FOUND;
    if (container.kind == PY_DICT)
        return moe_py_find(box, container, item) != NULL;
    py_value items = moe_py_iterate(box, container);
    for (size_t i = 0; i < items.length; i++) {
        if (moe_py_equal(box, items.items[i], item)) {
            moe_py_put_back(container, items, i + 1);
            return true;
        }
    }
    return false;
}

// A merge sort of its own, since a comparison may throw and qsort would then leak.
static void sort(sandbox *box, size_t *order, size_t *spare, size_t count, const py_value *keys,
                 bool reverse) {
    if (count < 2)
        return;
    size_t half = count / 2, left = 0, right = half;
    sort(box, order, spare, half, keys, reverse);
    sort(box, order + half, spare, count - half, keys, reverse);
    for (size_t i = 0; i < count; i++) {
        bool from_right = left == half;
        if (left < half && right < count) {
            py_value first = keys[order[left]], second = keys[order[right]];
            from_right =
                reverse ? moe_py_less(box, first, second) : moe_py_less(box, second, first);
        }
        spare[i] = order[from_right ? right++ : left++];
    }
    memcpy(order, spare, count * sizeof *order);
}

py_value moe_py_sorted(sandbox *box, py_value items, py_value keys, bool reverse) {
    size_t *order = moe_sandbox_alloc(box, items.length, 2 * sizeof *order);
    for (size_t i = 0; i < items.length; i++)
        order[i] = i;
    sort(box, order, order + items.length, items.length, keys.items, reverse);
    py_value sorted = py_empty(PY_LIST);
    for (size_t i = 0; i < items.length; i++)
        moe_py_push(box, &sorted, items.items[order[i]]);
    return sorted;
}
