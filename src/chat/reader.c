#include "chat/reader.h"

#include <stdlib.h>

#include "base/numbers.h"
#include "chat/call_marks.h"

// A call is read again from its start whenever text arrives. Past this size it is only if it could
// have ended or has grown by this share, which keeps the work in proportion to its length.
enum { LONG_CALL = 2048, GROWTH_SHARE = 64 };

// What a step of the reader comes to.
typedef enum { NEEDS_TEXT, NOT_FOUND, FOUND } outcome;

static void add_piece(moe_chat_reader *r, moe_reply_piece piece) {
    if (moe_reserve(&r->pieces, &r->piece_capacity, r->piece_count + 1, sizeof piece))
        r->pieces[r->piece_count++] = piece;
    else
        r->failed = true;
}

static moe_cursor look(const moe_chat_reader *r) {
    return (moe_cursor){r->text.data + r->seen, r->text.data + r->text.length, r->ended, false};
}

static size_t offset_of(const moe_chat_reader *r, const moe_cursor *cursor) {
    return (size_t)(cursor->at - r->text.data);
}

// Drops the white space that is held, and the marks up to the cursor.
static void skip_to(moe_chat_reader *r, const moe_cursor *cursor) {
    r->done = r->seen = r->content_start = offset_of(r, cursor);
    r->markdown = (moe_markdown){0};
}

// Takes the text up to `end` as what the reader is in, holding back any white space at its end.
static void take_text(moe_chat_reader *r, size_t end, bool hold) {
    const char *text = r->text.data;
    moe_markdown_take(&r->markdown, (moe_slice){text + r->seen, end - r->seen});
    while (r->trim && r->done < end && moe_is_blank(text[r->done]))
        r->content_start = ++r->done;
    size_t solid = end;
    while (hold && solid > moe_max(r->done, r->seen) && moe_is_blank(text[solid - 1]))
        solid--;
    if (solid > r->done && (solid > r->seen || !hold)) {
        bool content = r->place != MOE_IN_REASONING;
        add_piece(r, (moe_reply_piece){content ? MOE_PIECE_CONTENT : MOE_PIECE_REASONING, r->done,
                                       solid, 0});
        r->has_content |= content;
        r->done = solid;
        r->trim = false;
    }
    r->seen = end;
}

static bool takes_calls(const moe_chat_reader *r) {
    return r->reading.tools && !(r->reading.single_call && r->call_count);
}

// A forced reply has its calls before any text.
static bool takes_calls_in_text(const moe_chat_reader *r) {
    return takes_calls(r) && !r->reading.forced;
}

static bool read_call(moe_chat_reader *r, moe_cursor *cursor, moe_call_place place,
                      moe_call *call) {
    moe_call_context context = {&r->reading.format->calls, r->reading.tools, r->reading.forced,
                                r->finished};
    bool closed = moe_call_read(&context, cursor, place, call);
    r->failed |= call->name.failed || call->arguments.failed;
    return closed;
}

static void stream_arguments(moe_chat_reader *r) {
    size_t length = r->pending.call.arguments.length;
    if (r->reading.streams_calls && length > r->streamed)
        add_piece(r, (moe_reply_piece){MOE_PIECE_ARGUMENTS, r->streamed, length, r->call_count});
    r->streamed = length;
}

// What is left of a call that went wrong goes with it.
static void skip_broken_call(const moe_chat_reader *r, moe_cursor *cursor) {
    moe_slice ending = moe_call_ending(&r->reading.format->calls, false);
    const char *found = moe_slice_find(moe_slice_between(cursor->at, cursor->end), ending);
    bool tag = found && ending.length > 2;
    cursor->at = tag ? found + ending.length : cursor->end;
    cursor->starved = !tag && !cursor->final;
}

static outcome take_call(moe_chat_reader *r, moe_cursor cursor, moe_call_place place) {
    moe_call *call = &r->pending.call;
    moe_call_free(call);
    r->pending.start = offset_of(r, &cursor);
    bool closed = read_call(r, &cursor, place, call);
    bool shown = r->reading.streams_calls && call->named &&
                 call->arguments.length >= MOE_STREAMED_CALL_BYTES;
    if (shown && !closed && !cursor.starved)
        skip_broken_call(r, &cursor);
    if (shown || (closed && !cursor.starved))
        stream_arguments(r);
    if (cursor.starved)
        return NEEDS_TEXT;
    r->failed |= !moe_reserve(&r->calls, &r->call_capacity, r->call_count + 1, sizeof *r->calls);
    if ((!closed && !shown) || r->failed) {
        moe_call_free(call);
        return NOT_FOUND;
    }
    if (call->whole)
        add_piece(r, (moe_reply_piece){MOE_PIECE_CALL, 0, call->arguments.length, r->call_count});
    r->pending.end = offset_of(r, &cursor);
    r->calls[r->call_count++] = r->pending;
    r->pending = (moe_reply_call){0};
    r->streamed = 0;
    skip_to(r, &cursor);
    r->place = MOE_AFTER_CALL;
    r->trim = !r->has_content;
    return FOUND;
}

// Moves past a call without taking it.
static bool pass_call(moe_chat_reader *r, moe_cursor *cursor, bool *strict) {
    const char *start = cursor->at;
    moe_call call = {0};
    bool found = read_call(r, cursor, MOE_WITHIN_TEXT, &call);
    *strict = moe_chat_is_strict(call.tool);
    moe_call_free(&call);
    return moe_cursor_settle(cursor, start, found);
}

// Whether a backtick follows on the line, so that the one before the call opened a span.
static bool span_closes(moe_cursor *cursor) {
    const char *start = cursor->at;
    int next;
    while ((next = moe_cursor_peek(cursor)) >= 0 && next != '\n' && next != '`')
        cursor->at++;
    cursor->at = start;
    return next == '`';
}

// Whether a call here would only be shown, as code. The cursor may move past it.
static bool is_quoted(moe_chat_reader *r, moe_cursor *cursor) {
    moe_markdown_place place = moe_markdown_where(r->markdown);
    if (place != MOE_IN_SPAN)
        return place == MOE_IN_FENCE;
    const char *start = cursor->at;
    bool quoted = !pass_call(r, cursor, &(bool){0}) || span_closes(cursor);
    return moe_cursor_settle(cursor, start, quoted);
}

// Each step below returns false when it needs more text.

static bool step_between_blocks(moe_chat_reader *r) {
    const moe_chat_format *format = r->reading.format;
    moe_thinking thinking = r->started ? MOE_DONE_THINKING : r->reading.thinking;
    moe_cursor cursor = look(r);
    moe_mark_read(&cursor, format->message_start, NULL);
    // Some models open the block again although the prompt did, or close it without opening it.
    bool may_reason = thinking == MOE_MAY_THINK || thinking == MOE_THINKING ||
                      (thinking == MOE_DONE_THINKING && *format->message_start);
    bool reasons = (may_reason && moe_mark_read(&cursor, format->reasoning_open, NULL)) ||
                   thinking == MOE_THINKING;
    bool answers = !reasons && moe_mark_read(&cursor, format->answer_open, NULL);
    bool opened = answers || thinking == MOE_ANSWERING;
    bool closes =
        !reasons &&
        ((opened && moe_mark_read(&cursor, format->answer_close, NULL)) ||
         (thinking == MOE_MAY_THINK && moe_mark_read(&cursor, format->reasoning_close, NULL)) ||
         moe_mark_read(&cursor, format->other_close, NULL));
    if (cursor.starved)
        return false;
    if (!reasons && !closes && !answers) {
        outcome call = takes_calls(r) ? take_call(r, cursor, MOE_BEFORE_TEXT) : NOT_FOUND;
        answers = call == NOT_FOUND && moe_mark_read(&cursor, format->other_answer_open, NULL);
        r->started |= call == FOUND;
        if (call != NOT_FOUND || cursor.starved)
            return call == FOUND;
    }
    r->trim |= reasons || (offset_of(r, &cursor) > r->seen && !r->has_content);
    r->started = true;
    r->answer_opened = opened || answers || *format->message_start;
    r->place = reasons ? MOE_IN_REASONING : closes ? MOE_BETWEEN_BLOCKS : MOE_IN_CONTENT;
    skip_to(r, &cursor);
    return true;
}

static void skip_stray_tags(const moe_call_syntax *syntax, moe_cursor *cursor, const char *more) {
    while (moe_call_read_any_tag(cursor, syntax->tail) ||
           moe_call_read_any_tag(cursor, syntax->close) || moe_call_read_any_tag(cursor, more))
        continue;
}

// Whether all that is left is the start of a closing tag, which a limit has cut.
static bool ends_in_closing_tag(const moe_call_syntax *syntax, moe_cursor cursor) {
    cursor.final = false;
    return !moe_call_at_closing_tag(syntax, &cursor) && cursor.starved;
}

static bool step_after_call(moe_chat_reader *r) {
    const moe_chat_format *format = r->reading.format;
    const moe_call_syntax *syntax = &format->calls;
    moe_cursor cursor = look(r);
    skip_stray_tags(syntax, &cursor, syntax->text_close);
    moe_cursor next = cursor;
    moe_mark_read(&next, syntax->between, NULL);
    outcome call = next.starved     ? NEEDS_TEXT
                   : takes_calls(r) ? take_call(r, next, MOE_WITHIN_RUN)
                                    : NOT_FOUND;
    if (call != NOT_FOUND)
        return call == FOUND;
    bool closed = moe_call_read_parts(&cursor, syntax->last);
    skip_stray_tags(syntax, &cursor, syntax->last);
    size_t end = offset_of(r, &cursor);
    if (!closed && r->reading.single_call)
        moe_mark_read(&cursor, syntax->between, NULL);
    if (*format->message_start)
        moe_mark_read(&cursor, format->answer_close, NULL);
    if (cursor.starved)
        return false;
    if (r->ended && ends_in_closing_tag(syntax, cursor))
        cursor.at = cursor.end;
    r->run_open = !closed;
    r->calls_end = end;
    skip_to(r, &cursor);
    r->place = *format->message_start ? MOE_BETWEEN_BLOCKS : MOE_IN_CONTENT;
    return true;
}

// Takes the text before the next byte that may begin a mark. False if there is none.
static bool reach_mark(moe_chat_reader *r, const char *close, bool hold) {
    char first = moe_call_first_byte(&r->reading.format->calls);
    char closing = *moe_mark_trimmed(close).data;
    size_t at = r->seen;
    for (char byte; at < r->text.length; at++)
        if ((byte = r->text.data[at]) &&
            (byte == '<' || byte == '[' || byte == first || byte == closing))
            break;
    take_text(r, at, hold);
    return at < r->text.length;
}

// A call in a block of reasoning is a draft if the block is ever closed, and meant if the model
// ends its turn there. No grammar watches it, so it cannot be to a strict tool.
static bool step_in_reasoning(moe_chat_reader *r) {
    const char *close = r->reading.format->reasoning_close;
    if (!reach_mark(r, close, true))
        return false;
    moe_cursor cursor = look(r);
    bool closed = moe_mark_read(&cursor, close, NULL), meant = false, strict;
    if (!closed && takes_calls_in_text(r) && !is_quoted(r, &cursor) &&
        pass_call(r, &cursor, &strict) && !strict &&
        !moe_slice_find(moe_slice_between(cursor.at, cursor.end), moe_mark_trimmed(close))) {
        meant = r->finished;
        cursor.starved = !r->ended;
    }
    if (cursor.starved)
        return false;
    if (!closed && !meant) {
        take_text(r, moe_max(offset_of(r, &cursor), r->seen + 1), true);
        return true;
    }
    cursor = closed ? cursor : look(r);
    skip_to(r, &cursor);
    r->place = MOE_BETWEEN_BLOCKS;
    r->trim = !r->has_content;
    return true;
}

static bool step_in_content(moe_chat_reader *r) {
    const moe_chat_format *format = r->reading.format;
    const char *close = r->answer_opened ? format->answer_close : "";
    if (!reach_mark(r, close, takes_calls_in_text(r) || r->call_count || *close))
        return false;
    moe_cursor cursor = look(r);
    bool closed = !r->reading.forced && (moe_mark_read(&cursor, close, NULL) ||
                                         moe_mark_read(&cursor, format->other_close, NULL));
    if (!closed && takes_calls_in_text(r) && !is_quoted(r, &cursor) && !cursor.starved) {
        outcome call = take_call(r, cursor, MOE_WITHIN_TEXT);
        if (call != NOT_FOUND)
            return call == FOUND;
    }
    if (cursor.starved)
        return false;
    if (closed) {
        skip_to(r, &cursor);
        r->place = MOE_BETWEEN_BLOCKS;
    } else {
        take_text(r, moe_max(offset_of(r, &cursor), r->seen + 1), false);
    }
    return true;
}

static bool advance(moe_chat_reader *r) {
    static bool (*const steps[])(moe_chat_reader *) = {
        [MOE_BETWEEN_BLOCKS] = step_between_blocks,
        [MOE_IN_REASONING] = step_in_reasoning,
        [MOE_IN_CONTENT] = step_in_content,
        [MOE_AFTER_CALL] = step_after_call,
    };
    r->failed |= r->text.failed;
    while (!r->failed && steps[r->place](r))
        continue;
    return !r->failed;
}

// Whether the last `length` bytes complete the mark, whose spacing only its end is sure to keep.
static bool just_wrote(const moe_chat_reader *r, size_t length, moe_slice mark) {
    enum { SURE = 6 };
    size_t size = moe_min(mark.length, SURE), reach = moe_min(r->text.length, length + size - 1);
    return moe_slice_find((moe_slice){r->text.data + r->text.length - reach, reach},
                          (moe_slice){moe_slice_end(mark) - size, size});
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
    const moe_chat_format *format = r->reading.format;
    moe_slice ending = moe_call_ending(&format->calls, false);
    return just_wrote(r, length, moe_mark_trimmed(format->reasoning_close)) ||
           (moe_slice_end(ending)[-1] == '}' ? just_closed_object(r, length)
                                             : just_wrote(r, length, ending));
}

bool moe_chat_reader_feed(moe_chat_reader *r, const char *text, size_t length) {
    size_t pending = r->text.length - r->seen;
    moe_buffer_append(&r->text, text, length);
    if (pending > LONG_CALL && r->text.length - r->tried < pending / GROWTH_SHARE &&
        !r->text.failed && !could_have_ended(r, length))
        return true;
    r->tried = r->text.length;
    return advance(r);
}

// Some models answer without closing their reasoning. It has been streamed as that by now.
static void answer_with_reasoning(moe_chat_reader *r) {
    for (size_t i = 0, count = r->piece_count; i < count; i++) {
        moe_reply_piece piece = r->pieces[i];
        piece.kind = MOE_PIECE_CONTENT;
        add_piece(r, piece);
    }
}

bool moe_chat_reader_end(moe_chat_reader *r) {
    r->ended = true;
    moe_buffer_text(&r->text, "");
    if (!advance(r) || r->call_count)
        return !r->failed;
    if (r->place == MOE_IN_CONTENT)
        take_text(r, r->text.length, false);
    else if (r->place == MOE_IN_REASONING && r->finished && !r->has_content)
        answer_with_reasoning(r);
    return !r->failed;
}

bool moe_chat_reader_is_reasoning(const moe_chat_reader *r) {
    return r->started ? r->place == MOE_IN_REASONING : r->reading.thinking == MOE_THINKING;
}

size_t moe_chat_reader_answer_bytes(const moe_chat_reader *r, bool *undecided) {
    *undecided = r->place != MOE_IN_CONTENT;
    if (r->pending.call.begun || moe_chat_reader_is_reasoning(r))
        return 0;
    return r->text.length - (*undecided ? r->seen : r->content_start);
}

void moe_chat_reader_gather(const moe_chat_reader *r, moe_piece_kind kind, moe_buffer *out) {
    moe_buffer_text(out, "");
    for (size_t i = 0; i < r->piece_count; i++)
        if (r->pieces[i].kind == kind)
            moe_buffer_append(out, r->text.data + r->pieces[i].start,
                              r->pieces[i].end - r->pieces[i].start);
}

void moe_chat_reader_free(moe_chat_reader *r) {
    for (size_t i = 0; i < r->call_count; i++)
        moe_call_free(&r->calls[i].call);
    moe_call_free(&r->pending.call);
    free(r->calls);
    free(r->pieces);
    moe_buffer_free(&r->text);
}
