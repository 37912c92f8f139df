// A model's vision tower, and the checking of an image file for it.
#pragma once

#include "api/handle.h"

// NULL for a family without images, and for a model that is open only for text.
const moe_tower_kind *moe_tower_kind_of(const moe_model *model);

// Whether its files hold a tower. Nothing is read.
bool moe_has_tower(const moe_model *model);

// Lets the bound model know its image token, which only the tokenizer tells of a GGUF file.
void moe_note_image_token(moe_model *model);

// Opens the tower at first need. Any reason that is the model's is MOE_ERROR_UNSUPPORTED.
moe_vision *moe_vision_of(moe_model *model, moe_error *failure);
void moe_vision_close(moe_vision *vision);

struct moe_vision {
    moe_tower *tower;
    int32_t placeholder;

    // Agents send their images again with every turn, and each is decoded only the first time.
    pthread_mutex_t lock;
    struct {
        uint64_t of_file[2], of_pixels[2];
    } digests[256];
    size_t digest_count; // so far; the oldest is replaced
};

// From the header of image->file, fills in its `header` and `grid`.
bool moe_measure_image(const moe_model *model, moe_prompt_image *image, moe_error *failure);
// Decodes it, for its `digest`. `budget` counts while no model is loaded, and may be 0.
bool moe_digest_image(moe_model *model, moe_prompt_image *image, size_t budget, moe_error *failure);
