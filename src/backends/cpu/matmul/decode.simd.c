// Decodes superblocks with the vector decoders, and keeps them within a matrix's bytes.
#include "backends/cpu/matmul/decode_codebooks.h"
#include "backends/cpu/matmul/decode_gguf.h"
#include "backends/cpu/matmul/decode_planar.h"

enum {
    OVERRUN = 32,          // the most bytes that a decoder reads beyond those that it needs
    REACH = 272 + OVERRUN, // and in all, from one row of one plane
};

moe_weight_reader MOE_ISA_NAME(moe_weight_reader_of)(const moe_matrix *matrix) {
    moe_weight_reader reader = {.matrix = matrix,
                                .layout = moe_block_layout_of(matrix),
                                .form = moe_block_form_of(matrix),
                                .cols = matrix->cols,
                                .scale_type = matrix->scale_type,
                                .scale_bytes = moe_block_bytes(matrix->scale_type),
                                .factor = moe_matrix_factor(matrix),
                                .guarded_row = matrix->rows};
    for (moe_plane plane = 0; plane < MOE_PLANES; plane++) {
        reader.plane[plane] = matrix->plane[plane];
        reader.stride[plane] = moe_plane_stride(matrix, plane);
        if (!reader.stride[plane])
            continue;
        size_t guarded = moe_min(moe_ceil_div(OVERRUN, reader.stride[plane]), matrix->rows);
        reader.guarded_row = moe_min(reader.guarded_row, matrix->rows - guarded);
    }
    while ((size_t)16 << reader.group_shift < matrix->group)
        reader.group_shift++;
    return reader;
}

// The bytes of one row of a plane that come before a superblock.
MOE_INLINE size_t bytes_before(moe_block_layout layout, const moe_weight_reader *reader,
                               moe_plane plane, size_t col) {
    if (plane != MOE_CODES)
        return (col / 16 >> reader->group_shift) * reader->scale_bytes;
    return col / MOE_SUPERBLOCK * moe_superblock_bytes(layout);
}

MOE_INLINE unsigned planes_of(moe_block_layout layout) {
    return !moe_layout_bits(layout) ? 1 : MOE_VECTOR_LAYOUT[layout].type == MOE_AFFINE ? 3 : 2;
}

typedef uint8_t row_copies[MOE_REG_LANES][REACH];

// Copies `bytes` of each row, or what it has left. The copies can be read beyond their ends, and
// for every lane. Inlined, they would become slow string instructions.
__attribute__((noinline)) static const uint8_t *
guard(const uint8_t *from, size_t stride, size_t rows, size_t bytes, row_copies copies) {
    for (size_t i = 0; i < MOE_REG_LANES; i++) {
        size_t own = i < rows ? bytes : 0;
        if (own)
            memcpy(copies[i], from + i * stride, own);
        memset(copies[i] + own, 0, bytes - own + OVERRUN);
    }
    return copies[0];
}

MOE_INLINE void locate(moe_decoder *d, const moe_weight_reader *reader, const moe_lane_rows *rows,
                       size_t col, row_copies copies[]) {
    bool last = rows->first + (MOE_REG_LANES - 1) * rows->apart >= reader->guarded_row;
    unsigned planes = planes_of(d->layout);
    d->blocks = moe_ceil_div(moe_min(reader->cols - col, MOE_SUPERBLOCK), MOE_BLOCK);
    MOE_EACH(plane, planes) {
        size_t stride = reader->stride[plane], skip = bytes_before(d->layout, reader, plane, col);
        d->plane[plane] = reader->plane[plane] + rows->first * stride + skip;
        size_t most =
            plane ? bytes_before(d->layout, reader, plane, MOE_SUPERBLOCK) + reader->scale_bytes
                  : moe_superblock_bytes(d->layout);
        bool guarded = rows->count < MOE_REG_LANES || (last && stride - skip < most + OVERRUN);
        d->stride[plane] = guarded ? REACH : stride * rows->apart;
        if (__builtin_expect(!guarded, 1))
            continue;
        d->plane[plane] = guard(d->plane[plane], stride * rows->apart, rows->count,
                                moe_min(stride - skip, most), copies[plane]);
    }
}

#define DEFINE_DECODER(name, type, bits, halved, stride, call)                            \
    static void decode_##name(const moe_weight_reader *reader, const moe_lane_rows *rows, \
                              size_t col, moe_weight_block *out) {                        \
        row_copies copies[MOE_OFFSETS + 1];                                               \
        moe_decoder own = {.layout = MOE_LAYOUT_##name, .out = out}, *d = &own;           \
        locate(d, reader, rows, col, copies);                                             \
        moe_decode_##call;                                                                \
    }
MOE_VECTOR_LAYOUTS(DEFINE_DECODER)

void MOE_ISA_NAME(moe_decode)(const moe_weight_reader *reader, const moe_lane_rows *rows,
                              size_t col, moe_weight_block *out) {
#define LIST_DECODER(name, ...) decode_##name,
    static moe_decode_kernel *const decoders[] = {MOE_VECTOR_LAYOUTS(LIST_DECODER)
                                                      MOE_ISA_NAME(moe_decode_by_lane)};
    decoders[reader->layout](reader, rows, col, out);
}

// The scalar reference has one plain path for all.
#ifndef MOE_ISA_SCALAR
#define DEFINE_MULTIPLIER(name, type, bits, halved, stride, call)                                \
    static void multiply_##name(const moe_weight_reader *reader, const moe_lane_rows *rows,      \
                                const moe_operand *in, moe_reg sums[MOE_FUSED_TOKENS]) {         \
        row_copies copies[MOE_OFFSETS + 1];                                                      \
        moe_decoder own = {.layout = MOE_LAYOUT_##name,                                          \
                           .multiplies = true,                                                   \
                           .tokens = in->prepared,                                               \
                           .count = in->count,                                                   \
                           .pending.token = in->prepared},                                       \
                    *d = &own;                                                                   \
        for (size_t col = 0; col < reader->cols; col += MOE_SUPERBLOCK, d->tokens += d->count) { \
            locate(d, reader, rows, col, copies);                                                \
            moe_decode_##call;                                                                   \
        }                                                                                        \
        moe_fold_pending(d);                                                                     \
        MOE_EACH(t, MOE_FUSED_TOKENS)                                                            \
            sums[t] = d->sums[t];                                                                \
    }
MOE_VECTOR_LAYOUTS(DEFINE_MULTIPLIER)

void MOE_ISA_NAME(moe_multiply_rows)(const moe_weight_reader *reader, const moe_lane_rows *rows,
                                     const moe_operand *in, moe_reg sums[MOE_FUSED_TOKENS]) {
#define LIST_MULTIPLIER(name, ...) multiply_##name,
    static moe_rows_kernel *const multipliers[] = {MOE_VECTOR_LAYOUTS(LIST_MULTIPLIER)};
    multipliers[reader->layout](reader, rows, in, sums);
}
#endif
