// Antialiased bicubic resampling, with Pillow's very result.
#pragma once

#include "image/decode.h"

size_t moe_resize_scratch_bytes(const moe_image_header *header, moe_image_size size);

// Turns decoded pixels upright and scales them into `out`, [size.height, size.width, 3]. `scratch`
// is aligned as by malloc.
void moe_image_resize(const moe_image_header *header, const uint8_t *pixels, moe_image_size size,
                      uint8_t *out, void *scratch);
