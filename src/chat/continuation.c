#include "chat/continuation.h"

#include <string.h>
#include <utf8proc.h>

#include "chat/values.h"
#include "template/unicode.h"

// The closing space shows whether the template trims the message.
static const char sentinel[] = "CONTINUE_FINAL_MESSAGE_TAG ";
enum { WORD_LENGTH = sizeof sentinel - 2 };

static json_object *last_of(json_object *array) {
    size_t length = moe_json_length(array);
    return length ? json_object_array_get_idx(array, length - 1) : NULL;
}

bool moe_chat_add_sentinel(json_object *messages, moe_error *error) {
    json_object *message = last_of(messages), *given = moe_json_get(message, "content");
    json_object *content = NULL;
    if (!json_object_is_type(given, json_type_string) && !last_of(given))
        return moe_fail(error, MOE_ERROR_ARGUMENT, "the last message has no content to continue");
    json_object_deep_copy(given, &content, NULL);
    if (!moe_chat_put(message, "content", content, error))
        return false;
    json_object *string = last_of(content) ? moe_json_get(last_of(content), "text") : content;
    moe_buffer text = {0};
    moe_buffer_append(&text, json_object_get_string(string),
                      (size_t)json_object_get_string_len(string));
    moe_buffer_text(&text, sentinel);
    bool added = !text.failed && json_object_set_string_len(string, text.data, (int)text.length);
    moe_buffer_free(&text);
    return added || moe_fail_memory(error);
}

static size_t trimmed_length(const char *text, size_t length) {
    size_t kept = 0;
    for (size_t at = 0; at < length;) {
        int32_t character;
        utf8proc_ssize_t bytes = utf8proc_iterate((const uint8_t *)text + at,
                                                  (utf8proc_ssize_t)(length - at), &character);
        at += bytes > 0 ? (size_t)bytes : 1;
        kept = bytes > 0 && moe_py_is_space(character) ? kept : at;
    }
    return kept;
}

bool moe_chat_cut_at_sentinel(moe_buffer *text, size_t start, moe_error *error) {
    for (size_t end = text->length; end >= start + WORD_LENGTH; end--) {
        size_t cut = end - WORD_LENGTH;
        if (memcmp(text->data + cut, sentinel, WORD_LENGTH) != 0)
            continue;
        if (text->data[end] != ' ')
            cut = start + trimmed_length(text->data + start, cut - start);
        moe_buffer_truncate(text, cut);
        return true;
    }
    moe_buffer_truncate(text, start);
    return moe_fail(error, MOE_ERROR_ARGUMENT,
                    "the chat template drops the last message, so it cannot be continued");
}
