#include "chat/history.h"

#include "chat/mark.h"
#include "chat/messages.h"

static json_object *shallow_copy(json_object *object, moe_error *error) {
    json_object *copy = json_object_new_object();
    if (!copy)
        moe_fail_memory(error);
    if (json_object_is_type(object, json_type_object)) {
        json_object_object_foreach(object, key, value) {
            moe_chat_share(copy, key, value, error);
        }
    }
    return copy;
}

static void write_note(json_object *part, moe_buffer *text) {
    enum { LONGEST_TYPE = 64 };
    const char *type = moe_json_text(part, "type"), *medium = moe_chat_media_type(part);
    moe_slice own = moe_chat_string(type ? moe_json_get(part, "refusal") : part);
    if (own.length)
        moe_buffer_append(text, own.data, own.length);
    else if (medium)
        moe_buffer_printf(text, "[%s left out: this model reads only text]", medium);
    else
        moe_buffer_printf(text, "[%s left out]",
                          type && strlen(type) <= LONGEST_TYPE ? type : "content");
}

// Media that the user has only just sent stay, for the check to refuse.
static json_object *mended_parts(json_object *parts, bool newest, moe_error *error) {
    json_object *mended = json_object_new_array();
    for (size_t i = 0; i < moe_json_length(parts) && !moe_failed(error); i++) {
        json_object *part = json_object_array_get_idx(parts, i);
        bool kept = moe_json_text(part, "text") || (newest && moe_chat_media_type(part));
        json_object *note = kept ? json_object_get(part) : json_object_new_object();
        if (moe_chat_push(mended, note, error) && !kept) {
            moe_buffer text = {0};
            write_note(part, &text);
            moe_chat_put_text(note, "text", &text, error);
        }
    }
    return mended;
}

static json_object *mended_arguments(json_object *given, moe_error *error) {
    if (json_object_is_type(given, json_type_object))
        return json_object_get(given);
    moe_slice text = moe_chat_string(given);
    moe_error unread = {0};
    json_object *parsed = moe_json_parse(text.data, text.length, "", &unread);
    if (unread.status == MOE_ERROR_MEMORY)
        moe_fail_memory(error);
    return parsed ? parsed : json_object_new_object();
}

static json_object *mended_calls(json_object *calls, moe_error *error) {
    json_object *mended = json_object_new_array();
    for (size_t i = 0; i < moe_json_length(calls) && !moe_failed(error); i++) {
        json_object *given = json_object_array_get_idx(calls, i),
                    *call = shallow_copy(given, error);
        json_object *custom = moe_json_get(given, "custom");
        json_object *source = custom ? custom : moe_chat_function(given);
        json_object *function = json_object_new_object(), *name = moe_json_get(source, "name");
        if (!moe_chat_push(mended, call, error))
            json_object_put(function);
        else if (moe_chat_put(call, "function", function, error)) {
            moe_chat_put(call, "type", json_object_new_string("function"), error);
            moe_chat_put(function, "name",
                         moe_chat_string(name).length ? json_object_get(name)
                                                      : json_object_new_string("unknown"),
                         error);
            moe_chat_put(function, "arguments",
                         mended_arguments(moe_json_get(source, "arguments"), error), error);
        }
    }
    return mended;
}

static void mend(json_object *message, bool newest, moe_error *error) {
    json_object *content = moe_json_get(message, "content");
    json_object *calls = moe_json_get(message, "tool_calls");
    if (json_object_is_type(content, json_type_array)) {
        moe_chat_put(message, "content", mended_parts(content, newest, error), error);
    } else if (content && !json_object_is_type(content, json_type_string) && !newest) {
        moe_buffer text = {0};
        moe_chat_dump(&text, content);
        moe_chat_put_text(message, "content", &text, error);
    }
    if (moe_json_length(calls))
        moe_chat_put(message, "tool_calls", mended_calls(calls, error), error);
    else
        json_object_object_del(message, "tool_calls");
    const char *role = moe_chat_has_role(message, "developer")  ? "system"
                       : moe_chat_has_role(message, "function") ? "tool"
                                                                : NULL;
    if (role)
        moe_chat_put(message, "role", json_object_new_string(role), error);
}

// Agents pass on what a tool has read as a user's message too, straight after the tool's result.
bool moe_is_just_sent(json_object *messages, size_t index) {
    return index + 1 == moe_json_length(messages) &&
           moe_chat_has_role(json_object_array_get_idx(messages, index), "user") &&
           !(index && moe_chat_has_role(json_object_array_get_idx(messages, index - 1), "tool"));
}

json_object *moe_history_normalize(json_object *messages, const char *part_separator,
                                   moe_error *error) {
    json_object *mended = json_object_new_array(), *plain = NULL;
    for (size_t i = 0; i < moe_json_length(messages) && !moe_failed(error); i++) {
        json_object *message = shallow_copy(json_object_array_get_idx(messages, i), error);
        if (moe_chat_push(mended, message, error))
            mend(message, moe_is_just_sent(messages, i), error);
    }
    if (!moe_failed(error) && moe_chat_check_messages(mended, &(unsigned){0}, error))
        plain = moe_chat_shape_messages(mended, MOE_ADAPT_PARTS | MOE_ADAPT_EMPTY_CONTENT, 0,
                                        part_separator, error);
    json_object_put(mended);
    return plain;
}

static void number_call(json_object *call, const char *spelling, size_t index, moe_error *error) {
    moe_buffer id = {0};
    moe_mark_fields fields = {
        .name = moe_chat_string(moe_json_get(moe_chat_function(call), "name")), .index = index};
    if (spelling && *spelling)
        moe_mark_write(&id, spelling, &fields);
    else // nine letters and digits suit every template
        moe_buffer_printf(&id, "call%05zu", index % 100000);
    moe_chat_put_text(call, "id", &id, error);
}

bool moe_history_number_calls(json_object *messages, const char *spelling, moe_error *error) {
    json_object *calls = NULL;
    size_t count = 0, answered = 0;
    for (size_t i = 0; i < moe_json_length(messages); i++) {
        json_object *message = json_object_array_get_idx(messages, i);
        if (!moe_chat_has_role(message, "tool")) {
            calls = moe_json_get(message, "tool_calls");
            answered = 0;
            for (size_t c = 0; c < moe_json_length(calls); c++, count++)
                if (spelling || !moe_json_text(json_object_array_get_idx(calls, c), "id"))
                    number_call(json_object_array_get_idx(calls, c), spelling, count, error);
        } else if (answered++ < moe_json_length(calls) &&
                   (spelling || !moe_json_text(message, "tool_call_id"))) {
            json_object *call = json_object_array_get_idx(calls, answered - 1);
            moe_chat_share(message, "tool_call_id", moe_json_get(call, "id"), error);
        }
    }
    return !moe_failed(error);
}
