// Data URLs (RFC 2397) in base64, as requests carry their images.
#pragma once

#include "base/buffer.h"
#include "base/error.h"

// Puts the file into an empty buffer. Base64 alone is taken too, and any other URL is refused.
bool moe_read_data_url(const char *url, size_t length, moe_buffer *file, moe_error *error);
