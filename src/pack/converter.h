// Quantizes a matrix whose bytes arrive in pieces, a batch of rows at a time on all cores.
#pragma once

#include "base/pool.h"
#include "pack/layout.h"

// The one plane that a matrix of floats may have beside its codes.
static inline moe_plane moe_multiplier_plane(const moe_matrix *matrix) {
    return matrix->has_factor ? MOE_OFFSETS : MOE_SCALES;
}

typedef struct {
    moe_pool *pool;
    moe_buffer input; // rows not yet quantized
    char *scratch;
    size_t scratch_capacity;

    // The batch that the last call finished, if any: its place in each plane, and its bytes.
    uint64_t at[MOE_PLANES];
    const void *bytes[MOE_PLANES];
    size_t length[MOE_PLANES];
} moe_converter;

// Takes bytes from position `at` of one of the placement's matrices, up to the end of a batch.
// `scales` are that matrix's own. Returns how many it took, or 0 on failure.
size_t moe_converter_feed(moe_converter *converter, const moe_tensor_place *placement,
                          const void *scales, uint64_t at, const void *bytes, size_t length,
                          moe_error *error);

void moe_converter_free(moe_converter *converter);
