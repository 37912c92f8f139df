#include "quant/matrix.h"

#include "base/numbers.h"
#include "quant/block.h"
#include "quant/traits.h"

const char *moe_quant_name(moe_quant_type type) {
    return MOE_TRAITS[type].name;
}

bool moe_has_integer_codes(moe_quant_type type) {
    return MOE_TRAITS[type].integer;
}

moe_code_form moe_code_form_of(const moe_matrix *matrix) {
    return moe_code_form_for(matrix->encoding, matrix->bits, matrix->group % MOE_BLOCK != 0);
}

size_t moe_block_values(moe_quant_type type) {
    return MOE_TRAITS[type].values;
}

size_t moe_block_bytes(moe_quant_type type) {
    return MOE_TRAITS[type].bytes;
}

size_t moe_plane_stride(const moe_matrix *matrix, moe_plane plane) {
    size_t values = moe_block_values(matrix->encoding);
    if (values)
        return plane == MOE_CODES ? matrix->cols / values * moe_block_bytes(matrix->encoding) : 0;
    if (plane == MOE_CODES)
        return matrix->cols * matrix->bits / 8;
    if (plane == MOE_OFFSETS && MOE_TRAITS[matrix->encoding].offsets != MOE_BIASES)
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
