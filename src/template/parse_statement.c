#include "template/parser.h"

static void close_tag(jinja_parser *p) {
    if (p->token->kind != TOKEN_CLOSE)
        moe_jinja_unexpected(p, "the end of the tag");
    parser_take(p);
}

static bool ends_body(const jinja_token *token) {
    const jinja_token *word = token->next;
    return token->kind == TOKEN_END ||
           (token->kind == TOKEN_TAG && word->kind == TOKEN_NAME &&
            (token_is(word, "else") || token_is(word, "elif") ||
             (word->value.length > 3 && memcmp(word->value.text, "end", 3) == 0)));
}

static jinja_node *parse_statement(jinja_parser *p);

static const jinja_node *parse_statements(jinja_parser *p) {
    const jinja_node *first = NULL, **end = &first;
    moe_sandbox_enter(p->box);
    while (!ends_body(p->token))
        end = node_link(end, parse_statement(p));
    sandbox_leave(p->box);
    return first;
}

// From the end of the opening tag to the first word of the tag that ends the body.
static const jinja_node *parse_body(jinja_parser *p) {
    parser_accept(p, ":");
    close_tag(p);
    const jinja_node *body = parse_statements(p);
    parser_take(p);
    return body;
}

// A body whose text becomes a value. No `break` reaches out of it.
static const jinja_node *parse_enclosed_body(jinja_parser *p, const char *end_word) {
    bool in_loop = p->in_loop;
    p->in_loop = false;
    const jinja_node *body = parse_body(p);
    p->in_loop = in_loop;
    moe_jinja_expect(p, end_word);
    return body;
}

static jinja_node *parse_target_item(jinja_parser *p) {
    if (!parser_accept(p, "("))
        return moe_jinja_parse_name(p, NODE_NAME, NULL);
    moe_sandbox_enter(p->box);
    jinja_node *target = moe_jinja_parse_tuple(p, parse_target_item);
    sandbox_leave(p->box);
    moe_jinja_expect(p, ")");
    return target;
}

static jinja_node *parse_set_target(jinja_parser *p) {
    jinja_node *target = parse_target_item(p);
    return target->kind == NODE_NAME && parser_accept(p, ".")
               ? moe_jinja_parse_name(p, NODE_ATTRIBUTE, target)
               : target;
}

static jinja_node *parse_if(jinja_parser *p) {
    jinja_node *node = moe_jinja_node(p, NODE_IF, NULL);
    const jinja_node **end = &node->items;
    for (bool last = false, more = true; more;) {
        jinja_node *branch = moe_jinja_node(p, NODE_PAIR, NULL);
        branch->condition = last ? NULL : moe_jinja_parse_tuple(p, moe_jinja_parse_or);
        branch->body = parse_body(p);
        end = node_link(end, branch);
        more = !last && (parser_accept(p, "elif") || (last = parser_accept(p, "else")));
    }
    moe_jinja_expect(p, "endif");
    return node;
}

static jinja_node *parse_for(jinja_parser *p) {
    jinja_node *node = moe_jinja_node(p, NODE_FOR, moe_jinja_parse_tuple(p, parse_target_item));
    moe_jinja_expect(p, "in");
    node->right = moe_jinja_parse_tuple(p, moe_jinja_parse_or);
    if (parser_accept(p, "if"))
        node->condition = moe_jinja_parse_expression(p);
    if (token_is(p->token, "recursive"))
        sandbox_refuse(p->box, "'recursive' loops");
    bool in_loop = p->in_loop;
    p->in_loop = true;
    node->body = parse_body(p);
    p->in_loop = in_loop;
    if (parser_accept(p, "else"))
        node->otherwise = parse_body(p);
    moe_jinja_expect(p, "endfor");
    return node;
}

// A body, as an expression, with the filters that precede it in the tag.
static const jinja_node *parse_capture(jinja_parser *p, bool filtered, const char *end_word) {
    jinja_node *capture = moe_jinja_node(p, NODE_CAPTURE, NULL);
    const jinja_node *value = filtered ? moe_jinja_parse_filter(p, capture) : capture;
    while (parser_accept(p, "|"))
        value = moe_jinja_parse_filter(p, value);
    capture->body = parse_enclosed_body(p, end_word);
    return value;
}

static jinja_node *parse_set(jinja_parser *p) {
    jinja_node *node = moe_jinja_node(p, NODE_SET, moe_jinja_parse_tuple(p, parse_set_target));
    node->right = parser_accept(p, "=") ? moe_jinja_parse_tuple(p, moe_jinja_parse_expression)
                                        : parse_capture(p, false, "endset");
    return node;
}

static jinja_node *parse_with(jinja_parser *p) {
    jinja_node *node = moe_jinja_node(p, NODE_WITH, NULL);
    for (const jinja_node **end = &node->items; p->token->kind != TOKEN_CLOSE;) {
        if (node->items)
            moe_jinja_expect(p, ",");
        jinja_node *binding =
            moe_jinja_node(p, NODE_PAIR, moe_jinja_parse_tuple(p, parse_target_item));
        moe_jinja_expect(p, "=");
        binding->right = moe_jinja_parse_expression(p);
        end = node_link(end, binding);
    }
    node->body = parse_body(p);
    moe_jinja_expect(p, "endwith");
    return node;
}

// After the opening bracket.
static void parse_parameters(jinja_parser *p, jinja_node *macro) {
    for (const jinja_node **end = &macro->items;
         moe_jinja_more_items(p, end == &macro->items, ")");) {
        jinja_node *parameter = moe_jinja_parse_name(p, NODE_PAIR, NULL);
        if (parser_accept(p, "="))
            parameter->right = moe_jinja_parse_expression(p);
        end = node_link(end, parameter);
    }
}

static void parse_macro_body(jinja_parser *p, jinja_node *macro, const char *end_word) {
    unsigned outer_uses = p->uses;
    p->uses = 0;
    macro->body = parse_enclosed_body(p, end_word);
    macro->uses = p->uses;
    p->uses |= outer_uses;
    // A parameter of such a name is an ordinary one.
    for (const jinja_node *parameter = macro->items; parameter; parameter = parameter->next)
        macro->uses &= ~special_name(parameter->value);
}

static jinja_node *parse_macro(jinja_parser *p) {
    jinja_node *node = moe_jinja_node(p, NODE_SET, moe_jinja_parse_name(p, NODE_NAME, NULL));
    jinja_node *macro = moe_jinja_node(p, NODE_MACRO, NULL);
    macro->value = node->left->value;
    moe_jinja_expect(p, "(");
    parse_parameters(p, macro);
    parse_macro_body(p, macro, "endmacro");
    node->right = macro;
    return node;
}

// The call, with its body as the argument `caller`.
static jinja_node *parse_call_block(jinja_parser *p) {
    jinja_node *macro = moe_jinja_node(p, NODE_MACRO, NULL);
    macro->value = py_text("caller");
    if (parser_accept(p, "("))
        parse_parameters(p, macro);
    jinja_node *call = moe_jinja_parse_expression(p);
    if (call->kind != NODE_CALL)
        sandbox_error(p->box, "'call' needs a call");
    parse_macro_body(p, macro, "endcall");
    jinja_node *argument = moe_jinja_node(p, NODE_PAIR, moe_jinja_literal(p, macro->value));
    argument->right = macro;
    argument->next = call->items;
    call->items = argument;
    return moe_jinja_node(p, NODE_PRINT, call);
}

static jinja_node *parse_tag(jinja_parser *p) {
    if (parser_accept(p, "if"))
        return parse_if(p);
    if (parser_accept(p, "for"))
        return parse_for(p);
    if (parser_accept(p, "set"))
        return parse_set(p);
    if (parser_accept(p, "with"))
        return parse_with(p);
    if (parser_accept(p, "macro"))
        return parse_macro(p);
    if (parser_accept(p, "call"))
        return parse_call_block(p);
    if (parser_accept(p, "filter"))
        return moe_jinja_node(p, NODE_PRINT, parse_capture(p, true, "endfilter"));
    if (parser_accept(p, "generation"))
        return moe_jinja_node(p, NODE_PRINT, parse_capture(p, false, "endgeneration"));
    py_value word = moe_jinja_parse_name(p, NODE_NAME, NULL)->value;
    if (!py_spells(word, "break") && !py_spells(word, "continue"))
        sandbox_refuse(p->box, "the tag '%.*s'", PY_SHOWN(word));
    if (!p->in_loop)
        sandbox_error(p->box, "'%.*s' is not directly within a loop", PY_SHOWN(word));
    return moe_jinja_node(p, py_spells(word, "break") ? NODE_BREAK : NODE_CONTINUE, NULL);
}

static jinja_node *parse_statement(jinja_parser *p) {
    jinja_token_kind kind = p->token->kind;
    py_value text = parser_take(p);
    if (kind == TOKEN_TEXT)
        return moe_jinja_node(p, NODE_PRINT, moe_jinja_literal(p, text));
    jinja_node *node =
        kind == TOKEN_TAG
            ? parse_tag(p)
            : moe_jinja_node(p, NODE_PRINT, moe_jinja_parse_tuple(p, moe_jinja_parse_expression));
    close_tag(p);
    return node;
}

const jinja_node *moe_jinja_parse(sandbox *box, const jinja_token *tokens) {
    jinja_parser p = {.box = box, .token = tokens};
    box->line = tokens->line;
    const jinja_node *body = parse_statements(&p);
    if (p.token->kind != TOKEN_END)
        sandbox_error(box, "'%.*s' has no opening tag", PY_SHOWN(p.token->next->value));
    return body;
}
