// Strict JSON (RFC 8259), for what users and clients write. Even json-c's strict mode takes NaN,
// "1." and raw control characters, and would pass them on.
#pragma once

#include "base/json.h"

// Checks the tokens and the nesting, and builds nothing. Also turns each surrogate that was
// encoded as if it were a character, as some clients do, into U+FFFD. `name` is for the message.
bool moe_json_check(char *text, size_t length, size_t max_depth, const char *name,
                    moe_error *error);

// Any value but null, from text that has passed moe_json_prepare and moe_json_check, and that a
// zero byte follows.
json_object *moe_json_parse_checked(const char *text, size_t length, const char *name,
                                    moe_error *error);
