#include "template/evaluator.h"

#include "base/numbers.h"
#include "template/access.h"
#include "template/print.h"

static py_value evaluate_items(sandbox *box, const jinja_scope *scope, const jinja_node *node,
                               py_kind kind) {
    py_value out = py_empty(kind);
    for (const jinja_node *item = node->items; item; item = item->next) {
        if (kind == PY_DICT) {
            py_value key = moe_jinja_evaluate(box, scope, item->left);
            moe_py_store(box, &out, key, moe_jinja_evaluate(box, scope, item->right));
        } else {
            moe_py_push(box, &out, moe_jinja_evaluate(box, scope, item));
        }
    }
    return out;
}

// Calls a builtin with `self`, or if there is none, the macro `self`.
static py_value call_with(sandbox *box, const jinja_scope *scope, const jinja_node *node,
                          const jinja_builtin *builtin, py_value self) {
    py_value few[3]; // spares most calls an allocation; a callee copies what it keeps
    jinja_arguments arguments = {{.kind = PY_TUPLE, .items = few}, py_empty(PY_DICT)};
    for (const jinja_node *item = node->items; item; item = item->next) {
        py_value value =
            moe_jinja_evaluate(box, scope, item->kind == NODE_PAIR ? item->right : item);
        if (item->kind == NODE_PAIR)
            moe_py_store(box, &arguments.keywords, item->left->value, value);
        else if (arguments.values.length < MOE_COUNT(few))
            few[arguments.values.length++] = value;
        else
            moe_py_push(box, &arguments.values, value);
    }
    box->line = node->line;
    return builtin ? moe_jinja_invoke(box, builtin, self, arguments)
                   : moe_jinja_call_macro(box, self, arguments);
}

// `ns.list.append(item)` and `ns.list.pop(index)`, which give the namespace a new list.
// transformers forbids them, but templates in GGUF files use them. Absent for any other call.
static py_value change_list(sandbox *box, const jinja_scope *scope, const jinja_node *node) {
    const jinja_node *member = node->left->left;
    bool appends = py_spells(node->left->value, "append") && node->items;
    if ((!appends && !py_spells(node->left->value, "pop")) || member->kind != NODE_ATTRIBUTE ||
        member->left->kind != NODE_NAME ||
        (node->items && (node->items->next || node->items->kind == NODE_PAIR)))
        return (py_value){0};
    py_value owner = moe_jinja_evaluate(box, scope, member->left);
    if (owner.kind != PY_NAMESPACE ||
        moe_jinja_attribute(box, owner, member->value).kind != PY_LIST)
        return (py_value){0};
    py_value argument = node->items ? moe_jinja_evaluate(box, scope, node->items) : py_int(-1);
    py_value list = moe_jinja_attribute(box, owner, member->value), result = py_empty(PY_NONE);
    if (appends) {
        moe_py_push(box, &list, argument);
    } else {
        int64_t index = moe_py_whole(box, argument);
        index += index < 0 ? list.length : 0;
        if (index < 0 || index >= list.length)
            sandbox_error(box, "the index of 'pop' is out of range");
        py_value rest = py_part(list, (size_t)index + 1, list.length);
        result = list.items[index];
        list = index ? py_part(list, 0, (size_t)index) : rest;
        if (index)
            moe_py_append(box, &list, rest);
    }
    moe_py_store(box, owner.cell, member->value, list);
    return result;
}

static py_value call(sandbox *box, const jinja_scope *scope, const jinja_node *node) {
    const jinja_node *callee = node->left;
    bool member = callee->kind == NODE_ATTRIBUTE;
    py_value changed = member ? change_list(box, scope, node) : (py_value){0};
    if (changed.kind != PY_ABSENT)
        return changed;
    py_value value = moe_jinja_evaluate(box, scope, member ? callee->left : callee);
    if (member) {
        const jinja_builtin *method = moe_jinja_method(value, callee->value);
        if (method)
            return call_with(box, scope, node, method, value);
        py_value owner = value;
        value = moe_jinja_attribute(box, owner, callee->value);
        if (value.kind == PY_UNDEFINED)
            sandbox_error(box, "%s has no method '%.*s' that a template may call",
                          moe_py_type_name(owner), PY_SHOWN(callee->value));
    }
    if (value.kind == PY_MACRO)
        return call_with(box, scope, node, NULL, value);
    if (value.kind != PY_BUILTIN)
        moe_py_mismatch(box, "cannot call", value);
    const jinja_bound *bound = value.object;
    return call_with(box, scope, node, bound->builtin, bound->self);
}

static py_value operate(sandbox *box, const jinja_scope *scope, const jinja_node *node,
                        py_value left) {
    py_value result = left;
    for (const jinja_node *step = node->items; step; step = step->next) {
        py_value right = moe_jinja_evaluate(box, scope, step->right);
        box->line = step->line;
        result = moe_py_operate(box, step->operation, left, right);
        if (node->kind == NODE_COMPARE && !result.integer)
            break;
        left = node->kind == NODE_COMPARE ? right : result;
    }
    return result;
}

static py_value slice(sandbox *box, const jinja_scope *scope, const jinja_node *bound,
                      py_value operand) {
    py_value start = moe_jinja_evaluate(box, scope, bound);
    py_value stop = moe_jinja_evaluate(box, scope, bound->next);
    return moe_jinja_slice(box, operand, start, stop,
                           moe_jinja_evaluate(box, scope, bound->next->next));
}

// The nodes that start by evaluating their left operand.
static py_value apply(sandbox *box, const jinja_scope *scope, const jinja_node *node) {
    py_value left = moe_jinja_evaluate(box, scope, node->left);
    box->line = node->line;
    switch (node->kind) {
    case NODE_ATTRIBUTE:
        return moe_jinja_attribute(box, left, node->value);
    case NODE_ITEM:
        return moe_jinja_item(box, left, moe_jinja_evaluate(box, scope, node->right));
    case NODE_SLICE:
        return slice(box, scope, node->items, left);
    case NODE_FILTER:
    case NODE_TEST:
        moe_jinja_require(box, node->builtin, node->kind == NODE_TEST ? "test" : "filter",
                          node->value);
        return call_with(box, scope, node, node->builtin, left);
    case NODE_NOT:
        return py_bool(!moe_py_truth(left));
    case NODE_AND:
    case NODE_OR:
        return moe_py_truth(left) == (node->kind == NODE_OR)
                   ? left
                   : moe_jinja_evaluate(box, scope, node->right);
    case NODE_MINUS:
    case NODE_PLUS:
        return moe_py_signed(box, left, node->kind == NODE_MINUS);
    default:
        return operate(box, scope, node, left);
    }
}

static bool holds(sandbox *box, const jinja_scope *scope, const jinja_node *condition) {
    return !condition || moe_py_truth(moe_jinja_evaluate(box, scope, condition));
}

static py_value evaluate(sandbox *box, const jinja_scope *scope, const jinja_node *node) {
    switch (node->kind) {
    case NODE_LITERAL:
        return node->value;
    case NODE_NAME:
        return moe_jinja_variable(box, scope, node->value);
    case NODE_LIST:
        return evaluate_items(box, scope, node, PY_LIST);
    case NODE_TUPLE:
        return evaluate_items(box, scope, node, PY_TUPLE);
    case NODE_DICT:
        return evaluate_items(box, scope, node, PY_DICT);
    case NODE_CALL:
        return call(box, scope, node);
    case NODE_CHOICE:
        return moe_jinja_evaluate(box, scope,
                                  holds(box, scope, node->condition) ? node->left : node->right);
    case NODE_CAPTURE:
        return moe_jinja_capture(box, moe_jinja_scope(box, scope), node->body);
    case NODE_MACRO:
        return moe_jinja_macro(box, scope, node);
    default:
        return apply(box, scope, node);
    }
}

py_value moe_jinja_evaluate(sandbox *box, const jinja_scope *scope, const jinja_node *node) {
    box->line = node->line;
    moe_sandbox_enter(box);
    py_value value = evaluate(box, scope, node);
    sandbox_leave(box);
    return value;
}

static jinja_flow run_with(sandbox *box, const jinja_scope *scope, const jinja_node *node,
                           py_value *out) {
    jinja_scope *inner = moe_jinja_scope(box, scope);
    for (const jinja_node *binding = node->items; binding; binding = binding->next)
        moe_jinja_assign(box, inner, binding->left, moe_jinja_evaluate(box, scope, binding->right));
    return moe_jinja_execute(box, inner, node->body, out);
}

static jinja_flow run_statement(sandbox *box, jinja_scope *scope, const jinja_node *node,
                                py_value *out) {
    switch (node->kind) {
    case NODE_PRINT:
        moe_py_append(box, out, moe_py_str(box, moe_jinja_evaluate(box, scope, node->left)));
        return FLOW_ON;
    case NODE_IF:
        for (const jinja_node *branch = node->items; branch; branch = branch->next)
            if (holds(box, scope, branch->condition))
                return moe_jinja_execute(box, scope, branch->body, out);
        return FLOW_ON;
    case NODE_FOR:
        return moe_jinja_run_loop(box, scope, node, out);
    case NODE_SET:
        moe_jinja_assign(box, scope, node->left, moe_jinja_evaluate(box, scope, node->right));
        return FLOW_ON;
    case NODE_WITH:
        return run_with(box, scope, node, out);
    default:
        return node->kind == NODE_BREAK ? FLOW_BREAK : FLOW_CONTINUE;
    }
}

jinja_flow moe_jinja_execute(sandbox *box, jinja_scope *scope, const jinja_node *body,
                             py_value *out) {
    jinja_flow flow = FLOW_ON;
    moe_sandbox_enter(box);
    for (; body && flow == FLOW_ON; body = body->next)
        flow = run_statement(box, scope, body, out);
    sandbox_leave(box);
    return flow;
}

py_value moe_jinja_capture(sandbox *box, jinja_scope *scope, const jinja_node *body) {
    py_value text = py_text("");
    moe_jinja_execute(box, scope, body, &text);
    return text;
}
