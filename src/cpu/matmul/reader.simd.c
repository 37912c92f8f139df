#include "cpu/matmul/decode.h"

static const size_t REACH[MOE_PLANES] = {MOE_CODES_REACH, MOE_SCALES_REACH, MOE_SCALES_REACH};

moe_reader MOE_ISA_NAME(moe_reader_of)(const moe_matrix *matrix) {
    moe_reader reader = {.matrix = matrix,
                         .coding = moe_coding_of(matrix),
                         .cols = matrix->cols,
                         .scale_type = matrix->scale_type,
                         .scale_bytes = moe_block_bytes(matrix->scale_type),
                         .factor = 1,
                         .guarded_row = matrix->rows};
    for (moe_plane plane = 0; plane < MOE_PLANES; plane++) {
        reader.plane[plane] = matrix->plane[plane];
        reader.stride[plane] = moe_plane_stride(matrix, plane);
        if (!reader.stride[plane])
            continue;
        size_t guarded = moe_min(moe_ceil_div(REACH[plane], reader.stride[plane]), matrix->rows);
        reader.guarded_row = moe_min(reader.guarded_row, matrix->rows - guarded);
    }
    if (matrix->encoding == MOE_AFFINE || matrix->encoding == MOE_FP4)
        reader.group_shift = (unsigned)__builtin_ctzl(matrix->group / 16);
    if (matrix->has_factor)
        memcpy(&reader.factor, matrix->plane[MOE_OFFSETS], sizeof reader.factor);
    return reader;
}

// Moves a cursor to copies of its bytes, which have room to be read beyond their ends.
static void guard(const moe_reader *reader, moe_cursor *at,
                  uint8_t copies[MOE_PLANES][MOE_CODES_REACH]) {
    for (moe_plane plane = 0; plane < MOE_PLANES; plane++) {
        if (!reader->stride[plane])
            continue;
        const uint8_t *end = reader->plane[plane] + reader->matrix->rows * reader->stride[plane];
        memset(copies[plane], 0, REACH[plane]);
        memcpy(copies[plane], at->plane[plane],
               moe_min((size_t)(end - at->plane[plane]), REACH[plane]));
        at->plane[plane] = copies[plane];
    }
}

MOE_INLINE void unpack_rows(moe_coding coding, const moe_reader *reader, size_t first_row,
                            size_t rows, size_t col, moe_weight_blocks *out) {
    uint8_t copies[MOE_PLANES][MOE_CODES_REACH];
    for (size_t i = 0; i < rows; i++) {
        moe_cursor at = moe_cursor_at(coding, reader, first_row + i, col / MOE_BLOCK);
        moe_prefetch(at.plane[MOE_CODES] + rows * reader->stride[MOE_CODES],
                     (size_t)MOE_EIGHTS * MOE_CODING[coding].eight_blocks);
        if (__builtin_expect(first_row + i >= reader->guarded_row, 0)) {
            moe_cursor moved = at;
            guard(reader, &moved, copies);
            at = moved;
        }
        moe_weight_blocks blocks;
        moe_decode(coding, reader, at, &blocks);
        MOE_EACH_WORD(word) out[i].codes[word] = blocks.codes[word];
        MOE_UNROLL
        for (size_t part = 0; part < MOE_CODING[coding].form.parts; part++) {
            out[i].scale[part] = blocks.scale[part];
            out[i].offset[part] = blocks.offset[part];
        }
    }
}

typedef void unpacker(const moe_reader *, size_t, size_t, size_t, moe_weight_blocks *);

#define DEFINE_UNPACKER(name, ...)                                                           \
    static void unpack_##name(const moe_reader *reader, size_t row, size_t rows, size_t col, \
                              moe_weight_blocks *out) {                                      \
        unpack_rows(MOE_CODING_##name, reader, row, rows, col, out);                         \
    }
MOE_CODINGS(DEFINE_UNPACKER)

void MOE_ISA_NAME(moe_unpack)(const moe_reader *reader, size_t first_row, size_t rows, size_t col,
                              moe_weight_blocks *out) {
#define LIST_UNPACKER(name, ...) unpack_##name,
    static unpacker *const unpackers[] = {MOE_CODINGS(LIST_UNPACKER)};
    unpackers[reader->coding](reader, first_row, rows, col, out);
}
