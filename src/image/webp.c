// WebP, through libwebp. Of an animation, the first frame is read.
#include <string.h>
#include <webp/decode.h>
#include <webp/demux.h>

#include "base/numbers.h"
#include "image/format.h"
#include "image/orientation.h"

static WebPDemuxer *open_webp(moe_bytes file, moe_error *error) {
    WebPDemuxState state;
    WebPDemuxer *demuxer = WebPDemuxPartial(&(WebPData){file.data, file.length}, &state);
    if (demuxer && state == WEBP_DEMUX_DONE)
        return demuxer;
    WebPDemuxDelete(demuxer);
    if (state == WEBP_DEMUX_PARSE_ERROR)
        moe_fail_damaged_image(error, "WebP", "its chunks do not fit together");
    else
        moe_fail_cut_image(error, "WebP");
    return NULL;
}

static moe_bytes chunk_of(const WebPDemuxer *demuxer, const char *name) {
    WebPChunkIterator chunk;
    bool found = WebPDemuxGetChunk(demuxer, name, 1, &chunk);
    return found ? (moe_bytes){chunk.chunk.bytes, chunk.chunk.size} : (moe_bytes){0};
}

static bool read_header(moe_bytes file, moe_image_header *header, moe_error *error) {
    WebPDemuxer *demuxer = open_webp(file, error);
    if (!demuxer)
        return false;
    header->width = WebPDemuxGetI(demuxer, WEBP_FF_CANVAS_WIDTH);
    header->height = WebPDemuxGetI(demuxer, WEBP_FF_CANVAS_HEIGHT);
    if (!(header->orientation = moe_exif_orientation(chunk_of(demuxer, "EXIF"))))
        header->orientation = moe_xmp_orientation(chunk_of(demuxer, "XMP "));
    header->pixel_bytes = 4 * header->width * header->height;
    // Lossless pixels, and transparency, are first decoded whole into the library's own memory.
    WebPIterator frame;
    WebPBitstreamFeatures features;
    bool by_rows =
        WebPDemuxGetFrame(demuxer, 1, &frame) && !frame.has_alpha &&
        WebPGetFeatures(frame.fragment.bytes, frame.fragment.size, &features) == VP8_STATUS_OK &&
        features.format == 1;
    header->decoder_bytes = 4 * MOE_MIB + (by_rows ? 0 : 5 * header->width * header->height);
    WebPDemuxDelete(demuxer);
    return true;
}

static bool decode(moe_bytes file, const moe_image_header *header, uint8_t *pixels,
                   moe_error *error) {
    WebPDemuxer *demuxer = open_webp(file, error);
    if (!demuxer)
        return false;
    WebPIterator frame;
    bool decoded = WebPDemuxGetFrame(demuxer, 1, &frame);
    if (decoded) {
        // A frame may cover only a part of the canvas.
        size_t start = 4 * ((size_t)frame.y_offset * header->width + (size_t)frame.x_offset);
        memset(pixels, 0, header->pixel_bytes);
        decoded = WebPDecodeRGBAInto(frame.fragment.bytes, frame.fragment.size, pixels + start,
                                     header->pixel_bytes - start, (int)(4 * header->width));
    }
    WebPDemuxDelete(demuxer);
    if (!decoded)
        return moe_fail_damaged_image(error, "WebP", "its pixels cannot be decoded");
    moe_put_on_white(pixels, header->width * header->height);
    return true;
}

const moe_image_format moe_webp = {read_header, decode};
