#include "template/evaluator.h"

typedef struct {
    const jinja_node *node;
    const jinja_scope *scope; // where it was defined
} closure;

py_value moe_jinja_macro(sandbox *box, const jinja_scope *scope, const jinja_node *node) {
    closure *macro = moe_sandbox_alloc(box, 1, sizeof *macro);
    *macro = (closure){node, scope};
    return (py_value){.kind = PY_MACRO, .object = macro};
}

// Removes a keyword from the dict, and returns its value or absent.
static py_value take_keyword(sandbox *box, py_value *keywords, py_value name) {
    if (!moe_py_find(box, *keywords, name))
        return (py_value){0};
    py_value rest = py_empty(PY_DICT), taken = {0};
    for (size_t i = 0; i < keywords->length; i++) {
        if (py_same_text(py_key(*keywords, i), name))
            taken = py_entry(*keywords, i);
        else
            moe_py_push_pair(box, &rest, py_key(*keywords, i), py_entry(*keywords, i));
    }
    *keywords = rest;
    return taken;
}

// The arguments that no parameter took.
static void bind_extras(sandbox *box, jinja_scope *scope, const jinja_node *macro,
                        jinja_arguments extras) {
    if (macro->uses & USES_CALLER) {
        py_value name = py_text("caller"), caller = take_keyword(box, &extras.keywords, name);
        moe_jinja_define(box, scope, name, py_or(caller, py_as(PY_UNDEFINED, name)));
    }
    if (macro->uses & USES_KWARGS)
        moe_jinja_define(box, scope, py_text("kwargs"), extras.keywords);
    else if (extras.keywords.length)
        sandbox_error(box, "the macro '%.*s' takes no argument '%.*s'", PY_SHOWN(macro->value),
                      PY_SHOWN(py_key(extras.keywords, 0)));
    if (macro->uses & USES_VARARGS) {
        py_value values = py_empty(PY_TUPLE);
        moe_py_append(box, &values, extras.values);
        moe_jinja_define(box, scope, py_text("varargs"), values);
    } else if (extras.values.length) {
        sandbox_error(box, "the macro '%.*s' got too many arguments", PY_SHOWN(macro->value));
    }
}

py_value moe_jinja_call_macro(sandbox *box, py_value macro, jinja_arguments arguments) {
    const closure *called = macro.object;
    jinja_scope *scope = moe_jinja_scope(box, called->scope);
    for (const jinja_node *parameter = called->node->items; parameter;
         parameter = parameter->next) {
        py_value value;
        if (arguments.values.length) {
            value = arguments.values.items[0];
            arguments.values = py_part(arguments.values, 1, arguments.values.length);
        } else {
            value = take_keyword(box, &arguments.keywords, parameter->value);
        }
        if (value.kind == PY_ABSENT && parameter->right)
            value = moe_jinja_evaluate(box, scope, parameter->right);
        moe_jinja_define(box, scope, parameter->value,
                         py_or(value, py_as(PY_UNDEFINED, parameter->value)));
    }
    bind_extras(box, scope, called->node, arguments);
    return moe_jinja_capture(box, scope, called->node->body);
}
