// What a request asks of the reply, checked.
#pragma once

#include "chat/probe.h"

// The values are the request's own.
typedef struct {
    json_object *tools; // NULL if none may be called
    bool must_call, single_call;
    json_object *named; // the one function that must be called
    bool wants_json;
    json_object *schema; // NULL for any object
} moe_reply_options;

bool moe_reply_options_read_format(json_object *request, moe_reply_options *reply_options,
                                   moe_fault *fault);
bool moe_reply_options_read_tools(json_object *request, moe_reply_options *reply_options,
                                  moe_fault *fault);

// Turns `reasoning_effort` into the variables that templates read, in `chat_template_kwargs`.
bool moe_reply_options_set_thinking(const moe_probe *probe, json_object *request, moe_fault *fault);
