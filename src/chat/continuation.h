// Prefill: a prompt that ends inside its last message, for the model to go on with. Templates
// cannot be asked for that, so the message gets a sentinel and the prompt is cut there, as in
// transformers.
#pragma once

#include "base/buffer.h"
#include "base/json.h"

// `messages` are from moe_chat_shape_messages, and the last is the caller's own.
bool moe_chat_add_sentinel(json_object *messages, moe_error *error);

// The prompt is the text from `start` on, and is removed on failure.
bool moe_chat_cut_at_sentinel(moe_buffer *text, size_t start, moe_error *error);
