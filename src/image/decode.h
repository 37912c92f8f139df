// Image decoding: a PNG, JPEG or WebP file's pixels, as Pillow converts them to RGB on white.
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "base/error.h"

typedef struct {
    const uint8_t *data;
    size_t length;
} moe_bytes;

typedef struct {
    size_t width, height; // as stored
    unsigned orientation; // EXIF's, from 1 to 8: how the pixels are turned and flipped for display
    size_t pixel_bytes;   // the room that decoding needs for its result
    size_t decoder_bytes; // and the most that it allocates besides
    const struct moe_image_format *format;
} moe_image_header;

// Decodes nothing, and refuses a file past the limits. Here and below a message begins with "it".
bool moe_image_read_header(moe_bytes file, moe_image_header *header, moe_error *error);

// Leaves [height, width, 3] at the start of `pixels`, as stored.
bool moe_image_decode(moe_bytes file, const moe_image_header *header, uint8_t *pixels,
                      moe_error *error);

typedef struct {
    size_t width, height;
} moe_image_size;

static inline bool moe_image_is_transposed(const moe_image_header *header) {
    return header->orientation > 4;
}

static inline moe_image_size moe_image_upright_size(const moe_image_header *header) {
    return moe_image_is_transposed(header) ? (moe_image_size){header->height, header->width}
                                           : (moe_image_size){header->width, header->height};
}
