// A turn's images: from its request to their places in the prompt.
#pragma once

#include "api/handle.h"
#include "chat/turn.h"

// Zeroed, it has none.
typedef struct {
    moe_model *model;
    moe_chat_images chat;
    moe_prompt_image *taken; // chat.count of them, in the request's order; they own their files
    size_t capacity, tokens;
    moe_prompt_images placed; // in the prompt's order
    moe_token_list prompt;    // a caller's own, with room made for them
} moe_turn_images;

// Takes them out of the request's `messages`, or for a raw prompt, out of its `images`.
bool moe_turn_images_take(moe_turn_images *images, moe_model *model, json_object *request, bool raw,
                          moe_error *failure);

// Repeats each placeholder in the turn's own prompt, once for every token of its image.
bool moe_turn_images_expand(moe_turn_images *images, moe_chat_turn *chat, moe_error *failure);

// Finds them in the prompt that is to run, expanded or not.
bool moe_turn_images_attach(moe_turn_images *images, moe_generation *generation,
                            moe_error *failure);

void moe_turn_images_free(moe_turn_images *images);
