// A saved chat: its messages as JSON, so that it depends on no model and no cache.
#pragma once

#include <json-c/json.h>
#include <stdbool.h>

// Both print their own error. A save that fails leaves the file as it was.
bool save_chat(const char *path, json_object *messages);
json_object *load_chat(const char *path);
