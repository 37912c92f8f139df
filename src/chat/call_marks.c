#include "chat/call_marks.h"

#include "base/numbers.h"

// Words do for a tag if they are all there, and are more than JSON's own punctuation.
static bool can_open_call(moe_slice text) {
    return moe_slice_trim(text).length > 2;
}

static moe_call_opening read_leading_parts(moe_cursor *cursor, const char *mark) {
    moe_call_opening found = {0};
    const char *rest = mark;
    for (moe_slice part; (part = moe_mark_next_part(&rest)).length;) {
        bool read = moe_mark_read_part(cursor, part, NULL);
        if (read && moe_slice_end(part)[-1] == '>')
            moe_mark_read_part(cursor, part, NULL);
        found.tagged |= read && moe_is_tag(part);
        found.lacking |= !read;
    }
    found.tagged |= !found.lacking && can_open_call(moe_slice_text(mark));
    return found;
}

bool moe_call_head_is_marked(const moe_call_syntax *syntax) {
    return syntax->form != MOE_CALL_OBJECT &&
           can_open_call((moe_slice){syntax->head, strcspn(syntax->head, MOE_NAME MOE_ID "{")});
}

char moe_call_first_byte(const moe_call_syntax *syntax) {
    const char *const marks[] = {syntax->first, syntax->open,
                                 moe_call_head_is_marked(syntax) ? syntax->head : ""};
    char byte = 0;
    for (size_t i = 0; !byte && i < MOE_COUNT(marks); i++)
        byte = marks[i][strspn(marks[i], " \t\r\n")];
    return byte;
}

moe_call_opening moe_call_read_opening(const moe_call_syntax *syntax, moe_cursor *cursor,
                                       bool within_run) {
    moe_call_opening run = {.tagged = true};
    if (!moe_mark_read(cursor, syntax->other_first, NULL))
        run = read_leading_parts(cursor, syntax->first);
    moe_call_opening call = read_leading_parts(cursor, syntax->open);
    return (moe_call_opening){run.tagged || call.tagged,
                              (run.lacking && !within_run) || call.lacking};
}

bool moe_call_read_head(const moe_call_syntax *syntax, moe_cursor *cursor,
                        moe_mark_fields *fields) {
    return moe_mark_read(cursor, syntax->head, fields) ||
           moe_mark_read(cursor, syntax->other_heads[0], fields) ||
           moe_mark_read(cursor, syntax->other_heads[1], fields);
}

bool moe_call_read_parts(moe_cursor *cursor, const char *mark) {
    bool any = false;
    for (moe_slice part; (part = moe_mark_next_part(&mark)).length;)
        any |= moe_mark_read_part(cursor, part, NULL);
    return any;
}

bool moe_call_read_any_tag(moe_cursor *cursor, const char *mark) {
    for (moe_slice part; (part = moe_mark_next_part(&mark)).length;)
        if (moe_is_tag(part) && moe_mark_read_part(cursor, part, NULL))
            return true;
    return false;
}

bool moe_call_at_head(const moe_call_syntax *syntax, moe_cursor *cursor) {
    const char *start = cursor->at;
    bool found =
        (moe_call_read_opening(syntax, cursor, true).tagged || moe_call_head_is_marked(syntax)) &&
        moe_call_read_head(syntax, cursor, NULL);
    cursor->at = start;
    return found;
}

bool moe_call_at_closing_tag(const moe_call_syntax *syntax, moe_cursor *cursor) {
    const char *start = cursor->at;
    bool found = moe_call_read_any_tag(cursor, syntax->tail) ||
                 moe_call_read_any_tag(cursor, syntax->close) ||
                 moe_call_read_any_tag(cursor, syntax->last);
    cursor->at = start;
    return found;
}

moe_slice moe_call_ending(const moe_call_syntax *syntax, bool of_run) {
    const char *const marks[] = {of_run ? syntax->last : "", syntax->close, syntax->tail};
    for (size_t i = 0; i < MOE_COUNT(marks); i++) {
        moe_slice mark = moe_mark_trimmed(marks[i]);
        const char *fixed = moe_slice_end(mark);
        while (fixed > mark.data && !moe_is_placeholder(fixed[-1]))
            fixed--;
        if (fixed < moe_slice_end(mark))
            return moe_slice_between(fixed, moe_slice_end(mark));
    }
    return moe_slice_text("}"); // of the arguments
}
