// History normalization. Clients send every past message again with each turn, so one that cannot
// be shown as it is gets a note or a plain form, and never fails the request.
#pragma once

#include "chat/values.h"

// A new array of checked messages: content is a string, a call has a name, and its arguments are an
// object.
json_object *moe_history_normalize(json_object *messages, const char *part_separator,
                                   moe_error *error);

// Whether a message is the user's newest, whose faults the user can still mend.
bool moe_is_just_sent(json_object *messages, size_t index);

// Gives ids to the calls that have none, and to their results. With a `spelling`, which is a mark,
// every call gets a new one. Results must be in the order of their calls.
bool moe_history_number_calls(json_object *messages, const char *spelling, moe_error *error);
