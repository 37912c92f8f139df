// The tool-call parser: reads one call from a model's reply, and forgives small slips.
#pragma once

#include "chat/format.h"
#include "chat/values.h"

// A client is shown a call in the making once its arguments are this long. A shorter one is held
// until it ends, so that it can still turn out to be text.
enum { MOE_STREAMED_CALL_BYTES = 64 };

typedef struct {
    const moe_call_syntax *syntax;
    json_object *tools;
    bool forced;   // a grammar wrote the reply, so arguments are as moe_parameter_spelling says
    bool finished; // the model itself ended the text, and no limit did
} moe_call_context;

// Where in a reply a call is looked for. One without a tag cannot begin in the middle of text.
typedef enum { MOE_WITHIN_TEXT, MOE_BEFORE_TEXT, MOE_WITHIN_RUN } moe_call_place;

// As much of a call as is certain.
typedef struct {
    moe_buffer name, arguments; // the latter a JSON object, or the start of one
    json_object *tool;          // NULL if the request has none of that name
    bool begun;                 // a tag has opened it, or it is named
    bool named;                 // and its arguments have begun, at `arguments_start`
    bool whole;                 // the arguments are
    size_t arguments_start;     // in bytes from where the call does
} moe_call;

// Fills in a zeroed call, and returns whether it is whole and closed. If not, the cursor is where
// it went wrong. Running out of memory shows in the call's buffers.
bool moe_call_read(const moe_call_context *context, moe_cursor *cursor, moe_call_place place,
                   moe_call *call);

void moe_call_free(moe_call *call);

// Appends a run of OpenAI-style calls whose arguments are objects.
void moe_calls_write(const moe_call_syntax *syntax, json_object *calls, moe_buffer *out);
