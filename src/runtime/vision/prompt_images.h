// The images of a prompt, and the rows that they give the first layer.
#pragma once

#include "models/vision/tower.h"
#include "runtime/loan.h"

typedef struct {
    moe_bytes file;
    moe_image_header header;
    moe_image_grid grid;
    uint64_t digest[2]; // of the pixels, and of all else that decides its rows
    size_t first;       // its first token's index in the prompt

    // [tokens, hidden], from shortly before its rows run until they have.
    moe_loan embeddings;
    bool encoded;
} moe_prompt_image;

typedef struct moe_prompt_images {
    moe_tower *tower;
    moe_prompt_image *items; // in the prompt's order
    size_t count;
} moe_prompt_images;

static inline size_t moe_image_end(const moe_prompt_image *image) {
    return image->first + moe_grid_tokens(&image->grid);
}

// Puts each image's own tokens, those of nn/image_tokens.h, in its place in the prompt.
void moe_write_image_tokens(const moe_prompt_images *images, int32_t *prompt);

// The first image with rows from `position` on that is yet to be encoded, or NULL.
moe_prompt_image *moe_next_unencoded(const moe_prompt_images *images, size_t position);

// Gives back the embeddings of the images that end by `position`.
void moe_release_images(moe_engine *engine, moe_prompt_images *images, size_t position);

// values [count, hidden] = the embeddings of a sequence's tokens from `position` on.
bool moe_embed_tokens(const moe_engine *engine, const moe_prompt_images *images,
                      const int32_t *tokens, size_t position, size_t count, float *values,
                      moe_error *error);
