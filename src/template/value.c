#include "template/value.h"

#include <inttypes.h>

#include "template/compare.h"
#include "template/print.h"
#include "template/unicode.h"

// The size of the input, beside its text. Templates spend a loop or a macro's call on each
// container.
enum { VALUE_BYTES = 8, CONTAINER_BYTES = 80 };

// Only a value that ends at `used` may grow in place.
struct py_room {
    char *used, *end;
};

static size_t item_bytes(py_value value) {
    return value.kind == PY_STRING ? 1 : sizeof value * (value.kind == PY_DICT ? 2 : 1);
}

// Moves the value to new memory, with `spare` bytes behind it.
static void make_room(sandbox *box, py_value *value, size_t spare) {
    size_t held = value->length * item_bytes(*value);
    struct py_room *room = moe_sandbox_alloc(box, sizeof *room + held + spare, 1);
    char *start = (char *)(room + 1);
    memcpy(start, value->text, held);
    *room = (struct py_room){start + held, start + held + spare};
    value->text = start;
    value->room = room;
}

// An empty list or dict that takes `count` items without growing.
static py_value with_room(sandbox *box, py_kind kind, size_t count) {
    py_value value = py_empty(kind);
    make_room(box, &value, count * item_bytes(value));
    return value;
}

static void grow(sandbox *box, py_value *value, const void *items, size_t count) {
    size_t held = value->length * item_bytes(*value), added = count * item_bytes(*value);
    const struct py_room *room = value->room;
    if (!count)
        return;
    if (!room || room->used != value->text + held || (size_t)(room->end - room->used) < added)
        make_room(box, value, held + added + sizeof *value);
    memcpy(value->room->used, items, added);
    value->room->used += added;
    value->length += (uint32_t)count;
}

void moe_py_append(sandbox *box, py_value *value, py_value tail) {
    grow(box, value, tail.text, tail.length);
}

void moe_py_write(sandbox *box, py_value *string, const char *text) {
    grow(box, string, text, strlen(text));
}

void moe_py_push(sandbox *box, py_value *list, py_value item) {
    grow(box, list, &item, 1);
}

void moe_py_push_pair(sandbox *box, py_value *dict, py_value key, py_value value) {
    grow(box, dict, (py_value[]){key, value}, 1);
}

const py_value *moe_py_find(sandbox *box, py_value dict, py_value key) {
    if (key.kind == PY_LIST || key.kind == PY_DICT)
        moe_py_mismatch(box, "a key cannot be", key);
    for (size_t i = 0; i < dict.length; i++)
        if (moe_py_equal(box, py_key(dict, i), key))
            return &dict.items[2 * i + 1];
    return NULL;
}

void moe_py_store(sandbox *box, py_value *dict, py_value key, py_value value) {
    const py_value *slot = moe_py_find(box, *dict, key);
    if (slot)
        dict->cell[slot - dict->items] = value;
    else
        moe_py_push_pair(box, dict, key, value);
}

py_value moe_py_wrap(sandbox *box, py_kind kind, py_value contents) {
    py_value *cell = moe_sandbox_alloc(box, 1, sizeof *cell);
    *cell = contents;
    return (py_value){.kind = (uint8_t)kind, .cell = cell};
}

static py_value integer_from_json(sandbox *box, json_object *json) {
    uint64_t magnitude = json_object_get_uint64(json);
    if (magnitude <= INT64_MAX)
        return py_int(json_object_get_int64(json));
    py_value digits = py_text("");
    moe_py_printf(box, &digits, "%" PRIu64, magnitude);
    return py_as(PY_LONG, digits);
}

static py_value container_from_json(sandbox *box, json_object *json) {
    bool list = json_object_is_type(json, json_type_array);
    size_t count = list ? moe_json_length(json) : (size_t)json_object_object_length(json);
    box->input += CONTAINER_BYTES + count * VALUE_BYTES;
    py_value result = with_room(box, list ? PY_LIST : PY_DICT, count);
    moe_sandbox_enter(box);
    if (list) {
        for (size_t i = 0; i < count; i++)
            moe_py_push(box, &result, moe_py_from_json(box, json_object_array_get_idx(json, i)));
    } else {
        json_object_object_foreach(json, key, member) {
            box->input += strlen(key);
            moe_py_push_pair(box, &result, py_text(key), moe_py_from_json(box, member));
        }
    }
    sandbox_leave(box);
    return result;
}

py_value moe_py_from_json(sandbox *box, json_object *json) {
    box->input += (size_t)json_object_get_string_len(json);
    switch (json_object_get_type(json)) {
    case json_type_null:
        return py_empty(PY_NONE);
    case json_type_boolean:
        return py_bool(json_object_get_boolean(json));
    case json_type_int:
        return integer_from_json(box, json);
    case json_type_double:
        return py_float(json_object_get_double(json));
    case json_type_string:
        return py_string(json_object_get_string(json), (size_t)json_object_get_string_len(json));
    default:
        return container_from_json(box, json);
    }
}

const char *moe_py_type_name(py_value value) {
    static const char *const names[] = {
        [PY_ABSENT] = "nothing",
        [PY_UNDEFINED] = "an undefined value",
        [PY_NONE] = "none",
        [PY_BOOL] = "a boolean",
        [PY_INT] = "an integer",
        [PY_FLOAT] = "a float",
        [PY_LONG] = "an integer past 64 bits",
        [PY_STRING] = "a string",
        [PY_LIST] = "a list",
        [PY_TUPLE] = "a tuple",
        [PY_RANGE] = "a range",
        [PY_VIEW] = "a view of a mapping",
        [PY_DICT] = "a mapping",
        [PY_GENERATOR] = "a generator",
        [PY_NAMESPACE] = "a namespace",
        [PY_LOOP] = "a loop",
        [PY_MACRO] = "a macro",
        [PY_BUILTIN] = "a function",
    };
    return names[value.kind];
}

void moe_py_mismatch(sandbox *box, const char *action, py_value value) {
    if (value.kind == PY_UNDEFINED)
        sandbox_error(box, "'%.*s' is undefined", PY_SHOWN(value));
    if (value.kind == PY_LONG)
        sandbox_refuse(box, "computing with an integer past 64 bits");
    sandbox_error(box, "%s %s", action, moe_py_type_name(value));
}

int64_t moe_py_whole(sandbox *box, py_value value) {
    if (!py_is_whole(value))
        moe_py_mismatch(box, "an integer is expected, not", value);
    return value.integer;
}

double moe_py_real(sandbox *box, py_value value) {
    if (value.kind != PY_FLOAT && !py_is_whole(value))
        moe_py_mismatch(box, "a number is expected, not", value);
    return value.kind == PY_FLOAT ? value.real : (double)value.integer;
}

py_value moe_py_need_string(sandbox *box, py_value value) {
    if (value.kind != PY_STRING)
        moe_py_mismatch(box, "a string is expected, not", value);
    return value;
}

bool moe_py_truth(py_value value) {
    if (py_is_whole(value))
        return value.integer != 0;
    if (value.kind == PY_FLOAT)
        return value.real != 0;
    return py_is_sized(value) ? value.length > 0 : value.kind > PY_NONE;
}

py_value moe_py_iterate(sandbox *box, py_value value) {
    py_value items = py_empty(PY_LIST);
    if (value.kind >= PY_LIST && value.kind <= PY_VIEW) {
        items = py_as(PY_LIST, value);
    } else if (value.kind == PY_STRING) {
        for (size_t start = 0, end = 0; start < value.length; start = end) {
            moe_py_next_char(box, value, &end);
            moe_py_push(box, &items, py_string(value.text + start, end - start));
        }
    } else if (value.kind == PY_DICT) {
        for (size_t i = 0; i < value.length; i++)
            moe_py_push(box, &items, py_key(value, i));
    } else if (value.kind == PY_GENERATOR) {
        items = *value.cell;
        value.cell->length = 0;
    } else if (value.kind != PY_UNDEFINED) {
        moe_py_mismatch(box, "cannot iterate over", value);
    }
    return items;
}

void moe_py_put_back(py_value source, py_value items, size_t taken) {
    if (source.kind == PY_GENERATOR)
        *source.cell = py_part(items, taken, items.length);
}

py_value moe_py_pairs(sandbox *box, py_value dict) {
    if (dict.kind != PY_DICT)
        moe_py_mismatch(box, "a mapping is expected, not", dict);
    py_value pairs = with_room(box, PY_LIST, dict.length);
    for (size_t i = 0; i < dict.length; i++)
        moe_py_push(box, &pairs,
                    (py_value){.kind = PY_TUPLE, .length = 2, .items = &dict.items[2 * i]});
    return pairs;
}
