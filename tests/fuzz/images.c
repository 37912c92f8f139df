// An image file, from its header and its orientation to its scaled pixels.
#include <stdlib.h>

#include "base/numbers.h"
#include "fuzz/fuzz.h"
#include "image/orientation.h"
#include "image/resize.h"

static bool run(moe_slice input) {
    static const moe_image_size SCALED = {9, 4};
    moe_bytes file = {(const uint8_t *)input.data, input.length};
    // Most changes to a file break it, so its metadata's readers also get the bytes directly.
    bool oriented = moe_exif_orientation(file) || moe_xmp_orientation(file);
    moe_error error = {0};
    moe_image_header header;
    if (!check_outcome(moe_image_read_header(file, &header, &error), &error) ||
        header.pixel_bytes + header.decoder_bytes > 16 * MOE_MIB)
        return oriented;
    REQUIRE(header.orientation >= 1 && header.orientation <= 8);
    uint8_t *pixels = malloc(header.pixel_bytes), scaled[9 * 4 * 3];
    void *scratch = malloc(moe_resize_scratch_bytes(&header, SCALED));
    REQUIRE(pixels && scratch);
    bool decoded = check_outcome(moe_image_decode(file, &header, pixels, &error), &error);
    if (decoded)
        moe_image_resize(&header, pixels, SCALED, scaled, scratch);
    free(scratch);
    free(pixels);
    return decoded;
}

static void seed(text_list *seeds) {
    each_path("tests/fuzz/seeds/images/*", add_file, seeds);
}

const fuzz_target IMAGE_TARGET = {"image", {"src/image/*.c"}, seed, run, 2000};
