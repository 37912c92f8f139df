#include "chat/call.h"

#include "chat/call_marks.h"
#include "chat/literal.h"
#include "chat/tagged_arguments.h"

typedef struct {
    const moe_call_context *context;
    const moe_call_syntax *syntax;
    moe_cursor *cursor;
    const char *start;
    moe_call *call;
    bool plainly_a_call; // its marks alone say so, whichever tool it names
} parser;

static bool set_name(parser *p, moe_slice name) {
    moe_call *call = p->call;
    if (p->cursor->starved || !moe_is_call_name(name))
        return false;
    moe_buffer_truncate(&call->name, 0);
    moe_buffer_append(&call->name, name.data, name.length);
    call->tool = moe_chat_find_tool(p->context->tools, name);
    return call->tool || (p->plainly_a_call && !memchr(name.data, ' ', name.length));
}

static void note_arguments_start(parser *p) {
    p->call->arguments_start = (size_t)(p->cursor->at - p->start);
    p->call->named = p->call->name.length && !p->cursor->starved;
    p->call->begun |= p->call->named;
}

// Replaces `text` with what the next value spells, which is nothing unless it is a string.
static bool read_string(parser *p, moe_buffer *text) {
    moe_buffer json = {0};
    moe_error error = {0};
    bool read = moe_literal_read(p->cursor, "", &json) && !p->cursor->starved && !json.failed;
    json_object *value = read ? moe_json_take(json.data, json.length, &(size_t){0}, &error) : NULL;
    moe_slice spelled = moe_chat_string(value);
    moe_buffer_truncate(text, 0);
    moe_buffer_append(text, spelled.data, spelled.length);
    p->call->name.failed |= json.failed || text->failed || moe_failed(&error);
    json_object_put(value);
    moe_buffer_free(&json);
    return read;
}

static bool read_json_object(moe_cursor *cursor, moe_buffer *out) {
    moe_cursor_blanks(cursor);
    return moe_cursor_peek(cursor) == '{' && moe_literal_read(cursor, "", out);
}

// Some models put the object in a string, as OpenAI's API does.
static bool read_json_arguments(parser *p) {
    moe_call *call = p->call;
    moe_cursor_blanks(p->cursor);
    if (moe_cursor_peek(p->cursor) != '"')
        return call->whole = read_json_object(p->cursor, &call->arguments) && !p->cursor->starved;
    moe_buffer text = {0};
    if (read_string(p, &text) && text.length) {
        moe_cursor inner = {text.data, text.data + text.length, .final = true};
        call->whole = read_json_object(&inner, &call->arguments) && moe_cursor_at_end(&inner);
        if (!call->whole)
            moe_buffer_truncate(&call->arguments, 0);
    }
    moe_buffer_free(&text);
    return call->whole;
}

static bool is_key(const moe_buffer *key, const char *usual, const char *own) {
    return moe_slice_is(moe_slice_of(key), usual) || (*own && moe_slice_is(moe_slice_of(key), own));
}

static bool has_key(const char *mark, const moe_buffer *key) {
    for (const char *at = mark; (at = strchr(at, '"')); at++)
        if (key->length && strncmp(at + 1, key->data, key->length) == 0 &&
            strlen(at) > key->length && at[1 + key->length] == '"')
            return true;
    return false;
}

// Any member but an id or a type would be lost, so with one the object is not taken for a call.
static bool read_member(parser *p, moe_buffer *key) {
    if (!read_string(p, key) || !moe_mark_read(p->cursor, ":", NULL))
        return false;
    if (is_key(key, "name", p->syntax->name_key))
        return !p->call->name.length && read_string(p, key) && set_name(p, moe_slice_of(key));
    if (is_key(key, "arguments", p->syntax->arguments_key) || is_key(key, "parameters", "")) {
        if (p->call->whole)
            return false;
        note_arguments_start(p);
        return read_json_arguments(p);
    }
    bool spare =
        is_key(key, "type", "id") || has_key(p->syntax->head, key) || has_key(p->syntax->tail, key);
    return spare && read_string(p, key);
}

static bool read_object(parser *p) {
    moe_call *call = p->call;
    moe_buffer key = {0};
    bool read = moe_mark_read(p->cursor, "{", NULL) && read_member(p, &key);
    while (read && moe_mark_read(p->cursor, ",", NULL))
        read = read_member(p, &key);
    moe_buffer_free(&key);
    if (!read || !call->name.length)
        return false;
    bool braced = moe_mark_read(p->cursor, "}", NULL);
    // Without a tag, only its arguments tell a call from an answer in JSON.
    if (!call->whole && braced && p->plainly_a_call && !p->cursor->starved) {
        moe_buffer_text(&call->arguments, "{}");
        call->whole = true;
    }
    if (braced && *p->syntax->close)
        moe_mark_read(p->cursor, "}", NULL);
    call->named |= call->whole && !p->cursor->starved;
    return call->whole && (braced || moe_call_at_closing_tag(p->syntax, p->cursor) ||
                           moe_cursor_at_end(p->cursor));
}

static bool read_headed(parser *p) {
    moe_mark_fields fields = {0};
    if (!moe_call_read_head(p->syntax, p->cursor, &fields) || !set_name(p, fields.name))
        return false;
    note_arguments_start(p);
    if (p->syntax->form == MOE_CALL_TAGS)
        return moe_tagged_arguments_read(p->context, p->cursor, p->call);
    if (!read_json_arguments(p))
        return false;
    moe_call_read_parts(p->cursor, p->syntax->tail);
    return true;
}

bool moe_call_read(const moe_call_context *context, moe_cursor *cursor, moe_call_place place,
                   moe_call *call) {
    const moe_call_syntax *syntax = context->syntax;
    parser p = {context, syntax, cursor, cursor->at, call, false};
    moe_call_opening opening = moe_call_read_opening(syntax, cursor, place == MOE_WITHIN_RUN);
    bool object = syntax->form == MOE_CALL_OBJECT;
    bool marked = opening.tagged || moe_call_head_is_marked(syntax);
    call->begun = opening.tagged;
    if (!marked && (place == MOE_WITHIN_TEXT || opening.lacking))
        return false;
    p.plainly_a_call = !opening.lacking && (marked || place == MOE_WITHIN_RUN ||
                                            (!object && strchr(syntax->head, '<')));
    // Models that were taught tags fall back into their ancestors' JSON now and then.
    if (syntax->form == MOE_CALL_TAGS && opening.tagged) {
        moe_cursor_blanks(cursor);
        object = moe_cursor_peek(cursor) == '{';
    }
    if (!(object ? read_object(&p) : read_headed(&p)))
        return false;
    if (object && syntax->form == MOE_CALL_TAGS)
        moe_call_read_parts(cursor, syntax->tail);
    moe_call_read_parts(cursor, syntax->close);
    return true;
}

void moe_call_free(moe_call *call) {
    moe_buffer_free(&call->name);
    moe_buffer_free(&call->arguments);
    *call = (moe_call){0};
}
