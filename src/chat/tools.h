// Tool definitions, as a prompt shows them.
#pragma once

#include "chat/format.h"
#include "chat/values.h"

// A new list of the tools that lead the prompt. One with "listed": false is left out: a message
// describes it, so that loading it leaves the cached prefix as it was.
// With `complete`, each gets the members that some templates take for granted.
json_object *moe_tools_listed(json_object *tools, bool complete, moe_error *error);

// Instructions for a model whose template does not list tools.
void moe_tools_describe(json_object *tools, const moe_call_syntax *syntax, moe_buffer *text);
