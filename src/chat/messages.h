// A request's messages: checked, then put in the shape that a template expects.
#pragma once

#include "base/json.h"

// Ways in which an OpenAI body differs from what some templates take, mildest first.
typedef enum {
    MOE_ADAPT_PARTS = 1,         // a list of text parts becomes one string
    MOE_ADAPT_NULL_CONTENT = 2,  // missing content becomes none
    MOE_ADAPT_EMPTY_CONTENT = 4, // or the empty string
    MOE_ADAPT_ARGUMENTS = 8,     // a call's arguments, a string of JSON, become a mapping
} moe_adaptation;

// `possible` receives the adaptations that would change these messages.
bool moe_chat_check_messages(json_object *messages, unsigned *possible, moe_error *error);

// A new array: checked messages as transformers hands them to a template, and adapted. Those from
// `own_from` on are the caller's to change; earlier ones may be the given ones, which saves memory.
json_object *moe_chat_shape_messages(json_object *messages, unsigned adaptations, size_t own_from,
                                     const char *part_separator, moe_error *error);

// "image" for a part of the type image_url or input_image, and so on. NULL if it is no medium.
const char *moe_chat_media_type(json_object *part);

bool moe_chat_has_role(json_object *message, const char *role);

// Sorts each run of tool results into the order of their calls. `messages` are shaped.
void moe_chat_order_results(json_object *messages);
