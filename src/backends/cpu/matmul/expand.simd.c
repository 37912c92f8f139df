// Dequantizes weights, for the kernels that multiply floats.
#include "backends/cpu/matmul/weight_reader.h"

// Register i of `columns` receives column i of a block of every row.
MOE_INLINE void expand_block(moe_block_form form, const moe_weight_block *block, float factor,
                             moe_reg columns[MOE_BLOCK]) {
    for (size_t word = 0; word < MOE_BLOCK_WORDS; word++) {
        size_t half = form.codes.halved ? word / 4 : 0;
        moe_words four = moe_dot_codes(block->codes[word], moe_is_wide(form));
        MOE_EACH(byte, 4) {
            moe_words codes = four >> 8 * byte & 0xFF;
            moe_reg value =
                form.codes.offset
                    ? moe_reg_fma(block->scale[half], moe_reg_of_ints(codes), block->offset[half])
                    : (moe_reg)(block->scale[half] * moe_reg_of_ints(codes - form.codes.zero));
            columns[moe_code_column(form, word, byte)] = value * factor;
        }
    }
}

static void expand_codes(const moe_weight_reader *reader, size_t first_row, size_t rows, size_t col,
                         float *out, size_t stride) {
    moe_weight_block blocks[MOE_SUPERBLOCK_BLOCKS][MOE_PANEL_REGS];
    size_t count = moe_min(reader->cols - col, MOE_SUPERBLOCK);
    // Callers go on to the same columns of the next rows, sooner or later.
    size_t row_bytes = reader->stride[MOE_CODES], skip = row_bytes * col / reader->cols;
    for (size_t i = rows; row_bytes && i < 2 * rows; i++)
        moe_prefetch(reader->plane[MOE_CODES] + (first_row + i) * row_bytes + skip,
                     row_bytes * count / reader->cols);
    MOE_ISA_NAME(moe_decode)(reader, &(moe_lane_rows){first_row, rows, 1}, col, blocks[0]);
    for (size_t done = 0; done < count; done += MOE_BLOCK) {
        moe_reg columns[MOE_BLOCK];
        expand_block(reader->form, blocks[done / MOE_BLOCK], reader->factor, columns);
        for (size_t i = 0; i < MOE_BLOCK; i += MOE_REG_LANES)
            moe_transpose(out + done + i, stride * sizeof(float), &columns[i], sizeof(moe_reg));
    }
    for (size_t i = 0; count < MOE_SUPERBLOCK && i < rows; i++)
        memset(out + i * stride + count, 0, (MOE_SUPERBLOCK - count) * sizeof(float));
}

MOE_INLINE void convert(moe_quant_type type, size_t size, const uint8_t *from, size_t count,
                        float scale, float *out) {
    size_t done = 0;
    for (; done + MOE_REG_LANES <= count; done += MOE_REG_LANES)
        moe_reg_store(out + done,
                      moe_load_numbers(type, from + done * size) * moe_reg_splat(scale));
    if (done == count)
        return;
    uint8_t rest[sizeof(moe_reg)] = {0};
    memcpy(rest, from + done * size, (count - done) * size);
    moe_reg_store_part(out + done, moe_load_numbers(type, rest) * moe_reg_splat(scale),
                       count - done);
}

void MOE_ISA_NAME(moe_fp8_scales)(const moe_weight_reader *reader, size_t row, size_t first_group,
                                  size_t count, float *out) {
    size_t tile = (reader->matrix->tile_phase + row) / reader->matrix->tile_rows;
    const uint8_t *scales = reader->plane[MOE_SCALES] + tile * reader->stride[MOE_SCALES];
    convert(reader->scale_type, reader->scale_bytes, scales + first_group * reader->scale_bytes,
            count, 256, out);
}

static void expand_fp8(const moe_weight_reader *reader, size_t row, size_t col, size_t end,
                       float *out) {
    const uint8_t *codes = reader->plane[MOE_CODES] + row * reader->stride[MOE_CODES];
    size_t width = reader->matrix->group, group = col / width;
    size_t groups = (end - 1) / width + 1 - group;
    float scales[MOE_SUPERBLOCK];
    MOE_ISA_NAME(moe_fp8_scales)(reader, row, group, groups, scales);
    for (size_t i = 0; i < groups; i++) {
        size_t stop = moe_min((group + i + 1) * width, end);
        for (; col + MOE_LANES <= stop; col += MOE_LANES, out += MOE_LANES)
            moe_vec_store(out, moe_load_fp8(codes + col, scales[i]));
        if (col == stop)
            continue;
        uint8_t rest[MOE_LANES] = {0};
        memcpy(rest, codes + col, stop - col);
        moe_vec_store_part(out, moe_load_fp8(rest, scales[i]), stop - col);
        out += stop - col;
        col = stop;
    }
}

static void expand_floats(const moe_weight_reader *reader, size_t row, size_t ahead, size_t col,
                          float *out) {
    size_t count = moe_min(reader->cols - col, MOE_SUPERBLOCK);
    size_t size = reader->stride[MOE_CODES] / reader->cols;
    const uint8_t *from = reader->plane[MOE_CODES] + row * reader->stride[MOE_CODES] + col * size;
    moe_prefetch(from + ahead * reader->stride[MOE_CODES], count * size);
#define FLOAT_CASE(name, id, label, gguf_id, bytes)                       \
    case MOE_##name:                                                      \
        if (bytes)                                                        \
            convert(MOE_##name, bytes, from, count, reader->factor, out); \
        else                                                              \
            expand_fp8(reader, row, col, col + count, out);               \
        break;
    switch ((int)reader->matrix->encoding) { MOE_FLOAT_TYPES(FLOAT_CASE) }
    if (count < MOE_SUPERBLOCK)
        memset(out + count, 0, (MOE_SUPERBLOCK - count) * sizeof(float));
}

void MOE_ISA_NAME(moe_expand)(const moe_weight_reader *reader, size_t first_row, size_t rows,
                              size_t col, float *out, size_t stride) {
    if (reader->layout == MOE_LAYOUT_FLOATS) {
        for (size_t i = 0; i < rows; i++)
            expand_floats(reader, first_row + i, rows, col, out + i * stride);
        return;
    }
    for (size_t i = 0; i < rows; i += MOE_REG_LANES)
        expand_codes(reader, first_row + i, moe_min(rows - i, MOE_REG_LANES), col, out + i * stride,
                     stride);
}
