// The element types of safetensors and GGUF, whether or not moestream computes with them.
#pragma once

#include "quant/matrix.h"

typedef struct {
    const char *name;
    size_t values, bytes;    // of one block
    moe_quant_type encoding; // MOE_QUANT_TYPES where there is none
} moe_dtype;

// For a type that is not known, the name is NULL.
moe_dtype moe_dtype_named(const char *name);
moe_dtype moe_dtype_of_gguf(uint32_t id);

// False when the rows are not whole blocks, or the size is beyond any file's.
bool moe_dtype_bytes(moe_dtype dtype, const uint64_t *shape, size_t rank, uint64_t *bytes);

static inline bool moe_is_wide_float(moe_quant_type type) {
    return type == MOE_F32 || type == MOE_F16 || type == MOE_BF16;
}
