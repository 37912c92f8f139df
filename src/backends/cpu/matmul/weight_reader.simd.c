#include "backends/cpu/matmul/decode.h"

// For the planes that can have a stride.
static const size_t REACH[] = {MOE_CODES_REACH, MOE_SCALES_REACH, MOE_SCALES_REACH};

moe_weight_reader MOE_ISA_NAME(moe_weight_reader_of)(const moe_matrix *matrix) {
    moe_weight_reader reader = {.matrix = matrix,
                                .layout = moe_block_layout_of(matrix),
                                .form = moe_block_form_of(matrix),
                                .cols = matrix->cols,
                                .scale_type = matrix->scale_type,
                                .scale_bytes = moe_block_bytes(matrix->scale_type),
                                .first_row = matrix->first_row,
                                .factor = moe_matrix_factor(matrix),
                                .guarded_row = matrix->rows};
    for (moe_plane plane = 0; plane < MOE_PLANES; plane++) {
        reader.plane[plane] = matrix->plane[plane];
        reader.stride[plane] = moe_plane_stride(matrix, plane);
        if (plane >= MOE_COUNT(REACH) || !reader.stride[plane])
            continue;
        size_t guarded = moe_min(moe_ceil_div(REACH[plane], reader.stride[plane]), matrix->rows);
        reader.guarded_row = moe_min(reader.guarded_row, matrix->rows - guarded);
    }
    if (reader.layout == MOE_LAYOUT_SCALAR)
        reader.guarded_row = 0;
    if (reader.stride[MOE_SCALES])
        reader.groups = (uint32_t)(reader.stride[MOE_SCALES] / reader.scale_bytes);
    while ((size_t)16 << reader.group_shift < matrix->group)
        reader.group_shift++;
    return reader;
}

// One run of consecutive rows.
typedef struct {
    moe_block_cursor first;
    size_t stride[MOE_PLANES];
} row_runs;

typedef uint8_t run_copies[MOE_COUNT(REACH)][MOE_EXPAND_ROWS * MOE_CODES_REACH];

// Moves to copies of the bytes, which can be read beyond their ends and for `room` rows.
static void guard(const moe_weight_reader *reader, row_runs *runs, size_t rows, size_t room,
                  run_copies copies) {
    for (moe_plane plane = 0; plane < MOE_COUNT(REACH) && reader->stride[plane]; plane++) {
        const uint8_t *end = reader->plane[plane] + reader->matrix->rows * reader->stride[plane];
        memset(copies[plane], 0, room * REACH[plane]);
        for (size_t i = 0; i < rows; i++) {
            const uint8_t *from = runs->first.plane[plane] + i * reader->stride[plane];
            memcpy(copies[plane] + i * REACH[plane], from,
                   moe_min((size_t)(end - from), REACH[plane]));
        }
        runs->first.plane[plane] = copies[plane];
        runs->stride[plane] = REACH[plane];
    }
}

static row_runs locate(const moe_weight_reader *reader, size_t first_row, size_t rows, size_t room,
                       size_t run, run_copies copies) {
    row_runs runs = {.first = moe_block_cursor_at(reader->layout, reader, first_row, run)};
    memcpy(runs.stride, reader->stride, sizeof runs.stride);
    if (rows < room || first_row + rows > reader->guarded_row)
        guard(reader, &runs, rows, room, copies);
    return runs;
}

// Also asks for the codes that lie `ahead` bytes further on.
MOE_INLINE void decode_row(moe_block_layout layout, const moe_weight_reader *reader, row_runs runs,
                           size_t row, size_t ahead, moe_weight_blocks *out) {
    moe_block_cursor at = runs.first;
    at.row += row;
    at.plane[MOE_CODES] += row * runs.stride[MOE_CODES];
    at.plane[MOE_SCALES] += row * runs.stride[MOE_SCALES];
    if (moe_has_bias_plane(layout))
        at.plane[MOE_OFFSETS] += row * runs.stride[MOE_OFFSETS];
    moe_prefetch(at.plane[MOE_CODES] + ahead, (size_t)MOE_EIGHTS * moe_eight_blocks(layout));
    moe_decode(layout, reader, at, moe_run_at(layout, at), out);
    moe_clear_beyond(moe_layout_form(layout), reader->cols - at.block * MOE_BLOCK, out);
}

MOE_INLINE void unpack_rows(moe_block_layout layout, const moe_weight_reader *restrict reader,
                            row_runs runs, size_t rows, moe_weight_blocks *restrict out) {
    size_t parts = moe_layout_form(layout).parts;
    for (size_t i = 0; i < rows; i++) {
        moe_weight_blocks blocks;
        decode_row(layout, reader, runs, i, rows * reader->stride[MOE_CODES], &blocks);
        MOE_EACH_WORD(word) out[i].codes[word] = blocks.codes[word];
        MOE_UNROLL
        for (size_t part = 0; part < parts; part++) {
            out[i].scale[part] = blocks.scale[part];
            out[i].offset[part] = blocks.offset[part];
        }
    }
}

// The scales and offsets of a run, by part, and then by row until they are transposed.
typedef struct {
    moe_reg scale[2][MOE_REG_LANES], offset[2][MOE_REG_LANES];
} run_scales;

// Scales are cheapest to read along a row, and codes downward. Of each decoding, the compiler keeps
// only the half that is used.
MOE_INLINE void unpack_downward(moe_block_layout layout, const moe_weight_reader *restrict reader,
                                row_runs runs, run_scales *restrict scales,
                                moe_weight_blocks *const *to, size_t count) {
    moe_block_form form = moe_layout_form(layout);
    size_t eight_blocks = moe_eight_blocks(layout);
    moe_weight_blocks blocks;
    MOE_KEEP_ROLLED
    for (size_t row = 0; row < MOE_REG_LANES; row++) {
        decode_row(layout, reader, runs, row, MOE_EIGHTS * eight_blocks, &blocks);
        moe_make_ready(form, &blocks);
        MOE_UNROLL
        for (size_t part = 0; part < form.parts; part++) {
            scales->scale[part][row] = blocks.scale[part];
            if (form.offset)
                scales->offset[part][row] = blocks.offset[part];
        }
    }
    MOE_KEEP_ROLLED
    for (size_t i = 0; i < count; i++) {
        size_t place = moe_run_at(layout, runs.first).first + i;
        moe_run run = {runs.first.plane[MOE_CODES] + place / 8 * eight_blocks, eight_blocks,
                       place % 8, true, runs.stride[MOE_CODES]};
        moe_decode(layout, reader, runs.first, run, &blocks);
        moe_make_ready(form, &blocks);
        moe_words *codes = to[i]->codes;
        MOE_EACH_WORD(word) codes[word] = blocks.codes[word];
    }
}

#define DEFINE_UNPACKERS(name, ...)                                                               \
    static void unpack_##name(const moe_weight_reader *reader, const row_runs *runs, size_t rows, \
                              moe_weight_blocks *out) {                                           \
        unpack_rows(MOE_LAYOUT_##name, reader, *runs, rows, out);                                 \
    }                                                                                             \
    static void downward_##name(const moe_weight_reader *reader, const row_runs *runs,            \
                                run_scales *scales, moe_weight_blocks *const *to, size_t count) { \
        unpack_downward(MOE_LAYOUT_##name, reader, *runs, scales, to, count);                     \
    }
MOE_VECTOR_LAYOUTS(DEFINE_UNPACKERS)

#define LIST_UNPACKERS(name, ...) {unpack_##name, downward_##name},
static const struct {
    void (*along)(const moe_weight_reader *, const row_runs *, size_t, moe_weight_blocks *);
    void (*downward)(const moe_weight_reader *, const row_runs *, run_scales *,
                     moe_weight_blocks *const *, size_t);
} UNPACKERS[] = {MOE_VECTOR_LAYOUTS(LIST_UNPACKERS)};

void MOE_ISA_NAME(moe_unpack)(const moe_weight_reader *reader, size_t first_row, size_t rows,
                              size_t col, moe_weight_blocks *out) {
    if (reader->layout == MOE_LAYOUT_SCALAR) {
        MOE_ISA_NAME(moe_unpack_by_lane)(reader, first_row, rows, col, out);
        return;
    }
    run_copies copies;
    row_runs runs = locate(reader, first_row, rows, rows, col / MOE_RUN, copies);
    UNPACKERS[reader->layout].along(reader, &runs, rows, out);
}

static void scatter(const moe_reg by_row[MOE_REG_LANES], moe_weight_blocks *const *to, size_t count,
                    size_t field) {
    moe_reg by_block[MOE_REG_LANES];
    moe_transpose(by_block, sizeof *by_block, by_row, sizeof *by_row);
    MOE_UNROLL
    for (size_t i = 0; i < MOE_REG_LANES; i++)
        if (i < count)
            moe_reg_store((char *)to[i] + field, by_block[i]);
}

void MOE_ISA_NAME(moe_unpack_downward)(const moe_weight_reader *reader, size_t first_row,
                                       size_t rows, moe_weight_blocks *out) {
    if (reader->layout == MOE_LAYOUT_SCALAR) {
        MOE_ISA_NAME(moe_unpack_downward_by_lane)(reader, first_row, rows, out);
        return;
    }
    moe_block_form form = reader->form;
    size_t blocks = moe_ceil_div(reader->cols, MOE_BLOCK);
    for (size_t block = 0; block < blocks; block += MOE_REG_LANES) {
        size_t count = moe_min(blocks - block, MOE_REG_LANES);
        moe_weight_blocks *to[MOE_REG_LANES];
        for (size_t i = 0; i < count; i++)
            to[i] = out + moe_panel_slot(block + i, blocks) * MOE_PANEL_REGS;
        run_copies copies;
        row_runs runs =
            locate(reader, first_row, rows, MOE_REG_LANES, block / MOE_REG_LANES, copies);
        run_scales scales;
        UNPACKERS[reader->layout].downward(reader, &runs, &scales, to, count);
        for (size_t part = 0; part < form.parts; part++) {
            size_t skip = part * sizeof(moe_reg);
            scatter(scales.scale[part], to, count, offsetof(moe_weight_blocks, scale) + skip);
            if (form.offset)
                scatter(scales.offset[part], to, count, offsetof(moe_weight_blocks, offset) + skip);
        }
    }
}
