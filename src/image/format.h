// What decode.c and the readers of its formats offer each other.
#pragma once

#include "image/decode.h"

typedef struct moe_image_format {
    // Fills in all but `format`, and may leave `orientation` 0.
    bool (*read_header)(moe_bytes file, moe_image_header *header, moe_error *error);
    bool (*decode)(moe_bytes file, const moe_image_header *header, uint8_t *pixels,
                   moe_error *error);
} moe_image_format;

extern const moe_image_format moe_png, moe_jpeg, moe_webp;

#define moe_fail_damaged_image(error, format, reason) \
    moe_fail(error, MOE_ERROR_INPUT, "it is a damaged %s file (%s); save it again", format, reason)
#define moe_fail_cut_image(error, format) \
    moe_fail(error, MOE_ERROR_INPUT, "it is a %s file that is cut short; get all of it", format)

// Turns RGBA into RGB, in place.
void moe_put_on_white(uint8_t *pixels, size_t count);
