// JPEG, through libjpeg-turbo.
#include <setjmp.h>
#include <stdio.h>
#include <string.h>

#include <jpeglib.h>

#include <jerror.h>

#include "base/numbers.h"
#include "image/format.h"
#include "image/orientation.h"

// Encoders write about ten. Each takes a pass over the whole image, however short it is.
enum { MOST_SCANS = 100 };

typedef struct {
    struct jpeg_decompress_struct jpeg;
    struct jpeg_error_mgr errors;
    struct jpeg_progress_mgr progress;
    jmp_buf escape;
    moe_error *error;
} jpeg_reader;

static void on_error(j_common_ptr jpeg) {
    jpeg_reader *self = (jpeg_reader *)jpeg;
    char reason[JMSG_LENGTH_MAX];
    jpeg->err->format_message(jpeg, reason);
    if (jpeg->err->msg_code == JERR_OUT_OF_MEMORY)
        moe_fail_memory(self->error);
    else if (jpeg->err->msg_code == JWRN_JPEG_EOF)
        moe_fail_cut_image(self->error, "JPEG");
    else
        moe_fail_damaged_image(self->error, "JPEG", reason);
    longjmp(self->escape, 1);
}

// After these warnings libjpeg makes pixels up. Others are about quirks that cameras have.
static void on_message(j_common_ptr jpeg, int level) {
    int code = jpeg->err->msg_code;
    if (level < 0 && (code == JWRN_JPEG_EOF || code == JWRN_HIT_MARKER ||
                      code == JWRN_HUFF_BAD_CODE || code == JWRN_MUST_RESYNC))
        on_error(jpeg);
}

static void on_progress(j_common_ptr jpeg) {
    jpeg_reader *self = (jpeg_reader *)jpeg;
    if (self->jpeg.input_scan_number <= MOST_SCANS)
        return;
    moe_fail_damaged_image(self->error, "JPEG", "too many scans");
    longjmp(self->escape, 1);
}

static bool is_cmyk(const jpeg_reader *self) {
    return self->jpeg.out_color_space == JCS_CMYK;
}

// The inks are stored inverted, as Adobe's programs write them.
static void cmyk_to_rgb(uint8_t *pixels, size_t count) {
    for (size_t i = 0; i < count; i++) {
        unsigned light = pixels[4 * i + 3];
        for (size_t c = 0; c < 3; c++)
            pixels[3 * i + c] = (uint8_t)((pixels[4 * i + c] * light + 127) / 255);
    }
}

static void read_pixels(jpeg_reader *self, uint8_t *pixels) {
    j_decompress_ptr jpeg = &self->jpeg;
    if (!is_cmyk(self))
        jpeg->out_color_space = JCS_RGB;
    jpeg_start_decompress(jpeg);
    size_t row_bytes = (size_t)jpeg->output_width * (size_t)jpeg->output_components;
    while (jpeg->output_scanline < jpeg->output_height)
        jpeg_read_scanlines(jpeg, &(JSAMPROW){pixels + jpeg->output_scanline * row_bytes}, 1);
    if (is_cmyk(self))
        cmyk_to_rgb(pixels, (size_t)jpeg->output_width * jpeg->output_height);
}

// A file of several scans is held whole, as coefficients.
static size_t decoder_bytes(j_decompress_ptr jpeg) {
    enum { HELD_ROWS = 256 };
    size_t bytes = (size_t)jpeg->image_width * HELD_ROWS + 128 * MOE_KIB;
    for (int i = 0; jpeg_has_multiple_scans(jpeg) && i < jpeg->num_components; i++)
        bytes += ((size_t)jpeg->comp_info[i].width_in_blocks + MAX_SAMP_FACTOR) *
                 (jpeg->comp_info[i].height_in_blocks + MAX_SAMP_FACTOR) * sizeof(JBLOCK);
    return bytes;
}

// Looks at the segment where it lies, since saved markers would take memory without a bound.
static boolean read_metadata(j_decompress_ptr jpeg) {
    moe_image_header *header = jpeg->client_data;
    struct jpeg_source_mgr *source = jpeg->src;
    const uint8_t *start = source->next_input_byte;
    size_t length = source->bytes_in_buffer < 2 ? 2 : moe_max((size_t)start[0] << 8 | start[1], 2);
    if (length > source->bytes_in_buffer)
        ERREXIT(jpeg, JWRN_JPEG_EOF);
    moe_bytes segment = {start + 2, length - 2};
    unsigned in_exif = moe_exif_orientation(segment);
    if (in_exif || !header->orientation)
        header->orientation = in_exif ? in_exif : moe_xmp_orientation(segment);
    source->skip_input_data(jpeg, (long)length);
    return TRUE;
}

static void describe(jpeg_reader *self, moe_image_header *header) {
    header->width = self->jpeg.image_width;
    header->height = self->jpeg.image_height;
    header->pixel_bytes = header->width * header->height * (is_cmyk(self) ? 4 : 3);
    header->decoder_bytes = decoder_bytes(&self->jpeg);
}

// Fills in the header or the pixels, whichever is given.
static bool read_jpeg(moe_bytes file, moe_image_header *header, uint8_t *pixels, moe_error *error) {
    jpeg_reader self = {.progress.progress_monitor = on_progress, .error = error};
    self.jpeg.err = jpeg_std_error(&self.errors);
    self.errors.error_exit = on_error;
    self.errors.emit_message = on_message;
    if (!setjmp(self.escape)) {
        jpeg_create_decompress(&self.jpeg);
        self.jpeg.progress = &self.progress;
        self.jpeg.client_data = header;
        jpeg_mem_src(&self.jpeg, file.data, file.length);
        if (header)
            jpeg_set_marker_processor(&self.jpeg, JPEG_APP0 + 1, read_metadata);
        jpeg_read_header(&self.jpeg, TRUE);
        if (header)
            describe(&self, header);
        else
            read_pixels(&self, pixels);
    }
    jpeg_destroy_decompress(&self.jpeg);
    return !moe_failed(error);
}

static bool read_header(moe_bytes file, moe_image_header *header, moe_error *error) {
    return read_jpeg(file, header, NULL, error);
}

static bool decode(moe_bytes file, const moe_image_header *header, uint8_t *pixels,
                   moe_error *error) {
    (void)header;
    return read_jpeg(file, NULL, pixels, error);
}

const moe_image_format moe_jpeg = {read_header, decode};
