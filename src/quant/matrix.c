#include "quant/matrix.h"

#include "base/numbers.h"

static const struct {
    const char *name;
    size_t values, bytes;
} ENCODINGS[MOE_QUANT_TYPES] = {
    [MOE_F32] = {"F32", 1, 4},         [MOE_F16] = {"F16", 1, 2},
    [MOE_BF16] = {"BF16", 1, 2},       [MOE_E4M3] = {"E4M3", 1, 1},
    [MOE_E8M0] = {"E8M0", 1, 1},       [MOE_AFFINE] = {"affine", 0, 0},
    [MOE_FP4] = {"FP4", 0, 0},         [MOE_FP8] = {"FP8", 0, 0},
    [MOE_Q4_0] = {"Q4_0", 32, 18},     [MOE_Q4_1] = {"Q4_1", 32, 20},
    [MOE_Q5_0] = {"Q5_0", 32, 22},     [MOE_Q5_1] = {"Q5_1", 32, 24},
    [MOE_Q8_0] = {"Q8_0", 32, 34},     [MOE_Q2_K] = {"Q2_K", 256, 84},
    [MOE_Q3_K] = {"Q3_K", 256, 110},   [MOE_Q4_K] = {"Q4_K", 256, 144},
    [MOE_Q5_K] = {"Q5_K", 256, 176},   [MOE_Q6_K] = {"Q6_K", 256, 210},
    [MOE_IQ4_NL] = {"IQ4_NL", 32, 18}, [MOE_IQ4_XS] = {"IQ4_XS", 256, 136},
    [MOE_MXFP4] = {"MXFP4", 32, 17},
};

const char *moe_quant_name(moe_quant_type encoding) {
    return ENCODINGS[encoding].name;
}

size_t moe_block_values(moe_quant_type encoding) {
    return ENCODINGS[encoding].values;
}

size_t moe_block_bytes(moe_quant_type encoding) {
    return ENCODINGS[encoding].bytes;
}

size_t moe_plane_stride(const moe_matrix *matrix, moe_plane plane) {
    size_t values = moe_block_values(matrix->encoding);
    if (values)
        return plane == MOE_CODES ? matrix->cols / values * moe_block_bytes(matrix->encoding) : 0;
    if (plane == MOE_CODES)
        return matrix->cols * matrix->bits / 8;
    if (plane == MOE_OFFSETS && matrix->encoding != MOE_AFFINE)
        return 0;
    return moe_ceil_div(matrix->cols, matrix->group) * moe_block_bytes(matrix->scale_type);
}

size_t moe_plane_bytes(const moe_matrix *matrix, moe_plane plane) {
    size_t stride = moe_plane_stride(matrix, plane);
    if (plane == MOE_CODES)
        return matrix->rows * stride;
    if (plane == MOE_OFFSETS && matrix->has_factor)
        return sizeof(float);
    return stride ? moe_ceil_div(matrix->tile_phase + matrix->rows, matrix->tile_rows) * stride : 0;
}

size_t moe_matrix_bytes(const moe_matrix *matrix) {
    return moe_plane_bytes(matrix, MOE_CODES) + moe_plane_bytes(matrix, MOE_SCALES) +
           moe_plane_bytes(matrix, MOE_OFFSETS);
}

moe_matrix moe_matrix_slice(const moe_matrix *matrix, size_t first, size_t count,
                            size_t skip[MOE_PLANES]) {
    moe_matrix slice = *matrix;
    size_t tile_rows = moe_max(matrix->tile_rows, 1), tiled = matrix->tile_phase + first;
    slice.rows = count;
    slice.tile_phase = tiled % tile_rows;
    for (moe_plane plane = 0; plane < MOE_PLANES; plane++) {
        slice.plane[plane] = NULL;
        skip[plane] =
            (plane == MOE_CODES ? first : tiled / tile_rows) * moe_plane_stride(matrix, plane);
    }
    return slice;
}
