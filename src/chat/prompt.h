// Chat templating: turns an OpenAI-style request into the prompt that transformers'
// apply_chat_template gives.
#pragma once

#include <pthread.h>

#include "base/buffer.h"
#include "base/json.h"

// Any number of threads may use one at once.
typedef struct moe_chat_templates moe_chat_templates;

// Reads the templates and the special tokens from a model's folder. The result may hold none.
// Here and below, the template in the file `replacement`, unless that is NULL, takes their place.
moe_chat_templates *moe_chat_templates_open(const char *folder, const char *replacement,
                                            moe_error *error);

// The same from a template's text, as GGUF holds it. `name` is for messages. Any of `source` (no
// template), `bos_token` and `eos_token` may be NULL.
moe_chat_templates *moe_chat_templates_from_text(const char *name, const char *source,
                                                 const char *bos_token, const char *eos_token,
                                                 const char *replacement, moe_error *error);

// Call these two before the templates are shared.
// Gives a model without a template the built-in one for its type, if there is one.
bool moe_chat_templates_use_built_in(moe_chat_templates *templates, const char *model_type,
                                     moe_error *error);
// Holds renderings to what a memory budget has room for. Each is made with `rendering` locked.
void moe_chat_templates_economize(moe_chat_templates *templates, pthread_mutex_t *rendering);

void moe_chat_templates_close(moe_chat_templates *templates);

bool moe_chat_has_template(const moe_chat_templates *templates);
// Fails with "no chat template" unless there is one.
bool moe_chat_require(const moe_chat_templates *templates, moe_error *error);

// An argument of apply_chat_template may also come among the template's own, which then wins.
json_object *moe_chat_option(json_object *body, const char *key);

// What goes between the text parts of a message.
const char *moe_chat_part_separator(const moe_chat_templates *templates);

// Appends the prompt for `messages`, `tools`, `documents`, `chat_template_kwargs`,
// `add_generation_prompt` (true if absent) and `continue_final_message`; other members are ignored.
// The prompt already holds any BOS token. A bad request, or one that the template rejects, fails
// with MOE_ERROR_ARGUMENT.
bool moe_chat_prompt(const moe_chat_templates *templates, json_object *request, moe_buffer *prompt,
                     moe_error *error);
