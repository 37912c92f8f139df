#include "chat/literal.h"

#include <stdio.h>

#include "base/json.h"
#include "base/numbers.h"

// A value must still parse once a client has put it in a request.
enum { MAX_DEPTH = MOE_JSON_MAX_DEPTH - 16, HEX_DIGITS = 4 };

typedef struct {
    moe_cursor *cursor;
    const char *quote;
    moe_buffer *out;
} parser;

static bool emit(parser *p, const char *text) {
    moe_cursor_emit(p->cursor, p->out, moe_slice_text(text));
    return true;
}

static bool emit_since(parser *p, const char *start) {
    moe_cursor_emit(p->cursor, p->out, moe_slice_between(start, p->cursor->at));
    return true;
}

static bool take_any(moe_cursor *cursor, const char *set) {
    int next = moe_cursor_peek(cursor);
    bool found = next > 0 && strchr(set, next);
    cursor->at += found;
    return found;
}

static size_t take_run(moe_cursor *cursor, const char *set, size_t most) {
    size_t count = 0;
    while (count < most && take_any(cursor, set))
        count++;
    return count;
}

static void copy_blanks(parser *p) {
    const char *start = p->cursor->at;
    moe_cursor_blanks(p->cursor);
    emit_since(p, start);
}

static bool digits(moe_cursor *cursor) {
    return take_run(cursor, "0123456789", SIZE_MAX);
}

static bool number(moe_cursor *cursor) {
    take_any(cursor, "-");
    if ((!take_any(cursor, "0") && !digits(cursor)) || (take_any(cursor, ".") && !digits(cursor)))
        return false;
    if (!take_any(cursor, "eE"))
        return true;
    take_any(cursor, "+-");
    return digits(cursor);
}

static void take_byte(moe_cursor *cursor, moe_buffer *out) {
    static const char raw[] = "\"\\\b\f\n\r\t", escaped[] = "\"\\bfnrt";
    unsigned char byte = (unsigned char)*cursor->at++;
    const char *special = byte ? strchr(raw, byte) : NULL;
    char text[8] = {(char)byte};
    if (special)
        memcpy(text, (char[]){'\\', escaped[special - raw]}, 2);
    else if (byte < ' ')
        snprintf(text, sizeof text, "\\u%04x", byte);
    moe_cursor_emit(cursor, out, moe_slice_text(text));
}

static bool is_plain(char byte) {
    return (unsigned char)byte >= ' ' && byte != '"' && byte != '\\';
}

void moe_literal_take_text(moe_cursor *cursor, char end, moe_buffer *out) {
    const char *start = cursor->at;
    if (!is_plain(*start)) {
        take_byte(cursor, out);
        return;
    }
    do
        cursor->at++;
    while (cursor->at < cursor->end && is_plain(*cursor->at) && *cursor->at != '<' &&
           *cursor->at != end);
    moe_cursor_emit(cursor, out, moe_slice_between(start, cursor->at));
}

// As in Python, a backslash that begins no escape stands for itself.
static void escape(parser *p) {
    static const char hex[] = "0123456789abcdefABCDEF";
    moe_cursor *cursor = p->cursor;
    const char *start = cursor->at++;
    if (take_any(cursor, "'")) {
        emit(p, "'");
    } else if (take_any(cursor, "\"\\/bfnrt") ||
               (take_any(cursor, "u") && take_run(cursor, hex, HEX_DIGITS) == HEX_DIGITS)) {
        emit_since(p, start);
    } else {
        cursor->at = start;
        take_byte(cursor, p->out);
    }
}

// The cursor is past the opening quote.
static bool string(parser *p, const char *quote) {
    emit(p, "\"");
    while (!moe_cursor_literal(p->cursor, quote)) {
        int next = moe_cursor_peek(p->cursor);
        if (next < 0)
            return false;
        if (next == '\\' && !quote[1])
            escape(p);
        else
            moe_literal_take_text(p->cursor, *quote, p->out);
    }
    return emit(p, "\"");
}

static const char *take_quote(parser *p) {
    const char *const quotes[] = {"\"", "'", p->quote};
    for (size_t i = 0; i < MOE_COUNT(quotes); i++)
        if (*quotes[i] && moe_cursor_literal(p->cursor, quotes[i]))
            return quotes[i];
    return NULL;
}

static bool key(parser *p) {
    const char *quote = take_quote(p), *start = p->cursor->at;
    if (quote)
        return string(p, quote);
    while (moe_is_word_byte(moe_cursor_peek(p->cursor)) || moe_cursor_peek(p->cursor) == '$')
        p->cursor->at++;
    return p->cursor->at > start && emit(p, "\"") && emit_since(p, start) && emit(p, "\"");
}

static bool scalar(parser *p) {
    static const char *const words[][2] = {{"true", "True"}, {"false", "False"}, {"null", "None"}};
    for (size_t i = 0; i < MOE_COUNT(words); i++)
        if (moe_cursor_literal(p->cursor, words[i][0]) ||
            moe_cursor_literal(p->cursor, words[i][1]))
            return emit(p, words[i][0]);
    const char *start = p->cursor->at;
    return number(p->cursor) && emit_since(p, start);
}

// Whether another item follows.
static bool comma(parser *p, const char *close) {
    const char *start = p->cursor->at;
    if (!take_any(p->cursor, ","))
        return false;
    moe_cursor_blanks(p->cursor);
    return moe_cursor_peek(p->cursor) != *close && emit_since(p, start);
}

static bool value(parser *p, size_t depth) {
    moe_cursor *cursor = p->cursor;
    const char *quote = take_quote(p);
    if (quote)
        return string(p, quote);
    bool object = take_any(cursor, "{");
    if (!object && !take_any(cursor, "["))
        return scalar(p);
    const char *close = object ? "}" : "]";
    emit(p, object ? "{" : "[");
    copy_blanks(p);
    for (bool more = moe_cursor_peek(cursor) != *close; more; more = comma(p, close)) {
        if (object) {
            if (!key(p) || (copy_blanks(p), !take_any(cursor, ":")))
                return false;
            emit(p, ":");
            copy_blanks(p);
        }
        if (depth == MAX_DEPTH || !value(p, depth + 1))
            return false;
        copy_blanks(p);
    }
    return take_any(cursor, close) && emit(p, close);
}

bool moe_literal_read(moe_cursor *cursor, const char *quote, moe_buffer *out) {
    moe_cursor_blanks(cursor);
    return value(&(parser){cursor, quote, out}, 0);
}
