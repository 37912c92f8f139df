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

bool moe_is_column_major(moe_quant_type type) {
    return MOE_TRAITS[type].column_major;
}

bool moe_has_zero_points(moe_quant_type type) {
    return MOE_TRAITS[type].offsets == MOE_ZERO_POINTS;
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

// What a row takes up, or for scales a tile of rows, in a plane that has numbers for each.
static size_t row_bytes(const moe_matrix *matrix, moe_plane plane) {
    const moe_quant_traits *type = &MOE_TRAITS[matrix->encoding];
    if (type->values)
        return plane == MOE_CODES ? matrix->cols / type->values * type->bytes : 0;
    if (plane == MOE_CODES)
        return matrix->cols * matrix->bits / 8;
    if (plane == MOE_SCALES || (plane == MOE_OFFSETS && type->offsets == MOE_BIASES))
        return moe_ceil_div(matrix->cols, matrix->group) * moe_block_bytes(matrix->scale_type);
    return 0;
}

size_t moe_plane_stride(const moe_matrix *matrix, moe_plane plane) {
    return moe_is_column_major(matrix->encoding) ? 0 : row_bytes(matrix, plane);
}

size_t moe_plane_bytes(const moe_matrix *matrix, moe_plane plane) {
    if ((plane == MOE_OFFSETS && matrix->has_factor) ||
        (plane == MOE_DIVISOR && matrix->has_divisor))
        return sizeof(float);
    if (plane == MOE_OFFSETS && moe_has_zero_points(matrix->encoding))
        return moe_ceil_div(matrix->stored_rows * matrix->bits, 32) * sizeof(uint32_t) *
               moe_ceil_div(matrix->cols, matrix->group);
    size_t each = row_bytes(matrix, plane);
    if (moe_is_column_major(matrix->encoding))
        return matrix->stored_rows * each;
    if (plane == MOE_CODES || !each)
        return matrix->rows * each;
    return moe_ceil_div(matrix->tile_phase + matrix->rows, matrix->tile_rows) * each;
}

size_t moe_matrix_bytes(const moe_matrix *matrix) {
    size_t bytes = 0;
    for (moe_plane plane = 0; plane < MOE_PLANES; plane++)
        bytes += moe_plane_bytes(matrix, plane);
    return bytes;
}

moe_matrix moe_matrix_slice(const moe_matrix *matrix, size_t first, size_t count,
                            size_t skip[MOE_PLANES]) {
    moe_matrix slice = *matrix;
    size_t tile_rows = moe_max(matrix->tile_rows, 1), tiled = matrix->tile_phase + first;
    slice.rows = count;
    slice.first_row += matrix->stored_rows ? first : 0;
    slice.tile_phase = tiled % tile_rows;
    for (moe_plane plane = 0; plane < MOE_PLANES; plane++) {
        slice.plane[plane] = NULL;
        skip[plane] =
            (plane == MOE_CODES ? first : tiled / tile_rows) * moe_plane_stride(matrix, plane);
    }
    return slice;
}
