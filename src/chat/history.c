#include "chat/history.h"

#include <string.h>

#include "base/numbers.h"
#include "chat/values.h"

static bool has_role(json_object *message, const char *role) {
    const char *given = moe_json_text(message, "role");
    return given && strcmp(given, role) == 0;
}

static bool is_object(json_object *value) {
    return json_object_is_type(value, json_type_object);
}

// "image" for a part of the type image_url or input_image, and so on. NULL if it is no media.
static const char *medium_of(json_object *part, const char *type) {
    static const char *const media[] = {"image", "audio", "video", "document", "file"};
    for (size_t i = 0; i < MOE_COUNT(media); i++)
        if ((type && strstr(type, media[i])) || moe_json_get(part, media[i]))
            return media[i];
    return moe_json_get(part, "image_url") ? "image" : NULL;
}

static bool mend_part(json_object *parts, size_t index, bool just_sent, moe_fault *fault) {
    json_object *part = json_object_array_get_idx(parts, index);
    const char *type = moe_json_text(part, "type"), *medium = medium_of(part, type);
    if (medium ? just_sent : !type || strcmp(type, "text") == 0 || moe_json_text(part, "text"))
        return true;
    moe_buffer text = {0};
    if (moe_json_text(part, "refusal"))
        moe_buffer_text(&text, moe_json_text(part, "refusal"));
    else if (medium && !(type && strstr(type, "_call")))
        moe_buffer_printf(&text, "[%s left out: this model reads only text]", medium);
    else
        moe_buffer_printf(&text, "[%s left out]", strlen(type) <= 64 ? type : "content");
    json_object *note = json_object_new_object();
    if (moe_chat_put_text(note, "text", &text, fault) &&
        moe_chat_put(note, "type", json_object_new_string("text"), fault) &&
        json_object_array_put_idx(parts, index, note) == 0)
        return true;
    json_object_put(note);
    return moe_fail_memory(fault);
}

static bool mend_call(json_object *function, moe_fault *fault) {
    if (!is_object(function))
        return true;
    if (!moe_chat_string(moe_json_get(function, "name")).length &&
        !moe_chat_put(function, "name", json_object_new_string("unknown"), fault))
        return false;
    json_object *arguments = moe_json_get(function, "arguments");
    if (is_object(arguments))
        return true;
    const char *text = moe_json_text(function, "arguments");
    moe_fault reason = {0};
    json_object *parsed = text ? moe_json_parse(text, strlen(text), "", &reason) : NULL;
    if (reason.status == MOE_FAULT_MEMORY)
        return moe_fail_memory(fault);
    return moe_chat_put(function, "arguments", parsed ? parsed : json_object_new_object(), fault);
}

// Agents pass on what a tool has read as a user's message too, straight after the tool's result.
static bool is_just_sent(json_object *messages, size_t index) {
    return index + 1 == moe_json_length(messages) &&
           has_role(json_object_array_get_idx(messages, index), "user") &&
           !(index && has_role(json_object_array_get_idx(messages, index - 1), "tool"));
}

bool moe_history_mend(json_object *request, moe_fault *fault) {
    json_object *messages = moe_json_get(request, "messages");
    for (size_t i = 0; i < moe_json_length(messages) && !moe_failed(fault); i++) {
        json_object *message = json_object_array_get_idx(messages, i);
        json_object *parts = moe_json_get(message, "content");
        json_object *calls = moe_json_get(message, "tool_calls");
        for (size_t j = 0; j < moe_json_length(parts); j++)
            mend_part(parts, j, is_just_sent(messages, i), fault);
        for (size_t j = 0; j < moe_json_length(calls); j++)
            mend_call(moe_chat_function(json_object_array_get_idx(calls, j)), fault);
    }
    return !moe_failed(fault);
}

// Templates that want a question take a message that only wraps a tool's result for none.
static bool is_question(json_object *message) {
    static const char wrapper[] = "<tool_response>";
    json_object *content = moe_json_get(message, "content");
    const char *text = moe_json_length(content)
                           ? moe_json_text(json_object_array_get_idx(content, 0), "text")
                           : moe_json_text(message, "content");
    return has_role(message, "user") &&
           !(text && strncmp(text + strspn(text, " \n"), wrapper, strlen(wrapper)) == 0);
}

// After the instructions, where it stays as the conversation grows.
static bool add_question(json_object *request, moe_fault *fault) {
    json_object *messages = moe_json_get(request, "messages");
    size_t count = moe_json_length(messages), place = 0;
    for (size_t i = 0; i < count; i++) {
        json_object *message = json_object_array_get_idx(messages, i);
        if (is_question(message) || !is_object(message))
            return false;
        place += place == i && (has_role(message, "system") || has_role(message, "developer"));
    }
    if (!count)
        return false;
    json_object *longer = json_object_new_array();
    for (size_t i = 0; i <= count; i++) {
        json_object *item =
            i == place ? json_tokener_parse("{\"role\":\"user\",\"content\":\"Go on.\"}")
                       : json_object_get(json_object_array_get_idx(messages, i - (i > place)));
        moe_chat_push(longer, item, fault);
    }
    return moe_chat_put(request, "messages", longer, fault);
}

// These are true if they changed anything.
static bool set_default(json_object *object, const char *key, const char *json, moe_fault *fault) {
    return is_object(object) && !moe_json_get(object, key) &&
           moe_chat_put(object, key, json_tokener_parse(json), fault);
}

// The schema `true` means what {} does.
static bool expand_true(json_object *schema, moe_fault *fault) {
    json_object *properties = moe_json_get(schema, "properties");
    json_object *items = moe_json_get(schema, "items");
    bool changed = items && expand_true(items, fault);
    if (!is_object(properties))
        return changed;
    json_object_object_foreach(properties, name, property) {
        if (json_object_is_type(property, json_type_boolean) && json_object_get_boolean(property))
            changed |= moe_chat_put(properties, name, json_object_new_object(), fault);
        else
            changed |= expand_true(property, fault);
    }
    return changed;
}

bool moe_history_fill_in(json_object *request, moe_fault *fault) {
    json_object *tools = moe_json_get(request, "tools");
    bool changed = add_question(request, fault);
    for (size_t i = 0; i < moe_json_length(tools); i++) {
        json_object *function = moe_chat_function(json_object_array_get_idx(tools, i));
        changed |= set_default(function, "description", "\"\"", fault);
        changed |= set_default(function, "parameters", "{\"type\":\"object\"}", fault);
        changed |= set_default(moe_json_get(function, "parameters"), "properties", "{}", fault);
        changed |= expand_true(moe_json_get(function, "parameters"), fault);
    }
    return changed && !moe_failed(fault);
}

static bool is_listed(json_object *tool) {
    json_object *listed = moe_json_get(tool, "listed");
    return !listed || json_object_get_boolean(listed);
}

bool moe_history_unlist_tools(json_object *body, moe_fault *fault) {
    json_object *tools = moe_json_get(body, "tools");
    size_t count = moe_json_length(tools), listed = 0;
    for (size_t i = 0; i < count; i++)
        listed += is_listed(json_object_array_get_idx(tools, i));
    if (!listed || listed == count)
        return true;
    json_object *shown = json_object_new_array();
    for (size_t i = 0; i < count; i++)
        if (is_listed(json_object_array_get_idx(tools, i)))
            moe_chat_push(shown, json_object_get(json_object_array_get_idx(tools, i)), fault);
    return moe_chat_put(body, "tools", shown, fault) && !moe_failed(fault);
}
