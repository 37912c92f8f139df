#include <string.h>

#include "base/numbers.h"
#include "image/format.h"
#include "moestream.h"

static const struct {
    size_t offset;
    const char *signature;
    const moe_image_format *format;
    const char *name; // of one that is not read
} SIGNATURES[] = {
    {0, "\x89PNG", &moe_png, NULL},  {0, "\xFF\xD8\xFF", &moe_jpeg, NULL},
    {8, "WEBP", &moe_webp, NULL},    {0, "GIF8", NULL, "a GIF"},
    {4, "ftypavi", NULL, "an AVIF"}, {4, "ftyphei", NULL, "a HEIC"},
    {0, "%PDF", NULL, "a PDF"},
};

static const moe_image_format *format_of(moe_bytes file, moe_error *error) {
    for (size_t i = 0; i < MOE_COUNT(SIGNATURES); i++) {
        size_t offset = SIGNATURES[i].offset, length = strlen(SIGNATURES[i].signature);
        if (file.length < offset + length ||
            memcmp(file.data + offset, SIGNATURES[i].signature, length) != 0)
            continue;
        if (!SIGNATURES[i].format)
            moe_fail(error, MOE_ERROR_INPUT, "it is %s file; convert it to PNG, JPEG or WebP",
                     SIGNATURES[i].name);
        return SIGNATURES[i].format;
    }
    moe_fail(error, MOE_ERROR_INPUT, "it is %s a PNG, JPEG or WebP file; give one of those",
             file.length ? "not" : "empty, not");
    return NULL;
}

bool moe_image_read_header(moe_bytes file, moe_image_header *header, moe_error *error) {
    if (file.length > MOE_MAX_IMAGE_BYTES)
        return moe_fail(error, MOE_ERROR_INPUT, "it is larger than the limit of %dM; scale it down",
                        MOE_MAX_IMAGE_BYTES >> 20);
    *header = (moe_image_header){.format = format_of(file, error)};
    if (!header->format || !header->format->read_header(file, header, error))
        return false;
    if (header->width * header->height > MOE_MAX_IMAGE_PIXELS)
        return moe_fail(error, MOE_ERROR_INPUT,
                        "it has %zu x %zu pixels, and the limit is %d million; scale it down",
                        header->width, header->height, MOE_MAX_IMAGE_PIXELS / 1000000);
    if (header->orientation < 1 || header->orientation > 8)
        header->orientation = 1;
    return true;
}

bool moe_image_decode(moe_bytes file, const moe_image_header *header, uint8_t *pixels,
                      moe_error *error) {
    return header->format->decode(file, header, pixels, error);
}

void moe_put_on_white(uint8_t *pixels, size_t count) {
    for (size_t i = 0; i < count; i++) {
        unsigned alpha = pixels[4 * i + 3];
        for (size_t c = 0; c < 3; c++)
            pixels[3 * i + c] = (uint8_t)(255 - ((255U - pixels[4 * i + c]) * alpha + 127) / 255);
    }
}
