#include "chat/cursor.h"

moe_slice moe_slice_trim(moe_slice text) {
    while (text.length && moe_is_blank(text.data[0]))
        text = (moe_slice){text.data + 1, text.length - 1};
    while (text.length && moe_is_blank(text.data[text.length - 1]))
        text.length--;
    return text;
}

bool moe_slice_is(moe_slice slice, const char *text) {
    return slice.length == strlen(text) && memcmp(slice.data, text, slice.length) == 0;
}

const char *moe_slice_find(moe_slice text, moe_slice part) {
    return part.length ? memmem(text.data, text.length, part.data, part.length) : NULL;
}

const char *moe_slice_find_last(moe_slice text, moe_slice part) {
    for (size_t end = text.length; part.length && end >= part.length; end--)
        if (memcmp(text.data + end - part.length, part.data, part.length) == 0)
            return text.data + end - part.length;
    return NULL;
}

void moe_cursor_blanks(moe_cursor *cursor) {
    while (moe_is_blank(moe_cursor_peek(cursor)))
        cursor->at++;
}

bool moe_cursor_literal(moe_cursor *cursor, const char *text) {
    const char *start = cursor->at;
    while (*text && moe_cursor_byte(cursor, *text))
        text++;
    return moe_cursor_settle(cursor, start, !*text);
}

bool moe_cursor_at_end(moe_cursor *cursor) {
    const char *start = cursor->at;
    moe_cursor_blanks(cursor);
    bool ended = cursor->at == cursor->end;
    cursor->at = start;
    return ended;
}
