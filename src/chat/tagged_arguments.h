// XML-style tool arguments, each between marks of its own: reads them into a JSON object. Nothing
// in a value is escaped, so it ends only where what follows shows that the call goes on.
#pragma once

#include "chat/call.h"

// Reads from the end of the call's head to the end of its tail.
bool moe_tagged_arguments_read(const moe_call_context *context, moe_cursor *cursor, moe_call *call);
