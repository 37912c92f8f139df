#include "base/json_scan.h"

#include <string.h>

static bool is_space(char c) {
    return c == ' ' || c == '\n' || c == '\r' || c == '\t';
}

static moe_json_token_kind kind_of(char first) {
    switch (first) {
    case '{':
    case '[':
        return MOE_JSON_OPEN;
    case '}':
    case ']':
        return MOE_JSON_CLOSE;
    case ',':
    case ':':
        return MOE_JSON_SEPARATOR;
    case '"':
    case '\'':
        return MOE_JSON_STRING;
    case '/':
        return MOE_JSON_COMMENT;
    default:
        return MOE_JSON_WORD;
    }
}

static void skip_space(moe_json_scanner *scanner) {
    while (scanner->at < scanner->end && is_space(scanner->text[scanner->at]))
        scanner->at++;
}

static size_t comment_end(const char *text, size_t at, size_t end) {
    if (at == end)
        return end;
    const char *close = text[at++] == '*' ? "*/" : "\n";
    const char *found = memmem(text + at, end - at, close, strlen(close));
    return found ? (size_t)(found - text) + strlen(close) : end;
}

moe_json_token moe_json_next(moe_json_scanner *scanner) {
    skip_space(scanner);
    const char *text = scanner->text;
    size_t start = scanner->at, at = start + 1, end = scanner->end;
    if (start >= end)
        return (moe_json_token){MOE_JSON_END, start, start};
    moe_json_token_kind kind = kind_of(text[start]);
    if (kind == MOE_JSON_STRING) {
        while (at < end && text[at] != text[start])
            at += text[at] == '\\' ? 2 : 1;
        kind = at < end ? MOE_JSON_STRING : MOE_JSON_UNCLOSED;
        at = at < end ? at + 1 : end;
    } else if (kind == MOE_JSON_COMMENT) {
        at = comment_end(text, at, end);
    } else if (kind == MOE_JSON_WORD) {
        while (at < end && kind_of(text[at]) == MOE_JSON_WORD && !is_space(text[at]))
            at++;
    }
    scanner->at = at;
    return (moe_json_token){kind, start, at};
}

bool moe_json_accept(moe_json_scanner *scanner, char mark) {
    skip_space(scanner);
    bool found = scanner->at < scanner->end && scanner->text[scanner->at] == mark;
    scanner->at += found;
    return found;
}

moe_json_shape moe_json_skip(moe_json_scanner *scanner) {
    moe_json_shape shape = {0};
    for (size_t depth = 0; !shape.whole;) {
        moe_json_token token = moe_json_next(scanner);
        if (token.kind == MOE_JSON_END || token.kind == MOE_JSON_UNCLOSED)
            break;
        char first = scanner->text[token.start];
        shape.objects += first == '{';
        shape.lists += first == '[';
        shape.commas += first == ',';
        depth += token.kind == MOE_JSON_OPEN;
        depth -= token.kind == MOE_JSON_CLOSE && depth;
        if (token.kind == MOE_JSON_OPEN || token.kind == MOE_JSON_CLOSE || first == ',')
            shape.indents += depth;
        shape.whole = !depth && token.kind != MOE_JSON_COMMENT;
    }
    return shape;
}

// A backslash escapes a slash or a line's end.
size_t moe_base64_bytes(const char *text, size_t length) {
    enum { LONG_RUN = 1024 };
    size_t total = 0, run = 0;
    for (size_t i = 0; i <= length; i++) {
        unsigned byte = i < length ? (unsigned char)text[i] : 0;
        if (((byte | 32) - 'a' < 26) | (byte - '/' < 11) | (byte == '+') | (byte == '-') |
            (byte == '_') | (byte == '\\')) {
            run++;
        } else {
            total += run < LONG_RUN ? 0 : run;
            run = 0;
        }
    }
    return total;
}
