// A request's images. Each leaves its message before the template runs, and a sentinel takes its
// place: a run of digits that no client can guess. In the prompt that becomes the model's marks.
#pragma once

#include "chat/values.h"

typedef struct {
    // The same for every turn of a model, since a conversation is known by its messages' text.
    const char *secret;
    // Takes the image in a data URL as the next one. MOE_ERROR_UNSUPPORTED tells that the model can
    // take none, and MOE_ERROR_INPUT what is wrong with this one. NULL for a family without images.
    bool (*take)(void *context, moe_slice url, moe_error *error);
    void *context;
    void (*write_marks)(moe_buffer *prompt, size_t number, json_object *request);

    size_t count;     // taken
    moe_buffer shown; // size_t: those in the prompt, in its order
} moe_chat_images;

// An image that cannot be taken fails the request if it was only just sent, and else becomes a
// note.
bool moe_chat_take_images(moe_chat_images *images, json_object *messages, moe_error *error);

bool moe_chat_mark_images(moe_chat_images *images, json_object *request, moe_buffer *rendered,
                          moe_error *error);
