// PNG, through libpng.
#include <png.h>
#include <string.h>

#include "base/numbers.h"
#include "image/format.h"
#include "image/orientation.h"

typedef struct {
    moe_bytes rest;
    moe_error *error;
    png_structp png;
    png_infop info;
} png_reader;

static void on_error(png_structp png, png_const_charp reason) {
    png_reader *self = png_get_error_ptr(png);
    moe_fail_damaged_image(self->error, "PNG", reason);
    png_longjmp(png, 1);
}

static void on_warning(png_structp png, png_const_charp reason) {
    (void)png, (void)reason;
}

static void take_bytes(png_structp png, png_bytep to, size_t length) {
    png_reader *self = png_get_io_ptr(png);
    if (length > self->rest.length) {
        moe_fail_cut_image(self->error, "PNG");
        png_longjmp(png, 1);
    }
    memcpy(to, self->rest.data, length);
    self->rest = (moe_bytes){self->rest.data + length, self->rest.length - length};
}

static bool has_alpha(const png_reader *self) {
    return png_get_color_type(self->png, self->info) & PNG_COLOR_MASK_ALPHA ||
           png_get_valid(self->png, self->info, PNG_INFO_tRNS);
}

// Pillow keeps the high byte of 16 bits, but of plain grey it keeps the value, up to 255.
static void clip_wide_grey(uint8_t *pixels, size_t count, bool alpha) {
    size_t stride = alpha ? 4 : 2;
    // Backwards, since a pixel may grow.
    for (size_t i = count; i--;) {
        const uint8_t *wide = pixels + i * stride;
        uint8_t grey = wide[0] ? 255 : wide[1], opacity = alpha ? wide[2] : 0;
        memset(pixels + i * (alpha ? 4 : 3), grey, 3);
        if (alpha)
            pixels[4 * i + 3] = opacity;
    }
}

static void read_pixels(png_reader *self, const moe_image_header *header, uint8_t *pixels) {
    png_structp png = self->png;
    bool alpha = has_alpha(self),
         wide_grey = png_get_bit_depth(png, self->info) == 16 &&
                     png_get_color_type(png, self->info) == PNG_COLOR_TYPE_GRAY;
    png_set_expand(png);
    if (!wide_grey) {
        png_set_strip_16(png);
        png_set_gray_to_rgb(png);
    }
    int passes = png_set_interlace_handling(png);
    png_read_update_info(png, self->info);
    size_t row_bytes = png_get_rowbytes(png, self->info), count = header->width * header->height;
    while (passes--)
        for (size_t y = 0; y < header->height; y++)
            png_read_row(png, pixels + y * row_bytes, NULL);
    png_read_end(png, NULL);
    if (wide_grey)
        clip_wide_grey(pixels, count, alpha);
    if (alpha)
        moe_put_on_white(pixels, count);
}

static void describe(const png_reader *self, moe_image_header *header) {
    enum { WIDEST_PIXEL = 8, HELD_ROWS = 3 };
    header->width = png_get_image_width(self->png, self->info);
    header->height = png_get_image_height(self->png, self->info);
    header->pixel_bytes = header->width * header->height * (has_alpha(self) ? 4 : 3);
    header->decoder_bytes = header->width * WIDEST_PIXEL * HELD_ROWS + 128 * MOE_KIB;
}

// Without `pixels`, fills in the header.
static bool read_png(moe_bytes file, moe_image_header *header, uint8_t *pixels, moe_error *error) {
    png_reader self = {.rest = file, .error = error};
    self.png = png_create_read_struct(PNG_LIBPNG_VER_STRING, &self, on_error, on_warning);
    if (!self.png || !(self.info = png_create_info_struct(self.png))) {
        moe_fail_memory(error);
    } else if (!setjmp(png_jmpbuf(self.png))) {
        png_set_read_fn(self.png, &self, take_bytes);
        png_set_user_limits(self.png, PNG_UINT_31_MAX, PNG_UINT_31_MAX);
        // Text and colour profiles change no pixel, and may inflate to any size.
        png_set_keep_unknown_chunks(self.png, PNG_HANDLE_CHUNK_NEVER, NULL, -1);
        png_read_info(self.png, self.info);
        if (pixels)
            read_pixels(&self, header, pixels);
        else
            describe(&self, header);
    }
    png_destroy_read_struct(&self.png, &self.info, NULL);
    return !moe_failed(error);
}

// libpng would reach a chunk that follows the pixels only by decoding them.
static unsigned find_orientation(moe_bytes file) {
    enum { SIGNATURE_BYTES = 8, FRAME_BYTES = 12 };
    unsigned in_exif = 0, in_xmp = 0;
    for (size_t at = SIGNATURE_BYTES; at + FRAME_BYTES <= file.length;) {
        const uint8_t *type = file.data + at + 4;
        moe_bytes chunk = {type + 4, png_get_uint_32(file.data + at)};
        if ((at += FRAME_BYTES + chunk.length) > file.length || memcmp(type, "IEND", 4) == 0)
            break;
        if (!in_exif && memcmp(type, "eXIf", 4) == 0)
            in_exif = moe_exif_orientation(chunk);
        if (!in_xmp && memcmp(type, "iTXt", 4) == 0)
            in_xmp = moe_xmp_orientation(chunk);
    }
    return in_exif ? in_exif : in_xmp;
}

static bool read_header(moe_bytes file, moe_image_header *header, moe_error *error) {
    header->orientation = find_orientation(file);
    return read_png(file, header, NULL, error);
}

static bool decode(moe_bytes file, const moe_image_header *header, uint8_t *pixels,
                   moe_error *error) {
    moe_image_header copy = *header;
    return read_png(file, &copy, pixels, error);
}

const moe_image_format moe_png = {read_header, decode};
