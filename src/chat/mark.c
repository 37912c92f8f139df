#include "chat/mark.h"

enum { MAX_ANY = 64 };

static bool is_name_byte(int byte) {
    return byte >= ' ' && byte != '"' && byte != '\\' && byte != '<' && byte != '>';
}

bool moe_is_call_name(moe_slice name) {
    for (size_t i = 0; i < name.length; i++)
        if (!is_name_byte((unsigned char)name.data[i]))
            return false;
    return name.length && name.length <= MOE_MAX_CALL_NAME &&
           moe_slice_trim(name).length == name.length;
}

static bool match(moe_cursor *cursor, moe_slice mark, moe_mark_fields *fields);

// The shortest run of whole words after which the rest of the mark follows.
static bool match_name(moe_cursor *cursor, moe_slice rest, moe_slice *name,
                       moe_mark_fields *fields) {
    moe_cursor_blanks(cursor);
    const char *start = cursor->at;
    bool ends_mark = !moe_slice_trim(rest).length;
    for (; cursor->at - start <= MOE_MAX_CALL_NAME; cursor->at++) {
        int next = moe_cursor_peek(cursor);
        const char *end = cursor->at;
        if (end > start && !(ends_mark ? is_name_byte(next) : moe_is_word_byte(next))) {
            *name = moe_slice_trim(moe_slice_between(start, end));
            if (moe_cursor_settle(cursor, end, match(cursor, rest, fields)))
                return true;
        }
        if (!is_name_byte(next))
            break;
    }
    return false;
}

static bool match_any(moe_cursor *cursor, moe_slice rest, moe_mark_fields *fields) {
    for (size_t skipped = 0; skipped < MAX_ANY && moe_cursor_peek(cursor) >= 0; skipped++) {
        const char *start = cursor->at;
        if (match(cursor, rest, fields))
            return true;
        cursor->at = start + 1;
    }
    return false;
}

static bool match_word(moe_cursor *cursor, bool only_digits) {
    const char *start = cursor->at;
    for (int next; next = moe_cursor_peek(cursor), cursor->at - start < MAX_ANY; cursor->at++)
        if (only_digits ? next < '0' || next > '9' : !moe_is_word_byte(next))
            break;
    return cursor->at > start;
}

static bool match(moe_cursor *cursor, moe_slice mark, moe_mark_fields *fields) {
    bool gap = true;
    for (const char *at = mark.data, *end = moe_slice_end(mark); at < end; at++) {
        moe_slice rest = moe_slice_between(at + 1, end);
        if (*at == *MOE_NAME || *at == *MOE_KEY)
            return match_name(cursor, rest, *at == *MOE_NAME ? &fields->name : &fields->key,
                              fields);
        if (*at == *MOE_ANY)
            return match_any(cursor, rest, fields);
        if (!moe_is_blank(*at)) {
            if (gap || *at == '[')
                moe_cursor_blanks(cursor);
            if (moe_is_placeholder(*at) ? !match_word(cursor, *at == *MOE_INDEX)
                                        : !moe_cursor_byte(cursor, *at))
                return false;
        }
        gap = moe_is_blank(*at) || *at == '>' || *at == '{';
    }
    return true;
}

bool moe_mark_read_part(moe_cursor *cursor, moe_slice part, moe_mark_fields *fields) {
    const char *start = cursor->at;
    moe_mark_fields found = fields ? *fields : (moe_mark_fields){0};
    bool read = moe_slice_trim(part).length && match(cursor, part, &found);
    if (read && fields)
        *fields = found;
    return moe_cursor_settle(cursor, start, read);
}

bool moe_mark_read(moe_cursor *cursor, const char *mark, moe_mark_fields *fields) {
    return moe_mark_read_part(cursor, moe_slice_text(mark), fields);
}

void moe_mark_write(moe_buffer *out, const char *mark, const moe_mark_fields *fields) {
    for (; *mark; mark++) {
        moe_slice text = *mark == *MOE_NAME   ? fields->name
                         : *mark == *MOE_KEY  ? fields->key
                         : *mark == *MOE_ID   ? fields->id
                         : *mark == *MOE_TYPE ? fields->type
                                              : (moe_slice){mark, 1};
        if (*mark == *MOE_INDEX)
            moe_buffer_printf(out, "%zu", fields->index);
        else if (text.length)
            moe_buffer_append(out, text.data, text.length);
    }
}

moe_slice moe_mark_next_part(const char **rest) {
    const char *start = *rest + strspn(*rest, " \t\r\n");
    *rest = *start ? start + 1 + strcspn(start + 1, "<[\n") : start;
    return moe_slice_trim(moe_slice_between(start, *rest));
}

bool moe_is_tag(moe_slice text) {
    return text.length > 2 &&
           (text.data[0] == '<' ||
            (text.data[0] == '[' &&
             (text.data[1] == '/' || (text.data[1] >= 'A' && text.data[1] <= 'Z'))));
}

bool moe_mark_drop_ending(moe_slice *text, const char *mark) {
    moe_slice ending = moe_mark_trimmed(mark);
    size_t end = text->length;
    while (end && moe_is_blank(text->data[end - 1]))
        end--;
    if (!ending.length || end < ending.length ||
        memcmp(text->data + end - ending.length, ending.data, ending.length) != 0)
        return false;
    text->length = end - ending.length;
    return true;
}
