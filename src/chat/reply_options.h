// What a request asks of the reply, checked.
#pragma once

#include "chat/values.h"

// The values are the request's own.
typedef struct {
    json_object *tools; // NULL if none may be called
    bool must_call, single_call, has_strict_tool;
    json_object *named; // the one function that must be called
    bool has_format;
    json_object *schema, *regex, *choices; // one at most; with none, the format is any object
} moe_reply_options;

bool moe_reply_options_read_format(json_object *request, moe_reply_options *options,
                                   moe_error *error);
bool moe_reply_options_read_tools(json_object *request, moe_reply_options *options,
                                  moe_error *error);
