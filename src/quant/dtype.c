#include "quant/dtype.h"

#include <string.h>

#include "base/numbers.h"
#include "quant/traits.h"

// Types that hold no weights by themselves. Their sizes serve to check a file's header.
static const struct {
    int gguf_id;
    const char *name;
    size_t values, bytes;
} OTHERS[] = {
    {MOE_NOT_IN_GGUF, "U32", 1, 4},
    {MOE_NOT_IN_GGUF, "U8", 1, 1},
    {24, "I8", 1, 1},
    {25, "I16", 1, 2},
    {26, "I32", 1, 4},
    {27, "I64", 1, 8},
    {28, "F64", 1, 8},
    {9, "Q8_1", 32, 36},
    {15, "Q8_K", 256, 292},
};

// By name, or with no name by id.
static moe_dtype find(const char *name, int64_t gguf_id) {
    for (moe_quant_type type = 0; type < MOE_QUANT_TYPES; type++) {
        const moe_quant_traits *row = &MOE_TRAITS[type];
        if (row->values && (name ? strcmp(name, row->name) == 0 : gguf_id == row->gguf_id))
            return (moe_dtype){row->name, row->values, row->bytes, type};
    }
    for (size_t i = 0; i < MOE_COUNT(OTHERS); i++)
        if (name ? strcmp(name, OTHERS[i].name) == 0 : gguf_id == OTHERS[i].gguf_id)
            return (moe_dtype){OTHERS[i].name, OTHERS[i].values, OTHERS[i].bytes, MOE_QUANT_TYPES};
    return (moe_dtype){.encoding = MOE_QUANT_TYPES};
}

moe_dtype moe_dtype_named(const char *name) {
    return find(name, MOE_NOT_IN_GGUF);
}

moe_dtype moe_dtype_of_gguf(uint32_t id) {
    return find(NULL, id);
}

bool moe_dtype_bytes(moe_dtype dtype, const uint64_t *shape, size_t rank, uint64_t *bytes) {
    uint64_t cols = rank ? shape[rank - 1] : 1;
    if (cols % dtype.values || __builtin_mul_overflow(cols / dtype.values, dtype.bytes, bytes))
        return false;
    for (size_t axis = 0; axis + 1 < rank; axis++)
        if (__builtin_mul_overflow(*bytes, shape[axis], bytes))
            return false;
    return *bytes <= INT64_MAX;
}
