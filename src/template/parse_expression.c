#include "base/numbers.h"
#include "template/parser.h"
#include "template/print.h"

void moe_jinja_unexpected(jinja_parser *p, const char *expected) {
    py_value found = moe_py_str(p->box, p->token->value);
    const char *quote = p->token->kind == TOKEN_END ? "" : "'";
    sandbox_error(p->box, "expected %s but found %s%.*s%s", expected, quote, PY_SHOWN(found),
                  quote);
}

void moe_jinja_expect(jinja_parser *p, const char *spelling) {
    if (parser_accept(p, spelling))
        return;
    py_value quoted = py_text("");
    moe_py_printf(p->box, &quoted, "'%s'", spelling);
    moe_py_append(p->box, &quoted, py_string("", 1));
    moe_jinja_unexpected(p, quoted.text);
}

jinja_node *moe_jinja_node(jinja_parser *p, jinja_node_kind kind, const jinja_node *left) {
    jinja_node *node = moe_sandbox_alloc(p->box, 1, sizeof *node);
    *node = (jinja_node){.kind = kind, .line = p->token->line, .left = left};
    return node;
}

jinja_node *moe_jinja_literal(jinja_parser *p, py_value value) {
    jinja_node *node = moe_jinja_node(p, NODE_LITERAL, NULL);
    node->value = value;
    node->value.room = NULL; // renderings share it, so none may grow it in place
    return node;
}

jinja_node *moe_jinja_parse_name(jinja_parser *p, jinja_node_kind kind, const jinja_node *left) {
    if (p->token->kind != TOKEN_NAME)
        moe_jinja_unexpected(p, "a name");
    jinja_node *node = moe_jinja_node(p, kind, left);
    node->value = parser_take(p);
    return node;
}

bool moe_jinja_more_items(jinja_parser *p, bool first, const char *close) {
    if (first || parser_accept(p, ","))
        return !parser_accept(p, close);
    moe_jinja_expect(p, close);
    return false;
}

jinja_node *moe_jinja_parse_tuple(jinja_parser *p, jinja_rule *item) {
    jinja_node *first = item(p);
    if (!token_is(p->token, ","))
        return first;
    jinja_node *tuple = moe_jinja_node(p, NODE_TUPLE, NULL);
    const jinja_node **end = node_link(&tuple->items, first);
    while (parser_accept(p, ",") && p->token->kind != TOKEN_CLOSE && !token_is(p->token, ")"))
        end = node_link(end, item(p));
    return tuple;
}

static jinja_node *parse_collection(jinja_parser *p, jinja_node_kind kind, const char *close) {
    jinja_node *node = moe_jinja_node(p, kind, NULL);
    for (const jinja_node **end = &node->items;
         moe_jinja_more_items(p, end == &node->items, close);) {
        jinja_node *item = moe_jinja_parse_expression(p);
        if (kind == NODE_DICT) {
            moe_jinja_expect(p, ":");
            item = moe_jinja_node(p, NODE_PAIR, item);
            item->right = moe_jinja_parse_expression(p);
        }
        end = node_link(end, item);
    }
    return node;
}

static jinja_node *parse_word(jinja_parser *p) {
    if (parser_accept(p, "true") || parser_accept(p, "True"))
        return moe_jinja_literal(p, py_bool(true));
    if (parser_accept(p, "false") || parser_accept(p, "False"))
        return moe_jinja_literal(p, py_bool(false));
    if (parser_accept(p, "none") || parser_accept(p, "None"))
        return moe_jinja_literal(p, py_empty(PY_NONE));
    p->uses |= special_name(p->token->value);
    return moe_jinja_parse_name(p, NODE_NAME, NULL);
}

static jinja_node *parse_primary(jinja_parser *p) {
    if (p->token->kind == TOKEN_NAME)
        return parse_word(p);
    if (p->token->kind == TOKEN_LITERAL) {
        py_value value = parser_take(p);
        while (value.kind == PY_STRING && p->token->kind == TOKEN_LITERAL &&
               p->token->value.kind == PY_STRING)
            moe_py_append(p->box, &value, parser_take(p));
        return moe_jinja_literal(p, value);
    }
    if (parser_accept(p, "["))
        return parse_collection(p, NODE_LIST, "]");
    if (parser_accept(p, "{"))
        return parse_collection(p, NODE_DICT, "}");
    if (!parser_accept(p, "("))
        moe_jinja_unexpected(p, "an expression");
    jinja_node *node = token_is(p->token, ")")
                           ? moe_jinja_node(p, NODE_TUPLE, NULL)
                           : moe_jinja_parse_tuple(p, moe_jinja_parse_expression);
    moe_jinja_expect(p, ")");
    return node;
}

// After the opening bracket.
static jinja_node *parse_arguments(jinja_parser *p, jinja_node *call) {
    bool named = false;
    for (const jinja_node **end = &call->items;
         moe_jinja_more_items(p, end == &call->items, ")");) {
        if (token_is(p->token, "*") || token_is(p->token, "**"))
            sandbox_refuse(p->box, "unpacking arguments with '*' or '**'");
        if (p->token->kind == TOKEN_NAME && token_is(p->token->next, "=")) {
            jinja_node *pair =
                moe_jinja_node(p, NODE_PAIR, moe_jinja_parse_name(p, NODE_LITERAL, NULL));
            parser_take(p);
            pair->right = moe_jinja_parse_expression(p);
            end = node_link(end, pair);
            named = true;
        } else if (named) {
            moe_jinja_unexpected(p, "a named argument");
        } else {
            end = node_link(end, moe_jinja_parse_expression(p));
        }
    }
    return call;
}

static jinja_node *parse_call(jinja_parser *p, const jinja_node *callee) {
    return parse_arguments(p, moe_jinja_node(p, NODE_CALL, callee));
}

static jinja_node *parse_slice_bound(jinja_parser *p) {
    return token_is(p->token, ":") || token_is(p->token, "]")
               ? moe_jinja_literal(p, py_empty(PY_NONE))
               : moe_jinja_parse_expression(p);
}

static jinja_node *parse_subscript(jinja_parser *p, const jinja_node *operand) {
    jinja_node *node = moe_jinja_node(p, NODE_ITEM, operand);
    jinja_node *first =
        token_is(p->token, ":") ? parse_slice_bound(p) : moe_jinja_parse_expression(p);
    if (parser_accept(p, ":")) {
        node->kind = NODE_SLICE;
        const jinja_node **end = node_link(node_link(&node->items, first), parse_slice_bound(p));
        *end =
            parser_accept(p, ":") ? parse_slice_bound(p) : moe_jinja_literal(p, py_empty(PY_NONE));
    } else {
        node->right = first;
    }
    moe_jinja_expect(p, "]");
    return node;
}

static jinja_node *parse_member(jinja_parser *p, const jinja_node *operand) {
    if (p->token->kind != TOKEN_LITERAL || p->token->value.kind != PY_INT)
        return moe_jinja_parse_name(p, NODE_ATTRIBUTE, operand);
    jinja_node *node = moe_jinja_node(p, NODE_ITEM, operand);
    node->right = moe_jinja_literal(p, parser_take(p));
    return node;
}

static jinja_node *parse_postfix(jinja_parser *p, jinja_node *node) {
    for (;;) {
        if (parser_accept(p, "."))
            node = parse_member(p, node);
        else if (parser_accept(p, "["))
            node = parse_subscript(p, node);
        else if (parser_accept(p, "("))
            node = parse_call(p, node);
        else
            return node;
    }
}

jinja_node *moe_jinja_parse_filter(jinja_parser *p, const jinja_node *operand) {
    jinja_node *filter = moe_jinja_parse_name(p, NODE_FILTER, operand);
    filter->builtin = moe_jinja_filter(filter->value);
    return parser_accept(p, "(") ? parse_arguments(p, filter) : filter;
}

// As in `x is divisibleby 3`.
static bool starts_bare_argument(const jinja_token *token) {
    if (token->kind == TOKEN_NAME)
        return !token_is(token, "else") && !token_is(token, "or") && !token_is(token, "and");
    return token->kind == TOKEN_LITERAL || token_is(token, "[") || token_is(token, "{");
}

static jinja_node *parse_test(jinja_parser *p, const jinja_node *operand) {
    bool negated = parser_accept(p, "not");
    jinja_node *test = moe_jinja_parse_name(p, NODE_TEST, operand);
    test->builtin = moe_jinja_test(test->value);
    if (parser_accept(p, "("))
        parse_arguments(p, test);
    else if (starts_bare_argument(p->token))
        test->items = parse_postfix(p, parse_primary(p));
    return negated ? moe_jinja_node(p, NODE_NOT, test) : test;
}

static jinja_node *parse_signed(jinja_parser *p) {
    int sign = parser_accept(p, "-") ? -1 : parser_accept(p, "+") ? 1 : 0;
    if (!sign)
        return parse_postfix(p, parse_primary(p));
    moe_sandbox_enter(p->box);
    jinja_node *node = moe_jinja_node(p, sign < 0 ? NODE_MINUS : NODE_PLUS, parse_signed(p));
    sandbox_leave(p->box);
    return node;
}

static jinja_node *parse_filtered(jinja_parser *p) {
    moe_sandbox_enter(p->box);
    jinja_node *node = parse_signed(p);
    for (;;) {
        if (parser_accept(p, "|"))
            node = moe_jinja_parse_filter(p, node);
        else if (parser_accept(p, "is"))
            node = parse_test(p, node);
        else if (parser_accept(p, "("))
            node = parse_call(p, node);
        else
            break;
    }
    sandbox_leave(p->box);
    return node;
}

enum { COMPARISON, SUM, CONCATENATION, PRODUCT, POWER }; // from the loosest to the tightest

static bool accept_operator(jinja_parser *p, int level, py_operator *operation) {
    static const struct {
        const char *spelling;
        int level;
        py_operator operation;
    } operators[] = {
        {"==", COMPARISON, PY_EQUAL},
        {"!=", COMPARISON, PY_NOT_EQUAL},
        {"<", COMPARISON, PY_LESS},
        {"<=", COMPARISON, PY_LESS_EQUAL},
        {">", COMPARISON, PY_GREATER},
        {">=", COMPARISON, PY_GREATER_EQUAL},
        {"in", COMPARISON, PY_IN},
        {"not", COMPARISON, PY_NOT_IN},
        {"+", SUM, PY_ADD},
        {"-", SUM, PY_SUBTRACT},
        {"~", CONCATENATION, PY_CONCATENATE},
        {"*", PRODUCT, PY_MULTIPLY},
        {"/", PRODUCT, PY_DIVIDE},
        {"//", PRODUCT, PY_FLOOR_DIVIDE},
        {"%", PRODUCT, PY_MODULO},
        {"**", POWER, PY_POWER},
    };
    for (size_t i = 0; i < MOE_COUNT(operators); i++) {
        if (operators[i].level == level && parser_accept(p, operators[i].spelling)) {
            *operation = operators[i].operation;
            if (*operation == PY_NOT_IN)
                moe_jinja_expect(p, "in");
            return true;
        }
    }
    return false;
}

// A run of operators of one level is a list, so that a long one is not a deep tree.
static jinja_node *parse_operators(jinja_parser *p, int level) {
    if (level > POWER)
        return parse_filtered(p);
    jinja_node *first = parse_operators(p, level + 1);
    const jinja_node *steps = NULL, **end = &steps;
    for (py_operator operation; accept_operator(p, level, &operation);) {
        jinja_node *step = moe_jinja_node(p, NODE_PAIR, NULL);
        step->operation = operation;
        step->right = parse_operators(p, level + 1);
        end = node_link(end, step);
    }
    if (!steps)
        return first;
    jinja_node *node = moe_jinja_node(p, level == COMPARISON ? NODE_COMPARE : NODE_BINARY, first);
    node->items = steps;
    return node;
}

static jinja_node *parse_not(jinja_parser *p) {
    moe_sandbox_enter(p->box);
    jinja_node *node = parser_accept(p, "not") ? moe_jinja_node(p, NODE_NOT, parse_not(p))
                                               : parse_operators(p, COMPARISON);
    sandbox_leave(p->box);
    return node;
}

static jinja_node *parse_logic(jinja_parser *p, const char *word, jinja_node_kind kind,
                               jinja_rule *operand) {
    jinja_node *node = operand(p);
    while (parser_accept(p, word)) {
        node = moe_jinja_node(p, kind, node);
        node->right = operand(p);
    }
    return node;
}

static jinja_node *parse_and(jinja_parser *p) {
    return parse_logic(p, "and", NODE_AND, parse_not);
}

jinja_node *moe_jinja_parse_or(jinja_parser *p) {
    return parse_logic(p, "or", NODE_OR, parse_and);
}

jinja_node *moe_jinja_parse_expression(jinja_parser *p) {
    moe_sandbox_enter(p->box);
    jinja_node *node = moe_jinja_parse_or(p);
    while (parser_accept(p, "if")) {
        node = moe_jinja_node(p, NODE_CHOICE, node);
        node->condition = moe_jinja_parse_or(p);
        node->right = parser_accept(p, "else")
                          ? moe_jinja_parse_expression(p)
                          : moe_jinja_literal(p, py_undefined("an 'if' without 'else'"));
    }
    sandbox_leave(p->box);
    return node;
}
