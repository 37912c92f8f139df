// Filters, tests, methods and global functions: how they are found and called.
#pragma once

#include "template/value.h"

typedef struct {
    py_value values;   // a tuple
    py_value keywords; // a dict
} jinja_arguments;

// What a builtin is handed.
typedef struct {
    sandbox *box;
    py_value self;     // the value that is filtered or tested, or whose method this is
    py_value given[4]; // by parameter; absent where left out
    jinja_arguments all;
    int variant;
} jinja_call;

typedef struct {
    const char *name;
    py_value (*run)(const jinja_call *call);
    // Names with spaces between; optional ones end in '?'. "*" takes anything, in `all`.
    const char *parameters;
    int variant; // lets one function serve several builtins
} jinja_builtin;

// Each is NULL if there is none of that name.
const jinja_builtin *moe_jinja_filter(py_value name);
const jinja_builtin *moe_jinja_sequence_filter(py_value name);
const jinja_builtin *moe_jinja_test(py_value name);
const jinja_builtin *moe_jinja_function(py_value name);
const jinja_builtin *moe_jinja_method(py_value self, py_value name);

// For a name that is none of the methods above: undefined if the sandbox hides that attribute,
// a refusal if Python has it, and otherwise absent.
py_value moe_jinja_other_attribute(sandbox *box, py_value self, py_value name);

// A table ends in an entry without a name.
const jinja_builtin *moe_jinja_look_up(const jinja_builtin *table, py_value name);
// `words` are separated by spaces.
bool moe_jinja_is_among(py_value name, const char *words);

// Passes on the result of a look-up, or throws with the name; `what` is "filter" or "test".
const jinja_builtin *moe_jinja_require(sandbox *box, const jinja_builtin *builtin, const char *what,
                                       py_value name);

py_value moe_jinja_invoke(sandbox *box, const jinja_builtin *builtin, py_value self,
                          jinja_arguments arguments);

// A builtin as a value, to call later.
typedef struct {
    const jinja_builtin *builtin;
    py_value self;
} jinja_bound;
py_value moe_jinja_bind(sandbox *box, const jinja_builtin *builtin, py_value self);
