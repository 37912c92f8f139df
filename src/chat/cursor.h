// Reads text of which the rest may be yet to come. A cursor that has not starved never looked past
// the end, so what it found holds however the text goes on.
#pragma once

#include "base/buffer.h"

typedef struct {
    const char *data;
    size_t length;
} moe_slice;

typedef struct {
    const char *at, *end;
    bool starved;
} moe_cursor;

static inline bool moe_is_blank(int c) {
    return c == ' ' || c == '\n' || c == '\t' || c == '\r';
}

static inline moe_slice moe_slice_of(const moe_buffer *buffer) {
    return (moe_slice){buffer->data ? buffer->data : "", buffer->length};
}

moe_slice moe_slice_trim(moe_slice text);
bool moe_slice_is(moe_slice slice, const char *text);

// The next byte, or -1.
int moe_cursor_peek(moe_cursor *cursor);
void moe_cursor_blanks(moe_cursor *cursor);

// These move past what they name, or return false and stay.
bool moe_cursor_literal(moe_cursor *cursor, const char *text);
// Any white space may come first, before a '[' and wherever `text` has some; none is taken after.
bool moe_cursor_phrase(moe_cursor *cursor, const char *text);
// A value of strict JSON, after any white space. json-c cannot serve: it takes NaN, single quotes
// and line breaks in strings, which a client's parser would refuse.
bool moe_cursor_json(moe_cursor *cursor, moe_slice *value);
