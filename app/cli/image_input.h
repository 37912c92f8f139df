// Image files, on their way into a request.
#pragma once

#include <json-c/json.h>

#include "moestream.h"

// Reads the file, has the model check it, and appends its data URL to `urls`. Adds its tokens to
// `tokens`. Prints its own error, and returns the exit status so far.
int read_image(moe_model *model, const moe_options *options, const char *path, json_object *urls,
               size_t *tokens);

// A user's message: the images at `urls`, which may be NULL, and then the text.
json_object *user_message(json_object *urls, const char *content, size_t length);
