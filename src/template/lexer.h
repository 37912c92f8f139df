// Cuts a template into tokens, and applies every rule about whitespace on the way.
#pragma once

#include "template/value.h"

typedef enum {
    TOKEN_END,
    TOKEN_TEXT,
    TOKEN_PRINT, // {{
    TOKEN_TAG,   // {%
    TOKEN_CLOSE, // }} or %}
    TOKEN_NAME,
    TOKEN_SYMBOL,
    TOKEN_LITERAL,
} jinja_token_kind;

typedef struct jinja_token {
    jinja_token_kind kind;
    unsigned line;
    py_value value;                 // its spelling, or a literal's value
    const struct jinja_token *next; // the end token is its own successor
} jinja_token;

const jinja_token *moe_jinja_lex(sandbox *box, py_value source);

// Both read the literal at `*at` and move past it. The source ends in a zero byte.
py_value moe_jinja_string_literal(sandbox *box, py_value source, size_t *at);
py_value moe_jinja_number_literal(sandbox *box, py_value source, size_t *at);
