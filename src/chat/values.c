#include "chat/values.h"

#include <string.h>
#include <xxhash.h>

bool moe_chat_put(json_object *object, const char *key, json_object *value, moe_error *error) {
    return moe_json_set(object, key, value) || moe_fail_memory(error);
}

bool moe_chat_share(json_object *object, const char *key, json_object *value, moe_error *error) {
    if (value)
        return moe_chat_put(object, key, json_object_get(value), error);
    return (object && json_object_object_add(object, key, NULL) == 0) || moe_fail_memory(error);
}

bool moe_chat_put_text(json_object *object, const char *key, moe_buffer *text, moe_error *error) {
    moe_buffer_text(text, "");
    json_object *string = text->failed || text->length > INT32_MAX
                              ? NULL
                              : json_object_new_string_len(text->data, (int)text->length);
    moe_buffer_free(text);
    return moe_chat_put(object, key, string, error);
}

bool moe_chat_push(json_object *array, json_object *item, moe_error *error) {
    if (array && item && json_object_array_add(array, item) == 0)
        return true;
    json_object_put(item);
    return moe_fail_memory(error);
}

moe_slice moe_chat_string(json_object *value) {
    if (!json_object_is_type(value, json_type_string))
        return (moe_slice){"", 0};
    return (moe_slice){json_object_get_string(value), (size_t)json_object_get_string_len(value)};
}

bool moe_chat_says(json_object *value, const char *text) {
    return moe_slice_is(moe_chat_string(value), text);
}

json_object *moe_chat_function(json_object *item) {
    json_object *function = moe_json_get(item, "function");
    return function ? function : item;
}

bool moe_chat_is_strict(json_object *function) {
    json_object *strict = moe_json_get(function, "strict");
    return json_object_is_type(strict, json_type_boolean) && json_object_get_boolean(strict);
}

json_object *moe_chat_find_tool(json_object *tools, moe_slice name) {
    for (size_t i = 0; i < moe_json_length(tools); i++) {
        json_object *function = moe_chat_function(json_object_array_get_idx(tools, i));
        if (moe_slice_is(name, moe_chat_string(moe_json_get(function, "name")).data))
            return function;
    }
    return NULL;
}

static void dump_scalar(moe_buffer *out, json_object *value) {
    const char *text = json_object_to_json_string_ext(value, JSON_C_TO_STRING_NOSLASHESCAPE);
    out->failed |= !text;
    moe_buffer_text(out, text ? text : "");
}

void moe_chat_quote(moe_buffer *out, moe_slice text) {
    json_object *string = json_object_new_string_len(text.data, (int)text.length);
    out->failed |= !string;
    dump_scalar(out, string);
    json_object_put(string);
}

void moe_chat_dump(moe_buffer *out, json_object *value) {
    if (json_object_is_type(value, json_type_array)) {
        moe_buffer_text(out, "[");
        for (size_t i = 0; i < moe_json_length(value); i++) {
            moe_buffer_text(out, i ? ", " : "");
            moe_chat_dump(out, json_object_array_get_idx(value, i));
        }
        moe_buffer_text(out, "]");
    } else if (json_object_is_type(value, json_type_object)) {
        size_t count = 0;
        moe_buffer_text(out, "{");
        json_object_object_foreach(value, key, member) {
            moe_buffer_text(out, count++ ? ", " : "");
            moe_chat_quote(out, (moe_slice){key, strlen(key)});
            moe_buffer_text(out, ": ");
            moe_chat_dump(out, member);
        }
        moe_buffer_text(out, "}");
    } else {
        dump_scalar(out, value);
    }
}

static uint64_t mix(uint64_t seed, uint64_t word) {
    return XXH3_64bits_withSeed(&word, sizeof word, seed);
}

uint64_t moe_chat_digest(json_object *value, uint64_t seed) {
    int64_t whole;
    double number;
    if (moe_json_integer(value, &whole))
        return mix(mix(seed, json_type_int), (uint64_t)whole);
    if (moe_json_number(value, &number))
        return XXH3_64bits_withSeed(&number, sizeof number, mix(seed, json_type_double));
    seed = mix(seed, json_object_get_type(value));
    if (json_object_is_type(value, json_type_boolean))
        return mix(seed, (uint64_t)json_object_get_boolean(value));
    if (json_object_is_type(value, json_type_object)) {
        uint64_t sum = 0;
        json_object_object_foreach(value, key, member) {
            sum += moe_chat_digest(member, XXH3_64bits(key, strlen(key)));
        }
        return mix(seed, sum);
    }
    for (size_t i = 0; i < moe_json_length(value); i++)
        seed = moe_chat_digest(json_object_array_get_idx(value, i), seed);
    moe_slice text = moe_chat_string(value);
    return XXH3_64bits_withSeed(text.data, text.length, seed);
}
