// A model's chat format: turns an OpenAI-style request into the prompt that transformers'
// apply_chat_template gives.
#pragma once

#include "base/buffer.h"
#include "base/json.h"

// Any number of threads may use one at once.
typedef struct moe_chat_format moe_chat_format;

// Reads the template and the special tokens from a model's folder. A model without a template is
// no failure: the result is true and `*format` is NULL.
bool moe_chat_format_open(const char *folder, moe_chat_format **format, moe_fault *fault);

// The same from a template's text, as GGUF holds it. `name` is for messages. Any of `source` (no
// template), `bos_token` and `eos_token` may be NULL.
bool moe_chat_format_from_text(const char *name, const char *source, const char *bos_token,
                               const char *eos_token, moe_chat_format **format, moe_fault *fault);

// Holds renderings to what a memory budget has room for. Call it before the format is shared.
void moe_chat_format_economize(moe_chat_format *format);

void moe_chat_format_close(moe_chat_format *format);

// Fails with "no chat template" for a NULL format.
bool moe_chat_require(const moe_chat_format *format, moe_fault *fault);

// An argument of apply_chat_template may also come among the template's own, which then wins.
json_object *moe_chat_option(json_object *body, const char *key);

// Appends the prompt for `messages`, `tools`, `documents`, `chat_template_kwargs`,
// `add_generation_prompt` (true if absent) and `continue_final_message`; other members are ignored.
// The prompt already holds any BOS token. A NULL format fails with "no chat template"; a bad
// request, or one that the template rejects, fails with MOE_FAULT_ARGUMENT.
bool moe_chat_prompt(const moe_chat_format *format, json_object *request, moe_buffer *prompt,
                     moe_fault *fault);
