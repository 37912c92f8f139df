// Conversation history. Clients send it again with every turn, so whatever is refused in a past
// message ends the conversation for good. These change a request in place so that nothing is.
#pragma once

#include "base/json.h"

// Puts a fixed note in place of each part that is not text, and {} in place of a call's arguments
// that are no JSON object. Media that the user has only just sent is left, to be refused.
bool moe_history_mend(json_object *request, moe_fault *fault);

// For a request that its template has thrown on: adds what many templates take for granted, which
// is a user's message, and each tool's description and parameters. False if none was lacking.
bool moe_history_fill_in(json_object *request, moe_fault *fault);

// Takes the tools with "listed": false out of the `tools` that a template is to show. A message
// describes them, so loading one leaves the start of the prompt as it was. If that would leave
// none, all stay, since the list comes with the instructions for calling.
bool moe_history_unlist_tools(json_object *body, moe_fault *fault);
