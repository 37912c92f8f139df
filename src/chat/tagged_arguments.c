#include "chat/tagged_arguments.h"

#include "chat/call_marks.h"
#include "chat/literal.h"
#include "chat/parameters.h"

typedef struct {
    const moe_call_context *context;
    const moe_call_syntax *syntax;
    moe_cursor *cursor;
    moe_buffer *out;
    json_object *root; // the tool's parameters
    bool exact;        // a grammar wrote it, so there are no slips
    bool typed;        // an argument's mark tells a string from any other value
    bool own_lines;    // a value has a line break on either side

    const char *close;      // of the value that is being read
    char close_byte;        // its first, past any white space
    const char *text_until; // closing tags before this are known to be part of it
} parser;

static void emit(parser *p, const char *text) {
    moe_cursor_emit(p->cursor, p->out, moe_slice_text(text));
}

// Goes back after a look ahead, and passes on what it found.
static bool back_to(parser *p, const char *start, bool found) {
    p->cursor->at = start;
    return found;
}

static bool at_tail(parser *p) {
    const char *start = p->cursor->at, *tail = p->syntax->tail;
    return back_to(p, start, moe_mark_read_part(p->cursor, moe_mark_next_part(&tail), NULL));
}

static bool read_key(parser *p, moe_mark_fields *fields, bool *is_text) {
    *is_text = p->typed && moe_mark_read(p->cursor, p->syntax->text_open, fields);
    return *is_text || moe_mark_read(p->cursor, p->syntax->json_open, fields);
}

static json_object *schema_of(const parser *p, moe_slice key, bool *declared) {
    char name[MOE_MAX_CALL_NAME + 1] = "";
    memcpy(name, key.data, key.length);
    json_object *properties = moe_json_get(p->root, "properties"), *schema = NULL;
    *declared = !properties || json_object_object_get_ex(properties, name, &schema);
    return schema;
}

static bool is_given(const parser *p, moe_slice key) {
    moe_slice rest = moe_slice_of(p->out);
    for (const char *at; (at = moe_slice_find(rest, key));
         rest = moe_slice_between(at + 1, moe_slice_end(rest)))
        if (at > p->out->data && at[-1] == '"' && strncmp(at + key.length, "\": ", 3) == 0)
            return true;
    return false;
}

// The opening of an argument that the tool has, and the call does not have yet.
static bool at_new_key(parser *p) {
    const char *start = p->cursor->at;
    moe_mark_fields fields = {0};
    bool is_text, declared = false;
    if (read_key(p, &fields, &is_text))
        schema_of(p, fields.key, &declared);
    return back_to(p, start, declared && !is_given(p, fields.key));
}

// Moves past a closing mark, written once or more, from which the call goes on as it should.
static bool read_proper_end(parser *p) {
    const char *start = p->cursor->at;
    bool closed = moe_mark_read(p->cursor, p->close, NULL), is_text;
    if (!closed || p->exact)
        return closed;
    moe_mark_read(p->cursor, p->close, NULL);
    const char *end = p->cursor->at;
    moe_mark_read(p->cursor, p->syntax->separator, NULL);
    bool goes_on = at_tail(p) || read_key(p, NULL, &is_text) || moe_cursor_at_end(p->cursor);
    return back_to(p, goes_on ? end : start, goes_on);
}

// Whether the value is never properly closed: the reply ends first, or the next call begins.
static bool stays_open(parser *p) {
    moe_cursor *cursor = p->cursor;
    const char *start = cursor->at;
    for (; moe_cursor_peek(cursor) >= 0; cursor->at++) {
        if (moe_is_blank(*cursor->at))
            continue;
        if (moe_call_at_head(p->syntax, cursor))
            return back_to(p, start, true);
        p->text_until = cursor->at;
        if (read_proper_end(p))
            return back_to(p, start, false);
    }
    p->text_until = cursor->end;
    return back_to(p, start, p->context->finished);
}

// Where the value's closing mark, or the call's first, is left out.
static bool read_slipped_end(parser *p, bool line_start) {
    moe_cursor *cursor = p->cursor;
    const char *start = cursor->at;
    bool closed = moe_mark_read(cursor, p->close, NULL);
    if (!closed && p->own_lines && !line_start)
        return false;
    if (!closed && at_new_key(p))
        return true;
    bool call_ends = start >= p->text_until && (moe_call_at_closing_tag(p->syntax, cursor) ||
                                                (closed && moe_call_at_head(p->syntax, cursor)));
    return moe_cursor_settle(cursor, start, call_ends && stays_open(p));
}

static bool read_end(parser *p, bool line_start) {
    return read_proper_end(p) || (!p->exact && read_slipped_end(p, line_start));
}

// A line break before the end belongs to the marks where they have one, or are left out.
static bool read_end_of_text(parser *p) {
    moe_cursor *cursor = p->cursor;
    const char *start = cursor->at;
    bool line_start = moe_cursor_literal(cursor, "\n");
    int next = moe_cursor_peek(cursor);
    if (next != '<' && next != (unsigned char)p->close_byte)
        return back_to(p, start, false);
    if (line_start && !p->own_lines) {
        const char *after = cursor->at;
        if (back_to(p, after, moe_mark_read(cursor, p->close, NULL)))
            return back_to(p, start, false);
    }
    return moe_cursor_settle(cursor, start, read_end(p, line_start || start[-1] == '\n'));
}

static bool read_text(parser *p) {
    if (p->own_lines)
        moe_cursor_literal(p->cursor, "\n");
    emit(p, "\"");
    while (p->syntax->cdata && !p->exact && moe_cursor_literal(p->cursor, "<![CDATA["))
        while (!moe_cursor_literal(p->cursor, "]]>") && moe_cursor_peek(p->cursor) >= 0)
            moe_literal_take_text(p->cursor, ']', p->out);
    while (!read_end_of_text(p)) {
        if (moe_cursor_peek(p->cursor) < 0 || p->cursor->starved)
            return false;
        moe_literal_take_text(p->cursor, p->close_byte, p->out);
    }
    emit(p, "\"");
    return true;
}

// Text is the value that it spells unless the schema wants a string there. Where it takes both,
// only a list or an object that is strict JSON is surely not meant as text.
static bool spells_value(parser *p, json_object *schema, moe_slice text, moe_slice json) {
    bool container = *json.data == '[' || *json.data == '{';
    return *json.data != '"' &&
           (!moe_parameter_admits(p->root, schema, '"') ||
            (moe_parameter_admits(p->root, schema, *json.data) &&
             (!container ||
              (text.length == json.length && memcmp(text.data, json.data, text.length) == 0))));
}

static bool read_value_or_text(parser *p, json_object *schema) {
    moe_cursor *cursor = p->cursor;
    const char *start = cursor->at;
    moe_buffer json = {0};
    bool is_value = moe_literal_read(cursor, "", &json) && !cursor->starved && !json.failed &&
                    spells_value(p, schema, moe_slice_trim(moe_slice_between(start, cursor->at)),
                                 moe_slice_of(&json)) &&
                    read_end(p, true);
    if (is_value)
        moe_cursor_emit(cursor, p->out, moe_slice_of(&json));
    p->out->failed |= json.failed;
    moe_buffer_free(&json);
    return moe_cursor_settle(cursor, start, is_value) || read_text(p);
}

// One that turns out to be no value becomes text, unless its start may have been streamed.
static bool read_value(parser *p) {
    const char *start = p->cursor->at;
    size_t length = p->out->length;
    if (moe_literal_read(p->cursor, "", p->out) && read_end(p, true))
        return true;
    if (p->cursor->starved || p->out->length >= MOE_STREAMED_CALL_BYTES)
        return false;
    moe_buffer_truncate(p->out, length);
    p->cursor->at = start;
    return read_text(p);
}

static bool at_container(parser *p) {
    const char *start = p->cursor->at;
    moe_cursor_blanks(p->cursor);
    int next = moe_cursor_peek(p->cursor);
    return back_to(p, start, next == '[' || next == '{');
}

static bool read_argument(parser *p, moe_slice key, bool is_text) {
    const moe_call_syntax *syntax = p->syntax;
    json_object *schema = schema_of(p, key, &(bool){0});
    p->close = is_text ? syntax->text_close : syntax->json_close;
    p->close_byte = *moe_mark_trimmed(p->close).data;
    if (*syntax->quote) {
        bool read = moe_literal_read(p->cursor, syntax->quote, p->out);
        moe_mark_read(p->cursor, p->close, NULL);
        return read;
    }
    if (p->typed)
        return is_text ? read_text(p) : read_value(p);
    if (p->exact)
        return moe_parameter_spelling(schema) == MOE_SPELL_JSON ? read_value(p) : read_text(p);
    if (moe_parameter_is_text(p->root, schema))
        return read_text(p);
    return !moe_parameter_admits(p->root, schema, '"') && at_container(p)
               ? read_value(p)
               : read_value_or_text(p, schema);
}

bool moe_tagged_arguments_read(const moe_call_context *context, moe_cursor *cursor,
                               moe_call *call) {
    const moe_call_syntax *syntax = context->syntax;
    parser p = {
        .context = context,
        .syntax = syntax,
        .cursor = cursor,
        .out = &call->arguments,
        .root = moe_json_get(call->tool, "parameters"),
        .exact = context->forced || moe_chat_is_strict(call->tool),
        .typed = !*syntax->quote && strcmp(syntax->text_open, syntax->json_open) != 0,
        .own_lines = *syntax->text_close == '\n',
        .text_until = cursor->at,
    };
    moe_mark_fields fields = {0};
    size_t count = 0;
    emit(&p, "{");
    for (bool is_text; !at_tail(&p) && read_key(&p, &fields, &is_text); count++) {
        emit(&p, count ? ", \"" : "\"");
        moe_cursor_emit(cursor, p.out, fields.key);
        emit(&p, "\": ");
        if (!read_argument(&p, fields.key, is_text))
            return false;
        moe_mark_read(cursor, syntax->separator, NULL);
    }
    // A call that a limit cut between two arguments would look whole, but for its closing marks.
    if (!moe_call_read_parts(cursor, syntax->tail) && !moe_call_at_closing_tag(syntax, cursor) &&
        !(count &&
          (moe_call_at_head(syntax, cursor) || (moe_cursor_at_end(cursor) && context->finished))))
        return false;
    emit(&p, "}");
    call->whole = !cursor->starved;
    return true;
}
