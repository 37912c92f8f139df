#include "chat/cursor.h"

#include <string.h>

#include "base/json.h"

// A value must still parse once a client has put it in a request.
enum { MAX_DEPTH = MOE_JSON_MAX_DEPTH - 16 };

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

int moe_cursor_peek(moe_cursor *cursor) {
    if (cursor->at < cursor->end)
        return (unsigned char)*cursor->at;
    cursor->starved = true;
    return -1;
}

void moe_cursor_blanks(moe_cursor *cursor) {
    while (moe_is_blank(moe_cursor_peek(cursor)))
        cursor->at++;
}

static bool take(moe_cursor *cursor, char byte) {
    bool found = moe_cursor_peek(cursor) == (unsigned char)byte;
    cursor->at += found;
    return found;
}

static bool settle(moe_cursor *cursor, const char *start, bool found) {
    cursor->at = found ? cursor->at : start;
    return found;
}

bool moe_cursor_literal(moe_cursor *cursor, const char *text) {
    const char *start = cursor->at;
    while (*text && take(cursor, *text))
        text++;
    return settle(cursor, start, !*text);
}

bool moe_cursor_phrase(moe_cursor *cursor, const char *text) {
    const char *start = cursor->at;
    for (bool gap = true; *text; gap = moe_is_blank(*text++)) {
        if (moe_is_blank(*text))
            continue;
        if (gap || *text == '[')
            moe_cursor_blanks(cursor);
        if (!take(cursor, *text))
            break;
    }
    return settle(cursor, start, !*text);
}

static bool take_any(moe_cursor *cursor, const char *set) {
    int next = moe_cursor_peek(cursor);
    bool found = next > 0 && strchr(set, next);
    cursor->at += found;
    return found;
}

static bool digits(moe_cursor *cursor) {
    const char *start = cursor->at;
    while (take_any(cursor, "0123456789"))
        continue;
    return cursor->at > start;
}

static bool number(moe_cursor *cursor) {
    take(cursor, '-');
    if ((!take(cursor, '0') && !digits(cursor)) || (take(cursor, '.') && !digits(cursor)))
        return false;
    if (!take_any(cursor, "eE"))
        return true;
    take_any(cursor, "+-");
    return digits(cursor);
}

static bool escape(moe_cursor *cursor) {
    if (!take(cursor, 'u'))
        return take_any(cursor, "\"\\/bfnrt");
    int count = 0;
    while (count < 4 && take_any(cursor, "0123456789abcdefABCDEF"))
        count++;
    return count == 4;
}

static bool string(moe_cursor *cursor) {
    if (!moe_cursor_phrase(cursor, "\""))
        return false;
    for (int next; (next = moe_cursor_peek(cursor)) >= ' ';) {
        cursor->at++;
        if (next == '"')
            return true;
        if (next == '\\' && !escape(cursor))
            break;
    }
    return false;
}

static bool value(moe_cursor *cursor, size_t depth) {
    moe_cursor_blanks(cursor);
    if (moe_cursor_peek(cursor) == '"')
        return string(cursor);
    bool object = take(cursor, '{');
    if (!object && !take(cursor, '['))
        return moe_cursor_literal(cursor, "true") || moe_cursor_literal(cursor, "false") ||
               moe_cursor_literal(cursor, "null") || number(cursor);
    const char *close = object ? "}" : "]";
    if (moe_cursor_phrase(cursor, close))
        return true;
    do {
        if (depth == MAX_DEPTH || (object && !(string(cursor) && moe_cursor_phrase(cursor, ":"))) ||
            !value(cursor, depth + 1))
            return false;
    } while (moe_cursor_phrase(cursor, ","));
    return moe_cursor_phrase(cursor, close);
}

bool moe_cursor_json(moe_cursor *cursor, moe_slice *found) {
    const char *start = cursor->at;
    bool valid = settle(cursor, start, value(cursor, 0));
    *found = moe_slice_trim((moe_slice){start, (size_t)(cursor->at - start)});
    return valid;
}
