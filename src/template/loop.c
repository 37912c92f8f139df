// `for`, and its variable `loop`.
#include "template/evaluator.h"

// A loop's own `if` may read what the body changes, so items are tested no sooner than jinja2
// tests them: when the loop gets there, or when `loop.last` and its kin look ahead.
struct jinja_loop {
    const jinja_node *node;
    jinja_scope *test_scope;
    py_value candidates, items;
    size_t tested, index;
};

static bool has_item(sandbox *box, jinja_loop *loop, size_t index) {
    while (loop->items.length <= index && loop->tested < loop->candidates.length) {
        py_value candidate = loop->candidates.items[loop->tested++];
        moe_jinja_assign(box, loop->test_scope, loop->node->left, candidate);
        if (moe_py_truth(moe_jinja_evaluate(box, loop->test_scope, loop->node->condition)))
            moe_py_push(box, &loop->items, candidate);
    }
    return index < loop->items.length;
}

static int64_t item_count(sandbox *box, jinja_loop *loop) {
    has_item(box, loop, SIZE_MAX);
    return loop->items.length;
}

static py_value cycle(const jinja_call *call) {
    const jinja_loop *loop = call->self.object;
    if (!call->all.values.length)
        sandbox_error(call->box, "'loop.cycle' needs values");
    return call->all.values.items[loop->index % call->all.values.length];
}

py_value moe_jinja_loop_attribute(sandbox *box, jinja_loop *loop, py_value name) {
    static const jinja_builtin cycle_method = {"cycle", cycle, "*", 0};
    size_t at = loop->index;
    if (py_spells(name, "index0") || py_spells(name, "index"))
        return py_int((int64_t)at + py_spells(name, "index"));
    if (py_spells(name, "first"))
        return py_bool(at == 0);
    if (py_spells(name, "last"))
        return py_bool(!has_item(box, loop, at + 1));
    if (py_spells(name, "length"))
        return py_int(item_count(box, loop));
    if (py_spells(name, "revindex0") || py_spells(name, "revindex"))
        return py_int(item_count(box, loop) - (int64_t)at - py_spells(name, "revindex0"));
    if (py_spells(name, "previtem") && at > 0)
        return loop->items.items[at - 1];
    if (py_spells(name, "nextitem") && has_item(box, loop, at + 1))
        return loop->items.items[at + 1];
    if (py_spells(name, "depth0") || py_spells(name, "depth"))
        return py_int(py_spells(name, "depth"));
    if (py_spells(name, "cycle"))
        return moe_jinja_bind(box, &cycle_method, (py_value){.kind = PY_LOOP, .object = loop});
    if (py_spells(name, "changed"))
        sandbox_refuse(box, "'loop.changed'");
    return (py_value){0};
}

jinja_flow moe_jinja_run_loop(sandbox *box, const jinja_scope *scope, const jinja_node *node,
                              py_value *out) {
    py_value source = moe_jinja_evaluate(box, scope, node->right);
    py_value all = moe_py_iterate(box, source);
    jinja_loop *loop = moe_sandbox_alloc(box, 1, sizeof *loop);
    *loop = (jinja_loop){.node = node, .candidates = py_empty(PY_LIST), .items = all};
    if (node->condition)
        *loop = (jinja_loop){node, moe_jinja_scope(box, scope), all, py_empty(PY_LIST), 0, 0};
    jinja_scope *turn = moe_jinja_scope(box, scope);
    bool finished_a_turn = false; // jinja2 runs `else` unless some turn reached the body's end
    for (size_t i = 0; has_item(box, loop, i); i++) {
        loop->index = i;
        moe_jinja_define(box, turn, py_text("loop"), (py_value){.kind = PY_LOOP, .object = loop});
        moe_jinja_assign(box, turn, node->left, loop->items.items[i]);
        jinja_flow flow = moe_jinja_execute(box, turn, node->body, out);
        moe_jinja_clear(box, turn);
        finished_a_turn |= flow == FLOW_ON;
        if (flow == FLOW_BREAK) {
            moe_py_put_back(source, all, node->condition ? loop->tested : i + 1);
            break;
        }
    }
    return finished_a_turn ? FLOW_ON : moe_jinja_execute(box, turn, node->otherwise, out);
}
