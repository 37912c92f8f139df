#include "api/turn_images.h"

#include <stdlib.h>

#include "api/vision.h"
#include "chat/special_token_escape.h"
#include "image/data_url.h"

// Headers alone tell that a request is too long, so no more of it is decoded than could run.
static bool check_length(const moe_turn_images *self, size_t more, moe_error *failure) {
    size_t context = self->model->bound->architecture.context;
    return self->tokens + more <= context ||
           moe_fail(failure, MOE_ERROR_ARGUMENT,
                    "the images take more than the model's context of %zu tokens; send fewer or "
                    "smaller ones",
                    context);
}

static bool take(void *context, moe_slice url, moe_error *failure) {
    moe_turn_images *self = context;
    if (!moe_vision_of(self->model, failure))
        return false;
    if (!url.length)
        return moe_fail(failure, MOE_ERROR_INPUT,
                        "it has no data; send the file itself, as data:image/png;base64,...");
    if (!moe_reserve(&self->taken, &self->capacity, self->chat.count + 1, sizeof *self->taken))
        return moe_fail_memory(failure);
    moe_buffer file = {0};
    moe_prompt_image *image = &self->taken[self->chat.count];
    moe_read_data_url(url.data, url.length, &file, failure);
    *image = (moe_prompt_image){.file = {(const uint8_t *)file.data, file.length}};
    if (moe_failed(failure) || !moe_measure_image(self->model, image, failure) ||
        !check_length(self, moe_grid_tokens(&image->grid), failure) ||
        !moe_digest_image(self->model, image, 0, failure)) {
        moe_buffer_free(&file);
        return false;
    }
    self->tokens += moe_grid_tokens(&image->grid);
    return true;
}

static bool take_raw(moe_turn_images *self, json_object *urls, moe_error *failure) {
    if (urls && !json_object_is_type(urls, json_type_array))
        return moe_fail(failure, MOE_ERROR_ARGUMENT, "'images' must be a list of data URLs");
    for (size_t i = 0; i < moe_json_length(urls); i++, self->chat.count++) {
        if (!take(self, moe_chat_string(json_object_array_get_idx(urls, i)), failure)) {
            moe_error_prefix(failure, "cannot use image %zu", i + 1);
            return false;
        }
        moe_buffer_append(&self->chat.shown, &i, sizeof i);
    }
    return !self->chat.shown.failed || moe_fail_memory(failure);
}

// Its first digit comes nowhere else in it, so digits before a sentinel cannot shift it.
static bool make_secret(moe_model *model, moe_error *failure) {
    char *secret = model->image_secret;
    pthread_mutex_lock(&model->text_lock);
    if (!*secret &&
        moe_random_text(secret + 1, sizeof model->image_secret - 1, "01234567", failure))
        *secret = '8';
    pthread_mutex_unlock(&model->text_lock);
    return !moe_failed(failure);
}

bool moe_turn_images_take(moe_turn_images *images, moe_model *model, json_object *request, bool raw,
                          moe_error *failure) {
    const moe_tower_kind *kind = moe_tower_kind_of(model);
    images->model = model;
    if (raw) {
        take_raw(images, moe_json_get(request, "images"), failure);
        json_object_object_del(request, "images");
        return !moe_failed(failure);
    }
    if (kind)
        images->chat =
            (moe_chat_images){model->image_secret, take, images, .write_marks = kind->write_marks};
    return (!kind || make_secret(model, failure)) &&
           moe_chat_take_images(&images->chat, moe_json_get(request, "messages"), failure);
}

static size_t run_of(int32_t token, const int32_t *ids, size_t count) {
    size_t run = 0;
    while (run < count && ids[run] == token)
        run++;
    return run;
}

// Fills in `placed` and `prompt`. An image has one placeholder in `ids`, or all of its own already.
// The boundaries, which count in `ids`, move with them.
static bool place(moe_turn_images *self, const int32_t *ids, size_t count, size_t *boundaries,
                  size_t boundary_count, moe_error *failure) {
    const size_t *shown = (const void *)self->chat.shown.data;
    size_t images = self->chat.shown.length / sizeof *shown, most = count, found = 0;
    int32_t placeholder = self->model->vision->placeholder;
    moe_token_list *prompt = &self->prompt;
    for (size_t i = 0; i < images; i++)
        most += moe_grid_tokens(&self->taken[shown[i]].grid);
    if ((!self->placed.items &&
         !(self->placed.items = calloc(moe_max(images, 1), sizeof *self->taken))) ||
        !moe_reserve(&prompt->ids, &prompt->capacity, most, sizeof *ids))
        return moe_fail_memory(failure);
    prompt->count = 0;
    for (size_t at = 0, boundary = 0; at < count;) {
        for (; boundary < boundary_count && boundaries[boundary] <= at; boundary++)
            boundaries[boundary] = prompt->count;
        if (ids[at] != placeholder || found++ >= images) {
            prompt->ids[prompt->count++] = ids[at++];
            continue;
        }
        moe_prompt_image *image = &self->placed.items[found - 1];
        *image = self->taken[shown[found - 1]];
        image->first = prompt->count;
        size_t tokens = moe_grid_tokens(&image->grid);
        at += run_of(placeholder, ids + at, moe_min(count - at, tokens)) == tokens ? tokens : 1;
        while (tokens--)
            prompt->ids[prompt->count++] = placeholder;
    }
    self->placed.tower = self->model->vision->tower;
    self->placed.count = images;
    return found == images ||
           moe_fail(failure, MOE_ERROR_ARGUMENT,
                    "the prompt has %zu of %s for %zu image%s; give it one for each", found,
                    self->placed.tower->kind->placeholder, images, images == 1 ? "" : "s");
}

bool moe_turn_images_expand(moe_turn_images *images, moe_chat_turn *chat, moe_error *failure) {
    if (!images->chat.shown.length)
        return true;
    if (!place(images, chat->prompt.ids, chat->prompt.count, chat->boundaries, chat->boundary_count,
               failure))
        return false;
    free(chat->prompt.ids);
    chat->prompt = images->prompt;
    images->prompt = (moe_token_list){0};
    return true;
}

bool moe_turn_images_attach(moe_turn_images *images, moe_generation *generation,
                            moe_error *failure) {
    if (!images->chat.shown.length)
        return true;
    if (!place(images, generation->prompt, generation->prompt_count, NULL, 0, failure))
        return false;
    generation->prompt = images->prompt.ids;
    generation->prompt_count = images->prompt.count;
    generation->images = images->placed;
    return true;
}

void moe_turn_images_free(moe_turn_images *images) {
    for (size_t i = 0; i < images->chat.count; i++)
        free((void *)images->taken[i].file.data);
    free(images->taken);
    free(images->placed.items);
    free(images->prompt.ids);
    moe_buffer_free(&images->chat.shown);
}
