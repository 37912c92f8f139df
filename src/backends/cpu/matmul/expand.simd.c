// Dequantizes weights, for the kernels that multiply floats.
#include "backends/cpu/matmul/weight_reader.h"

// Register i of `out` receives column i of every block.
MOE_INLINE void expand_blocks(moe_block_form form, const moe_weight_blocks *restrict blocks,
                              float factor, float *restrict out) {
    for (size_t word = 0; word < MOE_BLOCK_WORDS; word++) {
        MOE_UNROLL
        for (size_t byte = 0; byte < 4; byte++)
            moe_reg_store(out + moe_code_column(form, word, byte) * MOE_REG_LANES,
                          moe_weight_value(form, blocks, word, byte, factor));
    }
}

void MOE_ISA_NAME(moe_sort_run)(const moe_weight_reader *reader, float *run) {
    if (reader->layout == MOE_LAYOUT_FLOATS)
        return;
    moe_reg columns[MOE_BLOCK];
    memcpy(columns, run, sizeof columns);
    for (size_t first = 0; first < MOE_BLOCK; first += MOE_REG_LANES)
        moe_transpose(run + first, MOE_BLOCK * sizeof(float), &columns[first], sizeof(moe_reg));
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
    float scales[MOE_RUN];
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
    size_t count = moe_min(reader->cols - col, MOE_RUN);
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
    if (count < MOE_RUN)
        memset(out + count, 0, (MOE_RUN - count) * sizeof(float));
}

void MOE_ISA_NAME(moe_expand)(const moe_weight_reader *reader, size_t first_row, size_t rows,
                              size_t col, bool in_order, float *out, size_t stride) {
    if (reader->layout == MOE_LAYOUT_FLOATS) {
        for (size_t i = 0; i < rows; i++)
            expand_floats(reader, first_row + i, rows, col, out + i * stride);
        return;
    }
    moe_weight_blocks blocks[MOE_EXPAND_ROWS];
    MOE_ISA_NAME(moe_unpack)(reader, first_row, rows, col, blocks);
    for (size_t i = 0; i < rows; i++, out += stride) {
        expand_blocks(reader->form, &blocks[i], reader->factor, out);
        if (in_order)
            MOE_ISA_NAME(moe_sort_run)(reader, out);
    }
}
