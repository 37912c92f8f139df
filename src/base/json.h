// json-c, with the conventions of model files: null means absent, and 2.0 is a whole number.
#pragma once

#include <json-c/json.h>
#include <stdint.h>

#include "base/fault.h"

enum { MOE_JSON_MAX_DEPTH = 128, MOE_JSON_MAX_BYTES = 256 << 20 };

// Both return a JSON object to release with json_object_put, or NULL. `name` is for the message.
json_object *moe_json_parse(const char *text, size_t length, const char *name, moe_fault *fault);
json_object *moe_json_load(const char *path, moe_fault *fault);

// NULL when `object` is no object, or the member is absent or null.
json_object *moe_json_get(const json_object *object, const char *key);

// The member if it is a string, else NULL.
const char *moe_json_text(const json_object *object, const char *key);

// 0 for anything but an array.
size_t moe_json_length(const json_object *array);

// False when the value is not a finite number, or for an integer, not a whole one in range.
bool moe_json_number(const json_object *value, double *number);
bool moe_json_integer(const json_object *value, int64_t *integer);
