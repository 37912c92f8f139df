// json-c, with the conventions of model files: null means absent, and 2.0 is a whole number.
#pragma once

#include <json-c/json.h>
#include <stdint.h>

#include "base/error.h"

enum {
    MOE_JSON_MAX_DEPTH = 128,
    MOE_JSON_MAX_BYTES = 256 << 20,
    // json-c takes about 800 bytes for an object, and 80 for a number.
    MOE_JSON_MAX_CONTAINERS = 1 << 18,
    MOE_JSON_MAX_VALUES = 1 << 21,
};

// Readies text for json-c in place, keeping its length and meaning: blanks a byte order mark, and
// spells escaped surrogate pairs in UTF-8, since json-c 0.16 takes some, such as U+2D800, for lone
// surrogates. Fails if the text is past a limit. The functions below do all this themselves.
bool moe_json_prepare(char *text, size_t length, const char *name, moe_error *error);

// The string, array or object with which `text` begins, or NULL. `used` receives its length.
// Only a lack of memory is recorded: the caller says what else it means that there is none.
json_object *moe_json_take(const char *text, size_t length, size_t *used, moe_error *error);

// All return a JSON object to release with json_object_put, or NULL. `name` is for the message.
json_object *moe_json_parse(const char *text, size_t length, const char *name, moe_error *error);
// The same for a file's contents, where the remedy may be a new copy.
json_object *moe_json_parse_file(const char *text, size_t length, const char *path,
                                 moe_error *error);
json_object *moe_json_load(const char *path, moe_error *error);

// NULL when `object` is no object, or the member is absent or null.
json_object *moe_json_get(const json_object *object, const char *key);

// The member if it is a string, else NULL.
const char *moe_json_text(const json_object *object, const char *key);

// Sets a member, and takes over `value`. False if memory has run out, now or for either of the two,
// which is then NULL.
bool moe_json_set(json_object *object, const char *key, json_object *value);

// 0 for anything but an array.
size_t moe_json_length(const json_object *array);

// False when the value is not a finite number, or for an integer, not a whole one in range.
bool moe_json_number(const json_object *value, double *number);
bool moe_json_integer(const json_object *value, int64_t *integer);
