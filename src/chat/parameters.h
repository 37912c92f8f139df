// What a tool's schema says of one argument, for syntaxes that write strings without quotes.
#pragma once

#include "chat/values.h"

// Whether the schema may admit a value that begins with this byte of JSON. `root` is the tool's
// `parameters`, against which references are resolved. A NULL schema admits everything.
bool moe_parameter_admits(json_object *root, json_object *schema, char first);

// Whether it admits nothing but strings.
bool moe_parameter_is_text(json_object *root, json_object *schema);

// The first keyword by which the schema asserts something beyond these, or NULL, which ends them.
const char *moe_schema_other_keyword(json_object *schema, const char *const *keywords);

// How a forced call spells the argument.
typedef enum {
    MOE_SPELL_TEXT,   // any string, bare
    MOE_SPELL_CHOICE, // one of the strings in `enum`, bare
    MOE_SPELL_JSON,   // anything else, so that the whole schema is enforced; a string has quotes
} moe_spelling;

moe_spelling moe_parameter_spelling(json_object *schema);
