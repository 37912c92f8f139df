#include "chat/images.h"

#include "base/numbers.h"
#include "chat/history.h"
#include "chat/messages.h"

enum { INDEX_DIGITS = 9 };

// OpenAI's two spellings, and transformers'.
static const char *const URL_KEYS[] = {"image_url", "image", "url", "base64"};

static moe_slice url_of(json_object *part) {
    json_object *value = NULL;
    for (size_t i = 0; !value && i < MOE_COUNT(URL_KEYS); i++)
        value = moe_json_get(part, URL_KEYS[i]);
    return moe_chat_string(moe_json_get(value, "url") ? moe_json_get(value, "url") : value);
}

static bool is_image(json_object *part) {
    const char *medium = moe_chat_media_type(part);
    return medium && strcmp(medium, "image") == 0 && !moe_json_text(part, "text");
}

// `number` counts the request's images from 1.
static bool take(moe_chat_images *images, json_object *part, size_t number, bool just_sent,
                 moe_error *error) {
    moe_error refusal = {0};
    moe_buffer text = {0};
    if (images->take(images->context, url_of(part), &refusal))
        moe_buffer_printf(&text, "%s%0*zu", images->secret, INDEX_DIGITS, images->count++);
    else if (refusal.status == MOE_ERROR_INPUT && just_sent)
        return moe_fail(error, MOE_ERROR_ARGUMENT, "cannot use image %zu: %s", number,
                        refusal.message);
    else if (refusal.status == MOE_ERROR_INPUT)
        moe_buffer_printf(&text, "[image left out: %.*s]", (int)strcspn(refusal.message, ";"),
                          refusal.message);
    else if (refusal.status != MOE_ERROR_UNSUPPORTED || just_sent)
        return moe_fail(error, refusal.status, "%s", refusal.message);
    else
        return true;
    return moe_chat_put_text(part, "text", &text, error);
}

// The data would otherwise be copied, and counted, as text is.
static bool drop_data(json_object *part, moe_error *error) {
    bool typed = moe_json_text(part, "type");
    for (size_t i = 0; i < MOE_COUNT(URL_KEYS); i++)
        json_object_object_del(part, URL_KEYS[i]);
    return typed || moe_chat_put(part, "type", json_object_new_string("image"), error);
}

bool moe_chat_take_images(moe_chat_images *images, json_object *messages, moe_error *error) {
    for (size_t m = 0, number = 0; m < moe_json_length(messages); m++) {
        json_object *parts = moe_json_get(json_object_array_get_idx(messages, m), "content");
        for (size_t i = 0; i < moe_json_length(parts); i++) {
            json_object *part = json_object_array_get_idx(parts, i);
            if (is_image(part) && ((images->take && !take(images, part, ++number,
                                                          moe_is_just_sent(messages, m), error)) ||
                                   !drop_data(part, error)))
                return false;
        }
    }
    return true;
}

bool moe_chat_mark_images(moe_chat_images *images, json_object *request, moe_buffer *rendered,
                          moe_error *error) {
    if (!images || !images->count)
        return true;
    moe_slice rest = moe_slice_of(rendered), secret = {images->secret, strlen(images->secret)};
    moe_buffer marked = {0};
    for (const char *sentinel; (sentinel = moe_slice_find(rest, secret));) {
        const char *at = sentinel + secret.length;
        size_t index = 0;
        for (int i = 0; i < INDEX_DIGITS && *at >= '0' && *at <= '9'; i++)
            index = index * 10 + (size_t)(*at++ - '0');
        moe_buffer_append(&marked, rest.data, (size_t)(sentinel - rest.data));
        rest = moe_slice_between(at, moe_slice_end(rest));
        if (index >= images->count)
            continue;
        moe_buffer_append(&images->shown, &index, sizeof index);
        images->write_marks(&marked, images->shown.length / sizeof index, request);
    }
    moe_buffer_append(&marked, rest.data, rest.length);
    moe_buffer_free(rendered);
    *rendered = marked;
    return (!marked.failed && !images->shown.failed) || moe_fail_memory(error);
}
