// Fill-in-the-middle (FIM), as in "Efficient Training of Language Models to Fill in the Middle":
// the prompt gives the text on both sides of a gap, between marks, and the reply fills the gap.
#pragma once

#include "request.h"

bool can_infill(moe_model *model);

// Makes the request's raw prompt, and adds the stop tokens that end a gap. `files` is a list of
// {filename, text} to show first, or NULL.
void read_infill(request *self, json_object *prefix, json_object *suffix, json_object *files);
