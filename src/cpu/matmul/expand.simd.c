// Dequantizes weights, for the kernels that multiply floats.
#include "base/minifloat.h"
#include "cpu/matmul/reader.h"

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

void MOE_ISA_NAME(moe_sort_run)(const moe_reader *reader, float *run) {
    if (reader->coding == MOE_UNCODED)
        return;
    moe_reg columns[MOE_BLOCK];
    memcpy(columns, run, sizeof columns);
    for (size_t first = 0; first < MOE_BLOCK; first += MOE_REG_LANES)
        moe_transpose(run + first, MOE_BLOCK * sizeof(float), &columns[first], sizeof(moe_reg));
}

MOE_INLINE void convert(moe_encoding type, size_t size, const uint8_t *from, size_t count,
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

static float load_scale(moe_encoding type, const uint8_t *from) {
    float scale;
    switch (type) {
    case MOE_F32:
        memcpy(&scale, from, sizeof scale);
        return scale;
    case MOE_F16:
        return moe_from_f16((uint16_t)moe_load_short(from));
    case MOE_BF16:
        return moe_from_bf16((uint16_t)moe_load_short(from));
    case MOE_E4M3:
        return moe_from_e4m3(*from);
    default:
        return moe_from_e8m0(*from);
    }
}

static void expand_fp8(const moe_reader *reader, size_t row, size_t col, size_t end, float *out) {
    const moe_matrix *matrix = reader->matrix;
    const uint8_t *codes = reader->plane[MOE_CODES] + row * reader->stride[MOE_CODES];
    const uint8_t *scales = reader->plane[MOE_SCALES] + (matrix->tile_phase + row) /
                                                            matrix->tile_rows *
                                                            reader->stride[MOE_SCALES];
    for (size_t group = col / matrix->group; col < end; group++) {
        size_t count = moe_min((group + 1) * matrix->group, end) - col;
        convert(MOE_E4M3, 1, codes + col, count,
                load_scale(reader->scale_type, scales + group * reader->scale_bytes), out);
        col += count;
        out += count;
    }
}

static void expand_floats(const moe_reader *reader, size_t row, size_t ahead, size_t col,
                          float *out) {
    size_t count = moe_min(reader->cols - col, MOE_RUN);
    size_t size = reader->stride[MOE_CODES] / reader->cols;
    const uint8_t *from = reader->plane[MOE_CODES] + row * reader->stride[MOE_CODES] + col * size;
    moe_prefetch(from + ahead * reader->stride[MOE_CODES], count * size);
    switch (reader->matrix->encoding) {
    case MOE_F32:
        convert(MOE_F32, 4, from, count, 1, out);
        break;
    case MOE_F16:
        convert(MOE_F16, 2, from, count, 1, out);
        break;
    case MOE_BF16:
        convert(MOE_BF16, 2, from, count, 1, out);
        break;
    default:
        expand_fp8(reader, row, col, col + count, out);
    }
    if (count < MOE_RUN)
        memset(out + count, 0, (MOE_RUN - count) * sizeof(float));
}

void MOE_ISA_NAME(moe_expand)(const moe_reader *reader, size_t first_row, size_t rows, size_t col,
                              bool in_order, float *out, size_t stride) {
    if (reader->coding == MOE_UNCODED) {
        for (size_t i = 0; i < rows; i++)
            expand_floats(reader, first_row + i, rows, col, out + i * stride);
        return;
    }
    moe_weight_blocks blocks[MOE_EXPAND_ROWS];
    MOE_ISA_NAME(moe_unpack)(reader, first_row, rows, col, blocks);
    for (size_t i = 0; i < rows; i++, out += stride) {
        expand_blocks(MOE_CODING[reader->coding].form, &blocks[i], reader->factor, out);
        if (in_order)
            MOE_ISA_NAME(moe_sort_run)(reader, out);
    }
}
