// The syntax tree.
#pragma once

#include "template/builtins.h"
#include "template/operators.h"

typedef enum {
    // Expressions
    NODE_LITERAL,   // value
    NODE_NAME,      // value
    NODE_LIST,      // items
    NODE_TUPLE,     // items
    NODE_DICT,      // items: pairs
    NODE_PAIR,      // left: right; also a keyword argument, a parameter or a binding of `with`
    NODE_ATTRIBUTE, // left.value
    NODE_ITEM,      // left[right]
    NODE_SLICE,     // left[items]: start, stop and step
    NODE_CALL,      // left(items)
    NODE_FILTER,    // left | value(items)
    NODE_TEST,      // left is value(items)
    NODE_NOT,       // left
    NODE_AND,       // left, right
    NODE_OR,        // left, right
    NODE_MINUS,     // left
    NODE_PLUS,      // left
    NODE_BINARY,    // left, then items that each hold an operation and a right
    NODE_COMPARE,   // the same, chained as in a < b < c
    NODE_CHOICE,    // left if condition else right
    NODE_CAPTURE,   // the text that body writes
    NODE_MACRO,     // value(items: parameters) body
    // Statements
    NODE_PRINT, // left
    NODE_IF,    // items: branches, each with a body and, but for else, a condition
    NODE_FOR,   // for left in right if condition: body, else otherwise
    NODE_SET,   // left = right
    NODE_WITH,  // items: bindings; body
    NODE_BREAK,
    NODE_CONTINUE,
} jinja_node_kind;

// The special names that a macro's body mentions, and so accepts.
enum { USES_VARARGS = 1, USES_KWARGS = 2, USES_CALLER = 4 };

static inline unsigned special_name(py_value name) {
    return py_spells(name, "varargs")  ? USES_VARARGS
           : py_spells(name, "kwargs") ? USES_KWARGS
           : py_spells(name, "caller") ? USES_CALLER
                                       : 0;
}

typedef struct jinja_node {
    jinja_node_kind kind;
    unsigned line;
    py_operator operation;
    unsigned uses;
    py_value value;
    const jinja_builtin *builtin; // NULL for one that is refused, if the rendering gets there
    const struct jinja_node *left, *right, *condition;
    const struct jinja_node *items, *body, *otherwise; // lists, linked by `next`
    const struct jinja_node *next;
} jinja_node;
