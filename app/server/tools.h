// A request's tools, and deferred loading. Templates list the tools at the start of the prompt, so
// one that is loaded later is described where that happens, and the cached prefix stays good.
#pragma once

#include "request.h"

// Takes over a tool from function_tool. A deferred one can be called, but is not in the list.
void add_tool(request *self, json_object *tool, bool deferred);

// The text part that stands where a tool is loaded: the first time, a deferred tool's definition.
json_object *loaded_tool_part(request *self, json_object *name);
