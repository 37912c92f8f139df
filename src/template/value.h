// The Python values that a template sees. They are passed by copy; what they point at lives in the
// sandbox and, but for namespaces, loops and generators, never changes.
#pragma once

#include <string.h>

#include "base/json.h"
#include "template/sandbox.h"

typedef enum {
    PY_ABSENT,    // an argument that was left out; templates never see it
    PY_UNDEFINED, // text: the name that was looked up
    PY_NONE,
    PY_BOOL,
    PY_INT,
    PY_FLOAT,
    PY_LONG, // text: the digits of a JSON integer past int64_t, which can only be printed
    PY_STRING,
    PY_LIST,
    PY_TUPLE,
    PY_RANGE,
    PY_VIEW,      // of a dict's keys, values or items
    PY_DICT,      // items: key, value, key, value...
    PY_GENERATOR, // cell: the list of what is left
    PY_NAMESPACE, // cell: a dict
    PY_LOOP,
    PY_MACRO,
    PY_BUILTIN,
} py_kind;

typedef struct py_value {
    uint8_t kind;
    bool markup;     // a string marked safe, which escapes what is added to it
    uint32_t length; // bytes, items or pairs; the sandbox's memory limit keeps it in range
    union {
        int64_t integer;
        double real;
        const char *text; // UTF-8, not terminated
        const struct py_value *items;
        struct py_value *cell;
        void *object;
    };
    struct py_room *room; // spare memory behind the text or items, or NULL
} py_value;

// For "%.*s" in a message.
#define PY_SHOWN(string) (int)((string).length < 600 ? (string).length : 600), (string).text

static inline py_value py_empty(py_kind kind) {
    static const py_value nothing[1];
    return (py_value){.kind = (uint8_t)kind, .items = nothing};
}
static inline py_value py_bool(bool truth) {
    return (py_value){.kind = PY_BOOL, .integer = truth};
}
static inline py_value py_int(int64_t integer) {
    return (py_value){.kind = PY_INT, .integer = integer};
}
static inline py_value py_float(double real) {
    return (py_value){.kind = PY_FLOAT, .real = real};
}
static inline py_value py_string(const char *text, size_t length) {
    return (py_value){.kind = PY_STRING, .length = (uint32_t)length, .text = text};
}
static inline py_value py_text(const char *text) {
    return py_string(text, strlen(text));
}
static inline py_value py_as(py_kind kind, py_value value) {
    value.kind = (uint8_t)kind;
    return value;
}
static inline py_value py_undefined(const char *name) {
    return py_as(PY_UNDEFINED, py_text(name));
}
static inline py_value py_or(py_value argument, py_value fallback) {
    return argument.kind == PY_ABSENT ? fallback : argument;
}
static inline bool py_given(py_value argument) {
    return argument.kind != PY_ABSENT && argument.kind != PY_NONE;
}
static inline bool py_is_whole(py_value value) {
    return value.kind == PY_INT || value.kind == PY_BOOL;
}
static inline bool py_is_number(py_value value) {
    return value.kind >= PY_BOOL && value.kind <= PY_LONG;
}
static inline bool py_is_indexed(py_value value) {
    return value.kind >= PY_STRING && value.kind <= PY_RANGE;
}
static inline bool py_is_sized(py_value value) {
    return value.kind >= PY_STRING && value.kind <= PY_DICT;
}
static inline bool py_same_text(py_value a, py_value b) {
    return a.length == b.length && memcmp(a.text, b.text, a.length) == 0;
}
static inline bool py_spells(py_value string, const char *text) {
    return py_same_text(string, py_text(text));
}
static inline py_value py_key(py_value dict, size_t index) {
    return dict.items[2 * index];
}
static inline py_value py_entry(py_value dict, size_t index) {
    return dict.items[2 * index + 1];
}

// Bytes of a string or items of a sequence, without a copy.
static inline py_value py_part(py_value value, size_t start, size_t end) {
    if (value.kind == PY_STRING)
        value.text += start;
    else
        value.items += start;
    value.length = (uint32_t)(end - start);
    return value;
}

// These grow a value in amortized constant time, and leave its other copies as they were. That
// keeps a template that gathers its output with `ns.text = ns.text + part` linear.
void moe_py_append(sandbox *box, py_value *value, py_value tail); // of the same kind
void moe_py_write(sandbox *box, py_value *string, const char *text);
void moe_py_push(sandbox *box, py_value *list, py_value item);
void moe_py_push_pair(sandbox *box, py_value *dict, py_value key, py_value value); // a new key

// Sets a key in place, so only for a dict that has no other copies.
void moe_py_store(sandbox *box, py_value *dict, py_value key, py_value value);
const py_value *moe_py_find(sandbox *box, py_value dict, py_value key);

// A generator over a list, or a namespace over a dict.
py_value moe_py_wrap(sandbox *box, py_kind kind, py_value contents);
py_value moe_py_from_json(sandbox *box, json_object *json);

const char *moe_py_type_name(py_value value);
// Throws "`action` TYPE", or for an undefined value, its name.
_Noreturn void moe_py_mismatch(sandbox *box, const char *action, py_value value);

// The value as that type, or an error.
int64_t moe_py_whole(sandbox *box, py_value value);
double moe_py_real(sandbox *box, py_value value);
py_value moe_py_need_string(sandbox *box, py_value value);

bool moe_py_truth(py_value value);

// The list that iteration gives. It uses a generator up; one who stops early puts the rest back.
py_value moe_py_iterate(sandbox *box, py_value value);
void moe_py_put_back(py_value source, py_value items, size_t taken);

// A dict's (key, value) tuples.
py_value moe_py_pairs(sandbox *box, py_value dict);
