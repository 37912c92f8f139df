#include "chat/messages.h"

#include <stdio.h>
#include <string.h>

#include "base/numbers.h"
#include "chat/values.h"

#define reject(error, ...) moe_fail(error, MOE_ERROR_ARGUMENT, __VA_ARGS__)

bool moe_chat_has_role(json_object *message, const char *role) {
    return moe_chat_says(moe_json_get(message, "role"), role);
}

const char *moe_chat_media_type(json_object *part) {
    static const char *const media[] = {"image", "audio", "video", "document", "file"};
    const char *type = moe_json_text(part, "type");
    // A hosted tool's call, such as image_generation_call, is not itself one.
    bool named = type && !strstr(type, "_call");
    for (size_t i = 0; i < MOE_COUNT(media); i++)
        if ((named && strstr(type, media[i])) || moe_json_get(part, media[i]))
            return media[i];
    return moe_json_get(part, "image_url") ? "image" : NULL;
}

static bool check_part(json_object *part, size_t message, size_t index, moe_error *error) {
    const char *type = moe_json_text(part, "type");
    type = type ? type : moe_chat_media_type(part);
    if (type && strcmp(type, "text") != 0 && !moe_json_get(part, "text"))
        return reject(error,
                      "messages[%zu].content[%zu] is of type '%.40s', which cannot be used here; "
                      "send text only, not %s",
                      message, index, type, strstr(type, "image") ? "images" : "audio or files");
    return moe_json_text(part, "text") ||
           reject(error, "messages[%zu].content[%zu] must be an object with a string 'text'",
                  message, index);
}

static bool check_content(json_object *content, size_t message, unsigned *possible,
                          moe_error *error) {
    if (!content)
        *possible |= MOE_ADAPT_NULL_CONTENT | MOE_ADAPT_EMPTY_CONTENT;
    else if (json_object_is_type(content, json_type_array))
        *possible |= MOE_ADAPT_PARTS;
    else if (!json_object_is_type(content, json_type_string))
        return reject(error, "messages[%zu].content must be a string, a list of parts or null",
                      message);
    for (size_t i = 0; i < moe_json_length(content); i++)
        if (!check_part(json_object_array_get_idx(content, i), message, i, error))
            return false;
    return true;
}

static bool check_calls(json_object *calls, size_t message, unsigned *possible, moe_error *error) {
    if (calls && !json_object_is_type(calls, json_type_array))
        return reject(error, "messages[%zu].tool_calls must be a list", message);
    for (size_t i = 0; i < moe_json_length(calls); i++) {
        json_object *function = moe_chat_function(json_object_array_get_idx(calls, i));
        if (!moe_json_text(function, "name"))
            return reject(error, "messages[%zu].tool_calls[%zu] needs a function with a name",
                          message, i);
        if (moe_json_text(function, "arguments"))
            *possible |= MOE_ADAPT_ARGUMENTS;
    }
    return true;
}

bool moe_chat_check_messages(json_object *messages, unsigned *possible, moe_error *error) {
    *possible = 0;
    if (!moe_json_length(messages))
        return reject(error, "the request needs 'messages', a list of at least one message");
    for (size_t i = 0; i < moe_json_length(messages); i++) {
        json_object *message = json_object_array_get_idx(messages, i);
        if (!moe_json_text(message, "role"))
            return reject(error, "messages[%zu] must be an object with a string 'role'", i);
        if (!check_content(moe_json_get(message, "content"), i, possible, error) ||
            !check_calls(moe_json_get(message, "tool_calls"), i, possible, error))
            return false;
    }
    return true;
}

static void join_parts(json_object *message, json_object *parts, const char *separator,
                       moe_error *error) {
    moe_buffer text = {0};
    for (size_t i = 0; i < moe_json_length(parts); i++) {
        moe_slice part = moe_chat_string(moe_json_get(json_object_array_get_idx(parts, i), "text"));
        moe_buffer_text(&text, i ? separator : "");
        moe_buffer_append(&text, part.data, part.length);
    }
    moe_chat_put_text(message, "content", &text, error);
}

static bool parse_arguments(json_object *message, size_t index, moe_error *error) {
    json_object *given = moe_json_get(message, "tool_calls"), *calls = NULL;
    if (!given)
        return true;
    json_object_deep_copy(given, &calls, NULL);
    if (!moe_chat_put(message, "tool_calls", calls, error))
        return false;
    for (size_t i = 0; i < moe_json_length(calls); i++) {
        json_object *function = moe_chat_function(json_object_array_get_idx(calls, i));
        const char *text = moe_json_text(function, "arguments");
        if (!text)
            continue;
        char name[96];
        snprintf(name, sizeof name, "'arguments' of messages[%zu].tool_calls[%zu]", index, i);
        text = *text ? text : "{}"; // what clients send for a call without arguments
        json_object *arguments = moe_json_parse(text, strlen(text), name, error);
        if (!arguments && error->status == MOE_ERROR_INPUT)
            error->status = MOE_ERROR_ARGUMENT;
        if (!arguments || !moe_chat_put(function, "arguments", arguments, error))
            return false;
    }
    return true;
}

static bool adapt(json_object *message, size_t index, unsigned adaptations, const char *separator,
                  moe_error *error) {
    json_object *content = moe_json_get(message, "content");
    if (adaptations & MOE_ADAPT_PARTS && json_object_is_type(content, json_type_array))
        join_parts(message, content, separator, error);
    else if (adaptations & MOE_ADAPT_EMPTY_CONTENT && !content)
        moe_chat_put(message, "content", json_object_new_string(""), error);
    else if (adaptations & MOE_ADAPT_NULL_CONTENT && !content)
        moe_chat_share(message, "content", NULL, error);
    return !moe_failed(error) &&
           (!(adaptations & MOE_ADAPT_ARGUMENTS) || parse_arguments(message, index, error));
}

static json_object *reasoning_of(json_object *message) {
    static const char *const names[] = {"reasoning_content", "thinking", "reasoning"};
    json_object *reasoning = NULL;
    for (size_t i = 0; !reasoning && i < MOE_COUNT(names); i++)
        reasoning = moe_json_get(message, names[i]);
    return reasoning;
}

static bool is_shaped(json_object *message) {
    json_object_object_foreach(message, key, value) {
        (void)key;
        if (!value)
            return false;
    }
    return !reasoning_of(message);
}

// transformers drops null members, and offers reasoning under the two names that templates read.
static bool copy_members(json_object *to, json_object *from, moe_error *error) {
    json_object *reasoning = reasoning_of(from);
    if (reasoning && !moe_chat_share(to, "thinking", reasoning, error))
        return false;
    json_object_object_foreach(from, key, value) {
        if (value && !moe_chat_share(to, key, value, error))
            return false;
    }
    return !reasoning || moe_chat_share(to, "reasoning_content", reasoning, error);
}

json_object *moe_chat_shape_messages(json_object *messages, unsigned adaptations, size_t own_from,
                                     const char *part_separator, moe_error *error) {
    json_object *shaped = json_object_new_array();
    for (size_t i = 0; i < moe_json_length(messages) && !moe_failed(error); i++) {
        json_object *given = json_object_array_get_idx(messages, i);
        bool shared = i < own_from && !adaptations && is_shaped(given);
        json_object *message = shared ? json_object_get(given) : json_object_new_object();
        if (moe_chat_push(shaped, message, error) && !shared && copy_members(message, given, error))
            adapt(message, i, adaptations, part_separator, error);
    }
    if (!moe_failed(error))
        return shaped;
    json_object_put(shaped);
    return NULL;
}

// Where the call that a result answers stands among the calls; after them all if none has its id.
static size_t rank_of(json_object *result, json_object *calls) {
    const char *id = moe_json_text(result, "tool_call_id");
    size_t rank = id ? 0 : moe_json_length(calls);
    while (rank < moe_json_length(calls) &&
           !moe_chat_says(moe_json_get(json_object_array_get_idx(calls, rank), "id"), id))
        rank++;
    return rank;
}

void moe_chat_order_results(json_object *messages) {
    // Sorting costs the square of a run's length, so runs longer than any model writes are left.
    enum { MAX_RUN = 128 };
    json_object *calls = NULL;
    size_t ranks[MAX_RUN], run = 0;
    for (size_t i = 0; i < moe_json_length(messages); i++) {
        json_object *message = json_object_array_get_idx(messages, i);
        if (strcmp(moe_json_text(message, "role"), "tool") != 0) {
            calls = moe_json_get(message, "tool_calls");
            run = 0;
        } else if (run < MAX_RUN) {
            size_t rank = rank_of(message, calls), at = run++, first = i - at;
            json_object_get(message);
            for (; at && ranks[at - 1] > rank; at--) {
                ranks[at] = ranks[at - 1];
                json_object_array_put_idx(
                    messages, first + at,
                    json_object_get(json_object_array_get_idx(messages, first + at - 1)));
            }
            ranks[at] = rank;
            json_object_array_put_idx(messages, first + at, message);
        }
    }
}
