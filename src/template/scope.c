#include "template/evaluator.h"

jinja_scope *moe_jinja_scope(sandbox *box, const jinja_scope *outer) {
    jinja_scope *scope = moe_sandbox_alloc(box, 1, sizeof *scope);
    *scope = (jinja_scope){outer, py_empty(PY_DICT)};
    return scope;
}

static py_value *slot_of(sandbox *box, const jinja_scope *scope, py_value name) {
    py_value variables = scope->variables;
    moe_sandbox_spend(box, (1 + (size_t)variables.length) * (1 + name.length / 64) / 8);
    for (size_t i = 0; i < variables.length; i++)
        if (py_same_text(py_key(variables, i), name))
            return &variables.cell[2 * i + 1];
    return NULL;
}

void moe_jinja_define(sandbox *box, jinja_scope *scope, py_value name, py_value value) {
    py_value *slot = slot_of(box, scope, name);
    if (slot)
        *slot = value;
    else
        moe_py_push_pair(box, &scope->variables, name, value);
}

void moe_jinja_clear(sandbox *box, jinja_scope *scope) {
    moe_sandbox_spend(box, 1 + scope->variables.length / 8);
    for (size_t i = 0; i < scope->variables.length; i++)
        scope->variables.cell[2 * i + 1] = (py_value){0};
}

py_value moe_jinja_variable(sandbox *box, const jinja_scope *scope, py_value name) {
    for (size_t level = 1; scope; scope = scope->outer, level++) {
        const py_value *slot = slot_of(box, scope, name);
        if (slot && slot->kind != PY_ABSENT)
            return *slot;
        if (level % 8 == 0)
            moe_sandbox_spend(box, 1);
    }
    const jinja_builtin *function = moe_jinja_function(name);
    return function ? moe_jinja_bind(box, function, py_empty(PY_NONE)) : py_as(PY_UNDEFINED, name);
}

static void unpack(sandbox *box, jinja_scope *scope, const jinja_node *target, py_value items) {
    size_t count = 0;
    moe_sandbox_enter(box);
    for (; target && count < items.length; target = target->next)
        moe_jinja_assign(box, scope, target, items.items[count++]);
    sandbox_leave(box);
    if (target || count < items.length)
        sandbox_error(box, "too %s values to unpack", target ? "few" : "many");
}

void moe_jinja_assign(sandbox *box, jinja_scope *scope, const jinja_node *target, py_value value) {
    moe_sandbox_spend(box, 1);
    if (target->kind == NODE_NAME) {
        moe_jinja_define(box, scope, target->value, value);
    } else if (target->kind == NODE_TUPLE) {
        unpack(box, scope, target->items, moe_py_iterate(box, value));
    } else {
        py_value owner = moe_jinja_variable(box, scope, target->left->value);
        if (owner.kind != PY_NAMESPACE)
            moe_py_mismatch(box, "only a namespace's attributes can be set, not those of", owner);
        moe_py_store(box, owner.cell, target->value, value);
    }
}

// Notes the names that `node` and its successors mention outside any scope of their own.
static void note_names(sandbox *box, jinja_scope *seen, const jinja_node *node, bool successors) {
    moe_sandbox_enter(box);
    for (; node; node = successors ? node->next : NULL) {
        if (node->kind == NODE_NAME) {
            moe_jinja_define(box, seen, node->value, py_bool(true));
        } else if (node->kind == NODE_FOR) {
            note_names(box, seen, node->right, false);
        } else if (node->kind != NODE_MACRO && node->kind != NODE_CAPTURE) {
            note_names(box, seen, node->left, false);
            note_names(box, seen, node->right, false);
            note_names(box, seen, node->condition, false);
            note_names(box, seen, node->items, true);
            note_names(box, seen, node->kind == NODE_WITH ? NULL : node->body, true);
        }
    }
    sandbox_leave(box);
}

void moe_jinja_hide_assigned(sandbox *box, jinja_scope *scope, const jinja_node *body) {
    jinja_scope *seen = moe_jinja_scope(box, NULL);
    for (const jinja_node *node = body; node; node = node->next) {
        if (node->kind == NODE_SET && node->left->kind == NODE_NAME) {
            py_value name = node->left->value;
            note_names(box, seen, node->right, false);
            if (!slot_of(box, seen, name))
                moe_jinja_define(box, scope, name, py_as(PY_UNDEFINED, name));
        }
        note_names(box, seen, node, false);
    }
}
