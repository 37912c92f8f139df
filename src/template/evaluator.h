// Walks the syntax tree.
#pragma once

#include "template/syntax.h"

// The variables of a template, a macro call or one turn of a loop. Assignment never reaches an
// outer scope.
typedef struct jinja_scope {
    const struct jinja_scope *outer;
    py_value variables; // a dict; an absent value is not set
} jinja_scope;

jinja_scope *moe_jinja_scope(sandbox *box, const jinja_scope *outer);
void moe_jinja_define(sandbox *box, jinja_scope *scope, py_value name, py_value value);
void moe_jinja_assign(sandbox *box, jinja_scope *scope, const jinja_node *target, py_value value);
py_value moe_jinja_variable(sandbox *box, const jinja_scope *scope, py_value name);

// To jinja2, a name whose first mention at the top level is an assignment is the template's own:
// a loop or macro that runs before that assignment does not see the caller's variable of that name.
void moe_jinja_hide_assigned(sandbox *box, jinja_scope *scope, const jinja_node *body);

// Unsets everything but keeps the memory, for the next turn of a loop.
void moe_jinja_clear(sandbox *box, jinja_scope *scope);

py_value moe_jinja_evaluate(sandbox *box, const jinja_scope *scope, const jinja_node *node);

typedef enum { FLOW_ON, FLOW_BREAK, FLOW_CONTINUE } jinja_flow;

// These append to the string `out`.
jinja_flow moe_jinja_execute(sandbox *box, jinja_scope *scope, const jinja_node *body,
                             py_value *out);
jinja_flow moe_jinja_run_loop(sandbox *box, const jinja_scope *scope, const jinja_node *node,
                              py_value *out);

// The text that `body` writes.
py_value moe_jinja_capture(sandbox *box, jinja_scope *scope, const jinja_node *body);

typedef struct jinja_loop jinja_loop;
py_value moe_jinja_loop_attribute(sandbox *box, jinja_loop *loop, py_value name);

py_value moe_jinja_macro(sandbox *box, const jinja_scope *scope, const jinja_node *node);
py_value moe_jinja_call_macro(sandbox *box, py_value macro, jinja_arguments arguments);
