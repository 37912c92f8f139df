// A weight matrix in the very bytes that its checkpoint stores.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef enum {
    // Plain numbers. The last two occur only as scales.
    MOE_F32,
    MOE_F16,
    MOE_BF16,
    MOE_E4M3,
    MOE_E8M0,

    // Codes in one plane, scales in another.
    MOE_AFFINE, // MLX: a row is a little-endian stream of `bits`-wide codes; scale * code + bias
    MOE_FP4,    // E2M1, low nibble first; scale * value * factor (mxfp4, nvfp4)
    MOE_FP8,    // E4M3; scale * value (block FP8, mxfp8, one scale for a row or for all)

    // GGUF blocks, which hold their own scales.
    MOE_Q4_0,
    MOE_Q4_1,
    MOE_Q5_0,
    MOE_Q5_1,
    MOE_Q8_0,
    MOE_Q2_K,
    MOE_Q3_K,
    MOE_Q4_K,
    MOE_Q5_K,
    MOE_Q6_K,
    MOE_IQ4_NL,
    MOE_IQ4_XS,
    MOE_MXFP4,

    MOE_QUANT_TYPES,
} moe_quant_type;

typedef enum {
    MOE_CODES,   // [rows, cols], row after row with no padding
    MOE_SCALES,  // [ceil((tile_phase + rows) / tile_rows), ceil(cols / group)] of scale_type
    MOE_OFFSETS, // MOE_AFFINE: the biases, shaped as the scales. MOE_FP4: one F32 factor, if any
    MOE_PLANES,
} moe_plane;

typedef struct {
    size_t rows, cols; // outputs, inputs
    moe_quant_type encoding;

    // Only for the encodings with a plane of scales.
    moe_quant_type scale_type;
    size_t bits;       // of a code: 2, 3, 4, 5, 6 or 8
    size_t group;      // columns to a scale: 32, 64 or 128 (AFFINE); 16 or 32 (FP4); any (FP8)
    size_t tile_rows;  // rows to a scale: 1, except in MOE_FP8
    size_t tile_phase; // row r uses scale row (tile_phase + r) / tile_rows
    bool has_factor;   // MOE_FP4 only

    // Host memory: at any alignment. Device memory: aligned to 256 bytes.
    const void *plane[MOE_PLANES];
} moe_matrix;

const char *moe_quant_name(moe_quant_type encoding);

// Values in one block, and its bytes, for plain numbers (a block of 1) and GGUF blocks.
size_t moe_block_values(moe_quant_type encoding);
size_t moe_block_bytes(moe_quant_type encoding);

// Bytes from one row of a plane to the next; 0 for a plane that is absent or a single factor.
size_t moe_plane_stride(const moe_matrix *matrix, moe_plane plane);
size_t moe_plane_bytes(const moe_matrix *matrix, moe_plane plane);
size_t moe_matrix_bytes(const moe_matrix *matrix);

// The shape of rows [first, first + count), without addresses; `skip` receives the bytes that
// precede them in each plane.
moe_matrix moe_matrix_slice(const moe_matrix *matrix, size_t first, size_t count,
                            size_t skip[MOE_PLANES]);

// The definition of every encoding: the `cols` values of one row of a matrix in host memory.
void moe_dequantize_row(const moe_matrix *matrix, size_t row, float *values);
