// Tokens to a syntax tree, by recursive descent with jinja2's grammar.
#pragma once

#include "template/lexer.h"
#include "template/syntax.h"

// The list of statements.
const jinja_node *moe_jinja_parse(sandbox *box, const jinja_token *tokens);

// The rest is shared by the parsers of statements and of expressions.

typedef struct {
    sandbox *box;
    const jinja_token *token;
    unsigned uses; // the special names seen in the current macro
    bool in_loop;
} jinja_parser;

static inline bool token_is(const jinja_token *token, const char *spelling) {
    return (token->kind == TOKEN_NAME || token->kind == TOKEN_SYMBOL) &&
           py_spells(token->value, spelling);
}

static inline py_value parser_take(jinja_parser *p) {
    py_value value = p->token->value;
    p->token = p->token->next;
    p->box->line = p->token->line;
    return value;
}

static inline bool parser_accept(jinja_parser *p, const char *spelling) {
    bool found = token_is(p->token, spelling);
    if (found)
        parser_take(p);
    return found;
}

// Links `node` at the end of a list, and returns the new end.
static inline const jinja_node **node_link(const jinja_node **end, jinja_node *node) {
    *end = node;
    return &node->next;
}

_Noreturn void moe_jinja_unexpected(jinja_parser *p, const char *expected);
void moe_jinja_expect(jinja_parser *p, const char *spelling);
jinja_node *moe_jinja_node(jinja_parser *p, jinja_node_kind kind, const jinja_node *left);
jinja_node *moe_jinja_literal(jinja_parser *p, py_value value);
jinja_node *moe_jinja_parse_name(jinja_parser *p, jinja_node_kind kind, const jinja_node *left);

// Whether another item follows in a list that `close` ends; takes the comma or the bracket.
bool moe_jinja_more_items(jinja_parser *p, bool first, const char *close);

typedef jinja_node *jinja_rule(jinja_parser *p);
jinja_rule moe_jinja_parse_expression;
jinja_rule moe_jinja_parse_or; // an expression without `if`

// One `item`, or a tuple of them if there are commas.
jinja_node *moe_jinja_parse_tuple(jinja_parser *p, jinja_rule *item);

// What follows a '|'.
jinja_node *moe_jinja_parse_filter(jinja_parser *p, const jinja_node *operand);
