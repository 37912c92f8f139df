// An image file or its data URL, from its header and its orientation to its scaled pixels.
#include <openssl/evp.h>
#include <stdlib.h>
#include <string.h>

#include "base/numbers.h"
#include "fuzz/fuzz.h"
#include "image/data_url.h"
#include "image/orientation.h"
#include "image/resize.h"

static bool decode(moe_bytes file) {
    static const moe_image_size SCALED = {9, 4};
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

// Whatever the bytes, their base64 gives them back, with its padding or without.
static void check_base64(moe_slice bytes) {
    char *digits = malloc(bytes.length / 3 * 4 + 5);
    REQUIRE(digits);
    EVP_EncodeBlock((uint8_t *)digits, (const uint8_t *)bytes.data, (int)bytes.length);
    moe_buffer file = {0};
    REQUIRE(moe_read_data_url(digits, strcspn(digits, bytes.length % 2 ? "=" : ""), &file,
                              &(moe_error){0}));
    REQUIRE(file.length == bytes.length && memcmp(file.data, bytes.data, bytes.length) == 0);
    moe_buffer_free(&file);
    free(digits);
}

static bool run(moe_slice input) {
    check_base64(input);
    moe_error error = {0};
    moe_buffer file = {0};
    if (check_outcome(moe_read_data_url(input.data, input.length, &file, &error), &error))
        input = moe_slice_of(&file);
    bool decoded = decode((moe_bytes){(const uint8_t *)input.data, input.length});
    moe_buffer_free(&file);
    return decoded;
}

static void seed(slice_list *seeds) {
    each_path("tests/fuzz/seeds/images/*", add_file, seeds);
}

const fuzz_target IMAGE_TARGET = {"image", {"src/image/*.c"}, seed, run, 2000};
