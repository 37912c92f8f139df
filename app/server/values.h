// Building JSON. Whatever is handed a value takes over the reference; NULL stands for null.
#pragma once

#include <json-c/json.h>
#include <time.h>

#include "base/buffer.h"

typedef struct {
    const char *key;
    json_object *value;
} member;

// Running out of memory leaves a null or a gap in what is being built. That sticks, for the thread,
// so that the work needs one check where its result is used.
json_object *checked(json_object *made);
bool values_failed(void);
void values_start_afresh(void);

json_object *object_of(const member *members);
json_object *list_of(json_object *only); // empty for NULL
json_object *string_of(const char *text);
json_object *string_of_bytes(const char *bytes, size_t length);
json_object *string_from(moe_buffer *text); // which it frees
// For text from outside, which may be cut or hold bytes that are not UTF-8.
json_object *mended_string_of(const char *text);
json_object *time_of(time_t time); // as RFC 3339 has it
// A value that is JSON already. It takes over the buffer, and keeps the text to one line.
json_object *verbatim(moe_buffer *text);
json_object *ids_of(const moe_buffer *ids); // from int32_t

#define OBJECT(...) object_of((const member[]){__VA_ARGS__, {0}})
#define EMPTY_OBJECT() checked(json_object_new_object())
#define STRING(text) string_of(text)
#define NUMBER(count) checked(json_object_new_uint64(count))
#define REAL(value) checked(json_object_new_double(value))
#define NANOSECONDS(seconds) NUMBER((uint64_t)(1e9 * (seconds)))
#define BOOLEAN(value) checked(json_object_new_boolean(value))
#define SHARED(value) json_object_get(value)

// Both do nothing for a NULL value.
void set_member(json_object *object, const char *key, json_object *value);
void add_item(json_object *list, json_object *value);

void append_string(moe_buffer *out, json_object *string); // which it only borrows
void write_json(moe_buffer *out, json_object *value);
void write_json_line(moe_buffer *out, json_object *value);
// A server-sent event, named after the value's `type` if it has one.
void write_event(moe_buffer *out, json_object *value);
