// What a chat format holds; shared by its reader and its renderer.
#pragma once

#include "chat/prompt.h"
#include "chat/syntax.h"
#include "chat/tool_call_cache.h"
#include "template/template.h"

typedef struct {
    moe_template *template;        // NULL if the model has none for this use
    char *name;                    // of its file, for messages
    const moe_call_syntax *syntax; // NULL if it mentions none that is known
    bool thinks;                   // it mentions think blocks
} moe_chat_template;

struct moe_chat_format {
    moe_chat_template plain, tool_use;
    json_object *special_tokens; // such as "bos_token", each a string
    bool deepseek_v41;           // the template is our own
    moe_tool_call_cache *tool_calls;
    moe_template_allowance allowance;
};

// The template for a request with tools, or without.
static inline const moe_chat_template *moe_chat_template_for(const moe_chat_format *format,
                                                             bool tools) {
    return tools && format->tool_use.template ? &format->tool_use : &format->plain;
}
