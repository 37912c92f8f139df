#include "chat/call.h"

#include <string.h>

#include "base/numbers.h"
#include "chat/parameters.h"

enum { MAX_NAME = 256 };

static bool is_name_byte(int byte) {
    return byte >= ' ' && byte != '"' && byte != '\\' && byte != '<' && byte != '>';
}

bool moe_is_call_name(moe_slice name) {
    for (size_t i = 0; i < name.length; i++)
        if (!is_name_byte((unsigned char)name.data[i]))
            return false;
    return name.length && name.length <= MAX_NAME && moe_slice_trim(name).length == name.length;
}

static void replace(moe_buffer *buffer, moe_slice text) {
    moe_buffer_truncate(buffer, 0);
    moe_buffer_append(buffer, text.data, text.length);
}

static bool read_name(moe_cursor *cursor, moe_buffer *name) {
    const char *start = cursor->at;
    while (cursor->at - start <= MAX_NAME && is_name_byte(moe_cursor_peek(cursor)))
        cursor->at++;
    replace(name, moe_slice_trim((moe_slice){start, (size_t)(cursor->at - start)}));
    return moe_is_call_name(moe_slice_of(name));
}

static bool is_json(moe_slice text, moe_slice *value) {
    moe_cursor cursor = {text.data, text.data + text.length, false};
    return moe_cursor_json(&cursor, value) && value->length == moe_slice_trim(text).length;
}

static void unquote(moe_slice json, moe_buffer *text) {
    moe_fault starved = {0};
    json_object *string = moe_json_take(json.data, json.length, &(size_t){0}, &starved);
    replace(text, moe_chat_string(string));
    text->failed |= moe_failed(&starved);
    json_object_put(string);
}

// Some models put the object in a string, as OpenAI's API does.
static bool set_arguments(moe_call *call, moe_slice json) {
    if (*json.data == '"')
        unquote(json, &call->arguments);
    else
        replace(&call->arguments, json);
    return is_json(moe_slice_of(&call->arguments), &json) && *json.data == '{';
}

static bool read_object(const moe_call_context *context, moe_cursor *cursor, moe_call *call) {
    bool has_arguments = false;
    replace(&call->name, (moe_slice){"", 0});
    replace(&call->arguments, (moe_slice){"{}", 2});
    if (!moe_cursor_phrase(cursor, "{"))
        return false;
    do {
        moe_slice key, value;
        if (!moe_cursor_json(cursor, &key) || *key.data != '"' || !moe_cursor_phrase(cursor, ":") ||
            !moe_cursor_json(cursor, &value))
            return false;
        if (moe_slice_is(key, "\"name\"")) {
            unquote(value, &call->name);
        } else if (moe_slice_is(key, "\"arguments\"") || moe_slice_is(key, "\"parameters\"")) {
            if (has_arguments || !set_arguments(call, value))
                return false;
            has_arguments = true;
        } else if (!moe_slice_is(key, "\"type\"") && !moe_slice_is(key, "\"id\"")) {
            return false; // it would be lost
        }
    } while (moe_cursor_phrase(cursor, ","));
    // With no tag around it, only a tool's name tells a call from an answer in JSON.
    return moe_cursor_phrase(cursor, "}") && moe_is_call_name(moe_slice_of(&call->name)) &&
           (context->syntax->triggers[0] ||
            (has_arguments && moe_chat_find_tool(context->tools, moe_slice_of(&call->name))));
}

// The closing tag ends a value only where the call goes on from it, so a value may hold the tag.
static bool ends_value(const moe_call_syntax *syntax, moe_cursor *cursor) {
    moe_cursor ahead = *cursor;
    bool closed = moe_cursor_phrase(&ahead, syntax->after_value);
    const char *end = ahead.at;
    closed = closed && (moe_cursor_phrase(&ahead, syntax->before_key) ||
                        moe_cursor_phrase(&ahead, syntax->after_arguments));
    cursor->starved = ahead.starved;
    cursor->at = closed ? end : cursor->at;
    return closed;
}

static bool read_bare(const moe_call_syntax *syntax, moe_cursor *cursor, moe_slice *text) {
    bool own_lines = *syntax->after_value == '\n';
    if (own_lines)
        moe_cursor_literal(cursor, "\n");
    for (text->data = cursor->at; moe_cursor_peek(cursor) >= 0; cursor->at++) {
        text->length = (size_t)(cursor->at - text->data);
        if (*cursor->at == '<' && ends_value(syntax, cursor)) {
            text->length -= own_lines && text->length && text->data[text->length - 1] == '\n';
            return true;
        }
    }
    return false;
}

static moe_slice from_python(moe_slice text) {
    static const char *const words[][2] = {{"True", "true"}, {"False", "false"}, {"None", "null"}};
    for (size_t i = 0; i < MOE_COUNT(words); i++)
        if (moe_slice_is(moe_slice_trim(text), words[i][0]))
            return (moe_slice){words[i][1], strlen(words[i][1])};
    return text;
}

// Text counts as JSON unless it is meant to be a string, and could not be the value that it spells.
static void write_typed(moe_slice text, json_object *root, json_object *schema, moe_buffer *out) {
    moe_slice value;
    if (is_json(from_python(text), &value) && *value.data != '"' &&
        (moe_parameter_admits(root, schema, *value.data) ||
         !moe_parameter_admits(root, schema, '"')))
        moe_buffer_append(out, value.data, value.length);
    else
        moe_chat_quote(out, text);
}

static bool read_value(const moe_call_context *context, moe_cursor *cursor, json_object *root,
                       json_object *schema, moe_buffer *out) {
    const moe_call_syntax *syntax = context->syntax;
    bool typed = strcmp(syntax->before_text, syntax->before_json) != 0;
    bool json = moe_cursor_phrase(cursor, syntax->before_json);
    if (!json && !moe_cursor_phrase(cursor, syntax->before_text))
        return false;
    if (!typed)
        json = context->forced && moe_parameter_spelling(schema) == MOE_SPELL_JSON;
    moe_slice value;
    if (json) {
        if (!moe_cursor_json(cursor, &value) || !ends_value(syntax, cursor))
            return false;
        moe_buffer_append(out, value.data, value.length);
    } else if (!read_bare(syntax, cursor, &value)) {
        return false;
    } else if (typed) {
        moe_chat_quote(out, value);
    } else {
        write_typed(value, root, schema, out);
    }
    return true;
}

static bool read_tags(const moe_call_context *context, moe_cursor *cursor, moe_call *call) {
    json_object *tool = moe_chat_find_tool(context->tools, moe_slice_of(&call->name));
    json_object *root = moe_json_get(tool, "parameters");
    moe_buffer key = {0}, *out = &call->arguments;
    bool valid = true;
    replace(out, (moe_slice){"{", 1});
    while (valid && moe_cursor_phrase(cursor, context->syntax->before_key)) {
        if (!(valid = read_name(cursor, &key)))
            break;
        moe_buffer_printf(out, "%s\"%s\": ", out->length > 1 ? ", " : "", key.data);
        valid = read_value(context, cursor, root,
                           moe_json_get(moe_json_get(root, "properties"), key.data), out);
    }
    moe_buffer_text(out, "}");
    out->failed |= key.failed;
    moe_buffer_free(&key);
    return valid;
}

static bool read_body(const moe_call_context *context, moe_cursor *cursor, moe_call *call) {
    const moe_call_syntax *syntax = context->syntax;
    moe_cursor_blanks(cursor);
    // Models that were taught tags fall back into their ancestors' JSON now and then.
    if (syntax->form == MOE_CALL_OBJECT || moe_cursor_peek(cursor) == '{')
        return read_object(context, cursor, call);
    moe_slice json;
    return moe_cursor_phrase(cursor, syntax->before_name) && read_name(cursor, &call->name) &&
           moe_cursor_phrase(cursor, syntax->after_name) &&
           (syntax->form == MOE_CALL_TAGS
                ? read_tags(context, cursor, call)
                : moe_cursor_json(cursor, &json) && set_arguments(call, json)) &&
           moe_cursor_phrase(cursor, syntax->after_arguments);
}

static bool read_framed(const moe_call_context *context, moe_cursor *cursor, moe_call *call) {
    const moe_call_syntax *syntax = context->syntax;
    if (moe_cursor_phrase(cursor, syntax->open))
        return read_body(context, cursor, call) && moe_cursor_phrase(cursor, syntax->close);
    moe_cursor_blanks(cursor);
    if (!syntax->unframed || moe_cursor_peek(cursor) != '<' || !read_body(context, cursor, call))
        return false;
    moe_cursor_phrase(cursor, syntax->close);
    return true;
}

bool moe_call_read(const moe_call_context *context, moe_cursor *cursor, bool first,
                   moe_call *call) {
    const moe_call_syntax *syntax = context->syntax;
    const char *start = cursor->at;
    if (!first)
        moe_cursor_phrase(cursor, syntax->between);
    bool begun = !first ||
                 (syntax->other_first && moe_cursor_phrase(cursor, syntax->other_first)) ||
                 moe_cursor_phrase(cursor, syntax->first);
    if (begun && read_framed(context, cursor, call))
        return true;
    cursor->at = start;
    return false;
}

void moe_call_free(moe_call *call) {
    moe_buffer_free(&call->name);
    moe_buffer_free(&call->arguments);
}
