#include "chat/reader.h"

#include <stdlib.h>
#include <string.h>

#include "base/numbers.h"

// A call is read again from its start whenever text arrives. Past this size it is only if it could
// have ended or has grown by an eighth, which keeps the work in proportion to its length.
enum { LONG_CALL = 512 };

static void add_piece(moe_chat_reader *r, moe_piece piece) {
    if (moe_reserve(&r->pieces, &r->piece_capacity, r->piece_count + 1, sizeof piece))
        r->pieces[r->piece_count++] = piece;
    else
        r->failed = true;
}

static moe_cursor look(const moe_chat_reader *r) {
    return (moe_cursor){r->text.data + r->seen, r->text.data + r->text.length, false};
}

static bool must_wait(const moe_chat_reader *r, const moe_cursor *cursor) {
    return cursor->starved && !r->ended;
}

// Drops the white space that is held, and the markup up to the cursor.
static void skip_to(moe_chat_reader *r, const moe_cursor *cursor) {
    r->done = r->seen = (size_t)(cursor->at - r->text.data);
}

// Takes the text up to `end` as what the reader is in, holding back any white space at its end.
static void take_text(moe_chat_reader *r, size_t end, bool hold) {
    const char *text = r->text.data;
    while (r->trim && r->done < end && moe_is_blank(text[r->done]))
        r->done++;
    size_t solid = end;
    while (hold && solid > moe_max(r->done, r->seen) && moe_is_blank(text[solid - 1]))
        solid--;
    if (solid > r->done && (solid > r->seen || !hold)) {
        bool content = r->place != MOE_IN_REASONING;
        add_piece(r,
                  (moe_piece){content ? MOE_PIECE_CONTENT : MOE_PIECE_REASONING, r->done, solid});
        r->has_content |= content;
        r->done = solid;
        r->trim = false;
    }
    r->seen = end;
}

static bool takes_calls(const moe_chat_reader *r) {
    return r->reading.calls.tools && !(r->reading.single_call && r->call_count);
}

// A forced reply has its calls at the start of its answer, and nowhere else.
static bool watches_triggers(const moe_chat_reader *r) {
    return takes_calls(r) && !r->reading.calls.forced;
}

static bool at_trigger(const moe_chat_reader *r, moe_cursor *cursor) {
    const char *const *triggers = r->reading.calls.syntax->triggers, *start = cursor->at;
    bool found = (triggers[0] && moe_cursor_literal(cursor, triggers[0])) ||
                 (triggers[1] && moe_cursor_literal(cursor, triggers[1]));
    cursor->at = start;
    return found;
}

// With `deliver`, a call that is sure to be one becomes a piece.
static bool read_call(moe_chat_reader *r, moe_cursor *cursor, bool deliver) {
    moe_call call = {0};
    bool found = moe_call_read(&r->reading.calls, cursor, r->place != MOE_AFTER_CALL, &call);
    r->failed |= call.name.failed || call.arguments.failed ||
                 !moe_reserve(&r->calls, &r->call_capacity, r->call_count + 1, sizeof call);
    if (!found || !deliver || must_wait(r, cursor) || r->failed) {
        moe_call_free(&call);
        return found;
    }
    add_piece(r, (moe_piece){MOE_PIECE_CALL, r->call_count, 0});
    r->calls[r->call_count++] = call;
    skip_to(r, cursor);
    r->place = MOE_AFTER_CALL;
    r->trim = !r->has_content;
    return true;
}

// Each step below returns false when it needs more text.

static bool step_at_start(moe_chat_reader *r) {
    moe_thinking thinking = r->reading.thinking;
    moe_cursor cursor = look(r);
    // Some models open the block again although the prompt did.
    bool opens = thinking != MOE_ANSWERING && moe_cursor_phrase(&cursor, MOE_THINK);
    if (must_wait(r, &cursor))
        return false;
    skip_to(r, &cursor);
    r->trim = r->reasoned = opens || thinking == MOE_THINKING;
    r->place = r->reasoned ? MOE_IN_REASONING : MOE_AT_ANSWER;
    return true;
}

static bool step_at_answer(moe_chat_reader *r) {
    moe_cursor cursor = look(r);
    r->answer_start = r->seen;
    if (takes_calls(r) && read_call(r, &cursor, true))
        return !must_wait(r, &cursor);
    if (must_wait(r, &cursor))
        return false;
    r->place = MOE_IN_CONTENT;
    return true;
}

static bool step_after_call(moe_chat_reader *r) {
    moe_cursor cursor = look(r);
    if (takes_calls(r) && read_call(r, &cursor, true))
        return !must_wait(r, &cursor);
    bool closed = moe_cursor_phrase(&cursor, r->reading.calls.syntax->last);
    if (!closed && r->reading.single_call)
        moe_cursor_phrase(&cursor, r->reading.calls.syntax->between);
    if (must_wait(r, &cursor))
        return false;
    r->run_open = !closed;
    skip_to(r, &cursor);
    r->place = MOE_IN_CONTENT;
    return true;
}

// Takes the text before the next '<', with which all markup begins. False if there is none.
static bool reach_markup(moe_chat_reader *r, bool hold) {
    const char *next = memchr(r->text.data + r->seen, '<', r->text.length - r->seen);
    take_text(r, next ? (size_t)(next - r->text.data) : r->text.length, hold);
    return next;
}

// A call in a think block is a draft if the block is ever closed, and meant if it is not.
static bool step_in_reasoning(moe_chat_reader *r) {
    if (!reach_markup(r, true))
        return false;
    moe_cursor cursor = look(r);
    bool closed = moe_cursor_literal(&cursor, MOE_THINK_END), meant = false;
    if (!closed && watches_triggers(r) && at_trigger(r, &cursor) && read_call(r, &cursor, false)) {
        meant = !memmem(cursor.at, (size_t)(cursor.end - cursor.at), MOE_THINK_END,
                        strlen(MOE_THINK_END));
        cursor.starved |= meant;
    }
    if (must_wait(r, &cursor))
        return false;
    if (!closed && !meant) {
        take_text(r, moe_max((size_t)(cursor.at - r->text.data), r->seen + 1), true);
        return true;
    }
    cursor = closed ? cursor : look(r);
    skip_to(r, &cursor);
    r->place = MOE_AT_ANSWER;
    r->trim = true;
    return true;
}

static bool step_in_content(moe_chat_reader *r) {
    const moe_call_syntax *syntax = r->reading.calls.syntax;
    bool tagged = r->reasoned && syntax->response_tags && !r->reading.calls.forced;
    if (!reach_markup(r, watches_triggers(r) || r->call_count))
        return false;
    moe_cursor cursor = look(r);
    if (watches_triggers(r) && at_trigger(r, &cursor) && read_call(r, &cursor, true))
        return !must_wait(r, &cursor);
    bool tag = tagged && moe_cursor_literal(&cursor, r->has_content ? "</response>" : "<response>");
    if (must_wait(r, &cursor))
        return false;
    if (tag)
        skip_to(r, &cursor);
    else
        take_text(r, r->seen + 1, false);
    return true;
}

static bool advance(moe_chat_reader *r) {
    static bool (*const steps[])(moe_chat_reader *) = {
        [MOE_AT_START] = step_at_start,     [MOE_IN_REASONING] = step_in_reasoning,
        [MOE_AT_ANSWER] = step_at_answer,   [MOE_IN_CONTENT] = step_in_content,
        [MOE_AFTER_CALL] = step_after_call,
    };
    r->failed |= r->text.failed;
    while (!r->failed && steps[r->place](r))
        continue;
    return !r->failed;
}

// Whether the last `length` bytes complete the mark, whose spacing only its end is sure to keep.
static bool just_wrote(const moe_chat_reader *r, size_t length, const char *mark) {
    enum { SURE = 6 };
    moe_slice whole = moe_slice_trim((moe_slice){mark, strlen(mark)});
    size_t size = moe_min(whole.length, SURE);
    size_t reach = moe_min(r->text.length, length + size - 1);
    return size && memmem(r->text.data + r->text.length - reach, reach,
                          whole.data + whole.length - size, size);
}

// Whether the last `length` bytes close an outermost object. No byte is scanned twice for one call.
static bool just_closed_object(moe_chat_reader *r, size_t length) {
    moe_brace_scan *scan = &r->braces;
    if (scan->start != r->seen)
        *scan = (moe_brace_scan){.start = r->seen, .at = r->seen};
    bool closed = false;
    for (; scan->at < r->text.length; scan->at++) {
        char byte = r->text.data[scan->at];
        scan->quoted ^= byte == '"';
        if (scan->quoted)
            scan->at += byte == '\\';
        else if (byte == '{')
            scan->depth++;
        else if (byte == '}' && scan->depth && !--scan->depth)
            closed = scan->at >= r->text.length - length;
    }
    return closed;
}

static bool could_have_ended(moe_chat_reader *r, size_t length) {
    const moe_call_syntax *syntax = r->reading.calls.syntax;
    if (just_wrote(r, length, MOE_THINK_END))
        return true;
    if (syntax->form == MOE_CALL_OBJECT && !*syntax->close)
        return just_closed_object(r, length);
    return just_wrote(r, length, syntax->close) || ((!*syntax->close || syntax->unframed) &&
                                                    just_wrote(r, length, syntax->after_arguments));
}

bool moe_chat_reader_feed(moe_chat_reader *r, const char *text, size_t length) {
    size_t pending = r->text.length - r->seen;
    moe_buffer_append(&r->text, text, length);
    if (pending > LONG_CALL && r->text.length - r->tried < pending / 8 && !r->text.failed &&
        !could_have_ended(r, length))
        return true;
    r->tried = r->text.length;
    return advance(r);
}

bool moe_chat_reader_end(moe_chat_reader *r) {
    r->ended = true;
    moe_buffer_text(&r->text, "");
    if (advance(r) && r->place == MOE_IN_CONTENT && !r->call_count)
        take_text(r, r->text.length, false);
    return !r->failed;
}

void moe_chat_reader_gather(const moe_chat_reader *r, moe_piece_kind kind, moe_buffer *out) {
    moe_buffer_text(out, "");
    for (const moe_piece *piece = r->pieces; piece && piece < r->pieces + r->piece_count; piece++)
        if (piece->kind == kind)
            moe_buffer_append(out, r->text.data + piece->start, piece->end - piece->start);
}

void moe_chat_reader_free(moe_chat_reader *r) {
    for (size_t i = 0; i < r->call_count; i++)
        moe_call_free(&r->calls[i]);
    free(r->calls);
    free(r->pieces);
    moe_buffer_free(&r->text);
}
