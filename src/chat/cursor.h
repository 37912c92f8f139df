// Incremental parsing: reads text of which the rest may be yet to come. A cursor that has not
// starved never looked past the end, so what it found holds however the text goes on.
#pragma once

#include <string.h>

#include "base/buffer.h"

typedef struct {
    const char *data;
    size_t length;
} moe_slice;

typedef struct {
    const char *at, *end;
    bool final; // no more text will come, so it cannot starve
    bool starved;
} moe_cursor;

static inline bool moe_is_blank(int c) {
    return c == ' ' || c == '\n' || c == '\t' || c == '\r';
}

static inline bool moe_is_word_byte(int c) {
    return (c >= '0' && c <= '9') || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_' ||
           c == '-' || c == '.' || c >= 0x80;
}

static inline moe_slice moe_slice_of(const moe_buffer *buffer) {
    return (moe_slice){buffer->data ? buffer->data : "", buffer->length};
}

static inline moe_slice moe_slice_text(const char *text) {
    return (moe_slice){text, strlen(text)};
}

static inline moe_slice moe_slice_between(const char *start, const char *end) {
    return (moe_slice){start, (size_t)(end - start)};
}

static inline const char *moe_slice_end(moe_slice slice) {
    return slice.data + slice.length;
}

moe_slice moe_slice_trim(moe_slice text);
bool moe_slice_is(moe_slice slice, const char *text);
// Where `part` first or last begins, or NULL. An empty part is never found.
const char *moe_slice_find(moe_slice text, moe_slice part);
const char *moe_slice_find_last(moe_slice text, moe_slice part);

// The next byte, or -1.
static inline int moe_cursor_peek(moe_cursor *cursor) {
    if (cursor->at < cursor->end)
        return (unsigned char)*cursor->at;
    cursor->starved = !cursor->final;
    return -1;
}

static inline bool moe_cursor_byte(moe_cursor *cursor, char byte) {
    bool found = moe_cursor_peek(cursor) == (unsigned char)byte;
    cursor->at += found;
    return found;
}

void moe_cursor_blanks(moe_cursor *cursor);
// Moves past the text, or returns false and stays.
bool moe_cursor_literal(moe_cursor *cursor, const char *text);
// Whether only white space is left.
bool moe_cursor_at_end(moe_cursor *cursor);

// Goes back to `start` unless something was found, and returns whether it was.
static inline bool moe_cursor_settle(moe_cursor *cursor, const char *start, bool found) {
    cursor->at = found ? cursor->at : start;
    return found;
}

// Appends only what is certain, so that the output for a text begins with that for any part of it.
static inline void moe_cursor_emit(const moe_cursor *cursor, moe_buffer *out, moe_slice text) {
    if (!cursor->starved)
        moe_buffer_append(out, text.data, text.length);
}
