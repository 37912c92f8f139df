// How each family spells tool calls. One table serves to read them, to write them and to force
// them. A run of calls is: first, call, between, call, ..., last. A call is: open, before_name,
// the name, after_name, the arguments, after_arguments, close.
#pragma once

#include "chat/values.h"

#define MOE_THINK "<think>"
#define MOE_THINK_END "</think>"

typedef enum {
    MOE_CALL_OBJECT, // the name and the arguments are members of one JSON object
    MOE_CALL_JSON,   // the arguments are a JSON object
    MOE_CALL_TAGS,   // each argument is: before_key, key, before_text or before_json, after_value
} moe_call_form;

typedef struct {
    moe_call_form form;
    const char *gap; // between content and calls
    const char *first, *between, *last;
    const char *open, *close;
    const char *before_name, *after_name, *after_arguments;
    const char *before_key, *before_text, *before_json, *after_value;

    // What a run begins with. Without any, calls are told from content only at the answer's start.
    const char *triggers[2];
    const char *other_first; // accepted in place of `first`
    bool unframed;           // a call is accepted without `open` and `close` too
    bool templates_err;      // the family's templates drop or garble some earlier calls
    bool response_tags;      // an answer that follows reasoning is in <response></response>
} moe_call_syntax;

// The syntax that a template's source mentions, or NULL.
const moe_call_syntax *moe_call_syntax_in(const char *source, size_t length);

// What a model without one is taught.
extern const moe_call_syntax moe_hermes_syntax;

// Appends OpenAI-style calls whose arguments are objects.
void moe_calls_write(const moe_call_syntax *syntax, json_object *calls, moe_buffer *out);
