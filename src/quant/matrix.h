// A weight matrix, quantized or not, in the very bytes that its checkpoint stores.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "quant/types.h"

// The tensors that one matrix is made of. The shapes are those of row-major types.
typedef enum {
    MOE_CODES,   // [rows, cols], row after row with no padding
    MOE_SCALES,  // [ceil((tile_phase + rows) / tile_rows), ceil(cols / group)] of scale_type
    MOE_OFFSETS, // biases, shaped as the scales; zero points; or the factor
    MOE_DIVISOR, // one F32
    MOE_PLANES,
} moe_plane;

typedef struct {
    size_t rows, cols; // outputs, inputs
    moe_quant_type encoding;

    // Only for the types with a plane of scales.
    moe_quant_type scale_type;
    size_t bits;       // of a code
    size_t group;      // columns to a scale: a multiple of 16, or any number in MOE_FP8
    size_t tile_rows;  // rows to a scale: 1, except in MOE_FP8
    size_t tile_phase; // row r uses scale row (tile_phase + r) / tile_rows

    // Zero points and column-major planes cannot be cut by rows. They hold `stored_rows` rows, of
    // which this matrix has those from `first_row` on.
    size_t stored_rows, first_row;

    // Every weight is multiplied by one F32, and divided by another. The factor is only for a type
    // that leaves the plane of offsets free, and neither is for MOE_FP8.
    bool has_factor, has_divisor;

    // Host memory: at any alignment. Device memory: aligned to 256 bytes.
    const void *plane[MOE_PLANES];
} moe_matrix;

// How a type's unsigned integer codes become weights, in blocks of 32.
typedef struct {
    // Kernels take it from every code, to keep their sums small. It is at most 16 where no code is
    // further than 16 from it, else 32 where none is further than 32, else MOE_WIDE_ZERO.
    uint8_t zero;
    bool halved; // each half of a block has a scale and offset of its own
    bool offset; // a weight is scale * code + offset, not scale * (code - zero)
    // The GPU takes the zero from the codes, rather than from their sum. That rounds differently,
    // and is a must for MOE_WIDE_ZERO.
    bool is_signed;
} moe_code_form;

enum { MOE_WIDE_ZERO = 128 };

const char *moe_quant_name(moe_quant_type type);
bool moe_has_integer_codes(moe_quant_type type);
bool moe_is_column_major(moe_quant_type type);
bool moe_has_zero_points(moe_quant_type type);
moe_code_form moe_code_form_of(const moe_matrix *matrix);

// Values in one stored block, and its bytes: 1 value for plain floats, 0 with a plane of scales.
size_t moe_block_values(moe_quant_type type);
size_t moe_block_bytes(moe_quant_type type);

// Bytes from one row of a plane to the next; 0 for a plane that is absent, a single number, or
// cannot be cut by rows.
size_t moe_plane_stride(const moe_matrix *matrix, moe_plane plane);
size_t moe_plane_bytes(const moe_matrix *matrix, moe_plane plane);
size_t moe_matrix_bytes(const moe_matrix *matrix);

// The shape of rows [first, first + count), without addresses; `skip` receives the bytes that
// precede them in each plane.
moe_matrix moe_matrix_slice(const moe_matrix *matrix, size_t first, size_t count,
                            size_t skip[MOE_PLANES]);

// These two read a matrix in host memory. The factor includes the divisor, and is 1 where
// there is neither.
float moe_matrix_factor(const moe_matrix *matrix);
void moe_dequantize_row(const moe_matrix *matrix, size_t row, float *values);
