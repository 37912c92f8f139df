// JSON values, as the chat code builds, writes and compares them.
#pragma once

#include "base/buffer.h"
#include "base/json.h"
#include "chat/cursor.h"

// Sets a member and takes over the reference to `value`. A NULL in `object` or `value` counts as a
// failed allocation, here and below.
bool moe_chat_put(json_object *object, const char *key, json_object *value, moe_error *error);
// Sets a member to a new reference to `value`, or to null.
bool moe_chat_share(json_object *object, const char *key, json_object *value, moe_error *error);
// Sets a member to the buffer's text, and frees the buffer.
bool moe_chat_put_text(json_object *object, const char *key, moe_buffer *text, moe_error *error);
// Adds an item and takes over the reference.
bool moe_chat_push(json_object *array, json_object *item, moe_error *error);

// Empty for anything but a string.
moe_slice moe_chat_string(json_object *value);

bool moe_chat_says(json_object *value, const char *text);

// A tool's or a call's `function`, or itself where it has none.
json_object *moe_chat_function(json_object *item);

// Whether a tool's `function` promises arguments that fit its schema.
bool moe_chat_is_strict(json_object *function);

// The function of that name among `tools`, or NULL.
json_object *moe_chat_find_tool(json_object *tools, moe_slice name);

// Both append JSON as Python's json.dumps writes it, with other scripts than ASCII kept.
void moe_chat_quote(moe_buffer *out, moe_slice text);
void moe_chat_dump(moe_buffer *out, json_object *value);

// Equal for values that differ only in spelling: in the order of keys, or as 1.0 does from 1.
uint64_t moe_chat_digest(json_object *value, uint64_t seed);
