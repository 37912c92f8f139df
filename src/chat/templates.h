// A model's chat templates, with the format that goes with each.
#pragma once

#include <pthread.h>

#include "chat/format.h"
#include "chat/prompt.h"
#include "chat/tool_call_cache.h"
#include "template/template.h"

typedef enum {
    MOE_CALLS_TAUGHT,     // the template has no syntax, so the prompt teaches the default one
    MOE_CALLS_OWN,        // the model was trained on the format's
    MOE_CALLS_UNREADABLE, // the template writes calls that the format cannot describe
} moe_call_support;

// What is known of a model's replies.
typedef struct {
    moe_chat_format format;
    moe_call_support calls;
    bool reasons; // the marks of reasoning are its own, and not just the default's
} moe_reply_traits;

typedef struct {
    moe_template *template; // NULL if the model has none for this use
    char *name;             // of its file, for messages
    moe_buffer source;      // until `traits` are inferred, which the first turn does
    moe_reply_traits traits;
} moe_chat_template;

struct moe_chat_templates {
    moe_chat_template plain, tool_use;
    json_object *special_tokens;     // such as "bos_token", each a string
    const moe_chat_format *built_in; // whose template this is; NULL if it is the model's own
    moe_tool_call_cache *tool_calls;
    moe_template_allowance allowance;
    pthread_mutex_t *rendering; // or NULL
    pthread_mutex_t inference_lock;
};

// Whether `tool_use` serves a request with tools, or without.
static inline bool moe_chat_takes_tool_use(const moe_chat_templates *templates, bool tools) {
    return tools && templates->tool_use.template;
}
