#include "template/lexer.h"

#include <ctype.h>

#include "template/str.h"

typedef struct {
    sandbox *box;
    py_value source; // ends in a zero byte, so looking ahead is safe
    size_t at;
    jinja_token *last;
} lexer;

static py_value normalize_newlines(sandbox *box, py_value source) {
    source = moe_py_replace(box, source, py_text("\r\n"), py_text("\n"), SIZE_MAX);
    source = moe_py_replace(box, source, py_text("\r"), py_text("\n"), SIZE_MAX);
    source.length -= source.length && source.text[source.length - 1] == '\n';
    moe_py_append(box, &source, py_string("", 1));
    source.length--;
    source.room = NULL;
    return source;
}

static void emit(lexer *l, jinja_token_kind kind, py_value value) {
    jinja_token *token = moe_sandbox_alloc(l->box, 1, sizeof *token);
    *token = (jinja_token){kind, l->box->line, value, token};
    l->last->next = token;
    l->last = token;
}

static void move_to(lexer *l, size_t at) {
    for (; l->at < at; l->at++)
        l->box->line += l->source.text[l->at] == '\n';
}

static bool stands_at(const lexer *l, size_t at, const char *text) {
    return strncmp(l->source.text + at, text, strlen(text)) == 0;
}

static bool is_sign(char c) {
    return c == '-' || c == '+';
}

static size_t after_spaces(const lexer *l, size_t at) {
    py_value rest = py_part(l->source, at, l->source.length);
    return l->source.length - moe_py_strip(l->box, rest, (py_value){0}, PY_LEFT).length;
}

// If the delimiter `close` stands at `at`: the end of it and of the whitespace it takes. Else 0.
static size_t after_close(const lexer *l, size_t at, const char *close) {
    bool block = close[0] != '}';
    char sign = l->source.text[at];
    if (sign == '-' && stands_at(l, at + 1, close))
        return after_spaces(l, at + 3);
    if (sign == '+' && block && stands_at(l, at + 1, close))
        return at + 3;
    return stands_at(l, at, close) ? at + 2 + (block && l->source.text[at + 2] == '\n') : 0;
}

// Emits the text before the delimiter at `open`, less the whitespace which that delimiter takes.
static void emit_text(lexer *l, size_t open) {
    const char *source = l->source.text;
    py_value text = py_part(l->source, l->at, open);
    if (open < l->source.length) {
        size_t kept = moe_py_strip(l->box, text, (py_value){0}, PY_RIGHT).length;
        size_t line = text.length;
        while (line > 0 && text.text[line - 1] != '\n')
            line--;
        bool starts_line = line >= kept && (line > 0 || l->at == 0 || source[l->at - 1] == '\n');
        if (source[open + 2] == '-')
            text.length = (uint32_t)kept;
        else if (source[open + 1] != '{' && source[open + 2] != '+' && starts_line)
            text.length = (uint32_t)line;
    }
    if (text.length)
        emit(l, TOKEN_TEXT, text);
    move_to(l, open);
}

// If the tag at `open` holds only `word`: where its closing delimiter starts. Else 0.
static size_t lone_word(const lexer *l, size_t open, const char *word) {
    size_t at = after_spaces(l, open + 2 + is_sign(l->source.text[open + 2]));
    if (!stands_at(l, at, word))
        return 0;
    at = after_spaces(l, at + strlen(word));
    return after_close(l, at, "%}") ? at : 0;
}

static void lex_raw(lexer *l, size_t close) {
    move_to(l, stands_at(l, close, "%}") ? close + 2 : after_close(l, close, "%}"));
    for (size_t open = l->at;; open += 2) {
        open = moe_py_search(l->box, l->source, py_text("{%"), open);
        if (open == PY_NOT_FOUND)
            sandbox_error(l->box, "'raw' has no 'endraw'");
        if ((close = lone_word(l, open, "endraw"))) {
            emit_text(l, open);
            move_to(l, after_close(l, close, "%}"));
            return;
        }
    }
}

static void lex_comment(lexer *l) {
    size_t start = l->at + 2 + is_sign(l->source.text[l->at + 2]);
    size_t close = moe_py_search(l->box, l->source, py_text("#}"), start);
    if (close == PY_NOT_FOUND)
        sandbox_error(l->box, "a comment is never closed");
    move_to(l, after_close(l, close - (close > start && is_sign(l->source.text[close - 1])), "#}"));
}

static size_t symbol_length(const lexer *l) {
    static const char *const pairs[] = {"//", "**", "==", "!=", "<=", ">=", NULL};
    for (size_t i = 0; pairs[i]; i++)
        if (stands_at(l, l->at, pairs[i]))
            return 2;
    unsigned char c = (unsigned char)l->source.text[l->at];
    if (c >= 0x80)
        sandbox_refuse(l->box, "names outside ASCII");
    if (!c || !strchr("+-*/%~[](){}<>=.:|,", c))
        sandbox_error(l->box, "unexpected character '%c'", isprint(c) ? c : '?');
    return 1;
}

static void lex_token(lexer *l) {
    const char *source = l->source.text;
    unsigned char c = (unsigned char)source[l->at];
    size_t end = l->at;
    if (c == '"' || c == '\'') {
        emit(l, TOKEN_LITERAL, moe_jinja_string_literal(l->box, l->source, &end));
    } else if (isdigit(c)) {
        emit(l, TOKEN_LITERAL, moe_jinja_number_literal(l->box, l->source, &end));
    } else if (isalpha(c) || c == '_') {
        while (isalnum((unsigned char)source[end]) || source[end] == '_')
            end++;
        emit(l, TOKEN_NAME, py_part(l->source, l->at, end));
    } else {
        end += symbol_length(l);
        emit(l, TOKEN_SYMBOL, py_part(l->source, l->at, end));
    }
    move_to(l, end);
}

static void lex_tag(lexer *l, jinja_token_kind kind, const char *close) {
    unsigned first_line = l->box->line;
    emit(l, kind, py_part(l->source, l->at, l->at + 2));
    move_to(l, l->at + 2 + is_sign(l->source.text[l->at + 2]));
    // Within a mapping's braces, "}}" is two of them.
    for (size_t braces = 0;; lex_token(l)) {
        move_to(l, after_spaces(l, l->at));
        size_t end = after_close(l, l->at, close);
        if (end && !braces) {
            emit(l, TOKEN_CLOSE, py_text(close));
            move_to(l, end);
            return;
        }
        if (l->at == l->source.length) {
            l->box->line = first_line;
            sandbox_error(l->box, "'%s' is missing", close);
        }
        braces += l->source.text[l->at] == '{';
        braces -= braces && l->source.text[l->at] == '}';
    }
}

static size_t next_delimiter(const lexer *l) {
    size_t at = l->at;
    while (at < l->source.length &&
           !(stands_at(l, at, "{{") || stands_at(l, at, "{%") || stands_at(l, at, "{#")))
        at++;
    return at;
}

const jinja_token *moe_jinja_lex(sandbox *box, py_value source) {
    jinja_token head = {0};
    lexer l = {box, normalize_newlines(box, source), 0, &head};
    for (emit_text(&l, next_delimiter(&l)); l.at < l.source.length;
         emit_text(&l, next_delimiter(&l))) {
        char kind = l.source.text[l.at + 1];
        size_t raw_close = kind == '%' ? lone_word(&l, l.at, "raw") : 0;
        if (raw_close)
            lex_raw(&l, raw_close);
        else if (kind == '#')
            lex_comment(&l);
        else
            lex_tag(&l, kind == '{' ? TOKEN_PRINT : TOKEN_TAG, kind == '{' ? "}}" : "%}");
    }
    emit(&l, TOKEN_END, py_text("the end of the template"));
    return head.next;
}
