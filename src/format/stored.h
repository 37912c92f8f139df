// Finds a module's matrix in a checkpoint, and works out its quantization from the tensors there.
#pragma once

#include "format/checkpoint.h"

typedef struct {
    size_t file;
    uint64_t offset, bytes;
} moe_extent;

// A matrix on disk, or a stack of matrices of one shape.
typedef struct {
    moe_matrix matrix; // one of the stack, without addresses
    size_t stack;
    const moe_tensor *tensor[MOE_PLANES]; // NULL for a plane that the encoding lacks
    moe_extent extent[MOE_PLANES];        // of the first matrix
    uint64_t stride[MOE_PLANES];          // to the next; 0 where all share the plane
} moe_stored;

// The tensor `module`.weight, else `module` itself, else its quantized codes under another name,
// else NULL.
const moe_tensor *moe_stored_tensor(const moe_checkpoint *checkpoint, const char *module);

// Fails unless `module` holds `stack` matrices of [rows, cols]: [stack, rows, cols], or with a
// stack of 1 just [rows, cols]. Dimensions of 1 are ignored, so [n] is one row, and [c, 1, k] and
// [c, k, 1] are both [c, k]. The matrix takes in every scale of its module, GGUF's `module`.scale
// too.
bool moe_stored_locate(const moe_checkpoint *checkpoint, const char *module, size_t stack,
                       size_t rows, size_t cols, moe_stored *stored, moe_error *error);

// Rows [first, first + count) of matrix `index`, as a stack of 1.
moe_stored moe_stored_slice(const moe_stored *stored, size_t index, size_t first, size_t count);
