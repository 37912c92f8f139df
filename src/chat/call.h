// Reads one tool call from a model's reply.
#pragma once

#include "chat/syntax.h"

typedef struct {
    const moe_call_syntax *syntax;
    json_object *tools;
    bool forced; // a grammar wrote the reply, so arguments are as moe_parameter_spelling says
} moe_call_context;

typedef struct {
    moe_buffer name, arguments; // the latter a JSON object
} moe_call;

// Moves past a whole, well-formed call, with what begins the run if it is the `first`, or else
// returns false and stays. Running out of memory shows in the call's buffers.
bool moe_call_read(const moe_call_context *context, moe_cursor *cursor, bool first, moe_call *call);

void moe_call_free(moe_call *call);

// Whether every syntax can spell this name of a function or an argument.
bool moe_is_call_name(moe_slice name);
