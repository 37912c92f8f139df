#include "values.h"

#include <string.h>
#include <utf8proc.h>

static _Thread_local bool failed;

json_object *checked(json_object *made) {
    failed |= !made;
    return made;
}

bool values_failed(void) {
    return failed;
}

void values_start_afresh(void) {
    failed = false;
}

static void lose(json_object *value) {
    failed = true;
    json_object_put(value);
}

static void store_member(json_object *object, const char *key, json_object *value) {
    if (!object || json_object_object_add(object, key, value) != 0)
        lose(value);
}

json_object *object_of(const member *members) {
    json_object *object = EMPTY_OBJECT();
    for (; members->key; members++)
        store_member(object, members->key, members->value);
    return object;
}

json_object *list_of(json_object *only) {
    json_object *list = checked(json_object_new_array_ext(1));
    add_item(list, only);
    return list;
}

json_object *string_of(const char *text) {
    return text ? checked(json_object_new_string(text)) : NULL;
}

json_object *string_of_bytes(const char *bytes, size_t length) {
    return checked(json_object_new_string_len(length ? bytes : "", (int)length));
}

json_object *string_from(moe_buffer *text) {
    json_object *string = text->failed ? NULL : string_of_bytes(text->data, text->length);
    moe_buffer_free(text);
    return checked(string);
}

json_object *mended_string_of(const char *text) {
    moe_buffer mended = {0};
    while (*text) {
        utf8proc_int32_t character;
        utf8proc_ssize_t size = utf8proc_iterate((const utf8proc_uint8_t *)text,
                                                 (utf8proc_ssize_t)strnlen(text, 4), &character);
        moe_buffer_append(&mended, size > 0 ? text : "\uFFFD", size > 0 ? (size_t)size : 3);
        text += size > 0 ? size : 1;
    }
    return string_from(&mended);
}

json_object *time_of(time_t time) {
    char text[32];
    struct tm parts;
    strftime(text, sizeof text, "%Y-%m-%dT%H:%M:%SZ", gmtime_r(&time, &parts));
    return string_of(text);
}

json_object *verbatim(moe_buffer *text) {
    failed |= text->failed;
    json_object *value = text->failed || !text->data ? NULL : BOOLEAN(false);
    if (!value) {
        moe_buffer_free(text);
        return NULL;
    }
    for (char *at = text->data; (at = strpbrk(at, "\r\n"));)
        *at = ' ';
    json_object_set_serializer(value, json_object_userdata_to_json_string, text->data,
                               json_object_free_userdata);
    *text = (moe_buffer){0};
    return value;
}

json_object *ids_of(const moe_buffer *ids) {
    moe_buffer text = {0};
    moe_buffer_text(&text, "[");
    for (size_t i = 0; i < ids->length / sizeof(int32_t); i++)
        moe_buffer_printf(&text, i ? ",%d" : "%d", ((const int32_t *)(const void *)ids->data)[i]);
    moe_buffer_text(&text, "]");
    return verbatim(&text);
}

void set_member(json_object *object, const char *key, json_object *value) {
    if (value)
        store_member(object, key, value);
}

void add_item(json_object *list, json_object *value) {
    if (value && (!list || json_object_array_add(list, value) != 0))
        lose(value);
}

void append_string(moe_buffer *out, json_object *string) {
    moe_buffer_append(out, json_object_get_string(string),
                      (size_t)json_object_get_string_len(string));
}

void write_json(moe_buffer *out, json_object *value) {
    size_t length;
    const char *text =
        json_object_to_json_string_length(value, JSON_C_TO_STRING_NOSLASHESCAPE, &length);
    if (value && text && !failed)
        moe_buffer_append(out, text, length);
    else
        out->failed = true;
    json_object_put(value);
}

void write_json_line(moe_buffer *out, json_object *value) {
    write_json(out, value);
    moe_buffer_text(out, "\n");
}

void write_event(moe_buffer *out, json_object *value) {
    const char *type = json_object_get_string(json_object_object_get(value, "type"));
    if (type)
        moe_buffer_printf(out, "event: %s\n", type);
    moe_buffer_text(out, "data: ");
    write_json(out, value);
    moe_buffer_text(out, "\n\n");
}
