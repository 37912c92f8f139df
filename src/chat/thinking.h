// Reasoning controls: the ways in which clients turn thinking on or off, and bound it.
#pragma once

#include "chat/probe.h"

typedef enum { MOE_THINKING_UNSAID, MOE_THINKING_ON, MOE_THINKING_OFF } moe_thinking_switch;

typedef struct {
    moe_thinking_switch asked;
    bool forbidden;      // it is off whatever the template does, and not just asked of it
    json_object *effort; // the request's own value, or NULL
    size_t budget;       // in tokens; SIZE_MAX for none
} moe_thinking_options;

// Reads the request, and for what that leaves unsaid, its `defaults`.
bool moe_thinking_read(json_object *request, moe_thinking_options *options, moe_error *error);

// Sets the variables that templates read, in the body's `chat_template_kwargs`.
bool moe_thinking_tell_template(const moe_thinking_options *options, moe_probe *probe,
                                const moe_chat_format *format, json_object *body, moe_error *error);
