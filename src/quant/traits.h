// Type traits: the rows of types.h as a table. It is in a header so that kernels for one type see
// its traits as constants.
#pragma once

#include "quant/matrix.h"

typedef struct {
    const char *name;
    int gguf_id;
    uint16_t values, bytes; // of a stored block, or 0 with a plane of scales
    bool integer;
    moe_code_form form;
    moe_offsets_kind offsets;
    bool column_major;
} moe_quant_traits;

#define MOE_FLOAT_TRAITS(type, id, label, gguf, size) \
    [id] = {.name = (label), .gguf_id = (gguf), .values = (size) > 0, .bytes = (size)},
#define MOE_PLANAR_TRAITS(type, id, label, zero_code, offsets_kind, by_column)                   \
    [id] = {.name = (label),                                                                     \
            .gguf_id = MOE_NOT_IN_GGUF,                                                          \
            .integer = true,                                                                     \
            .form = {.zero = (zero_code), .offset = !(zero_code), .is_signed = (zero_code) > 0}, \
            .offsets = (offsets_kind),                                                           \
            .column_major = (by_column)},
#define MOE_GGUF_TRAITS(type, id, gguf, block_values, block_bytes, ...) \
    [id] = {.name = #type,                                              \
            .gguf_id = (gguf),                                          \
            .values = (block_values),                                   \
            .bytes = (block_bytes),                                     \
            .integer = true,                                            \
            .form = {__VA_ARGS__}},

static const moe_quant_traits MOE_TRAITS[MOE_QUANT_TYPES] = {MOE_FLOAT_TYPES(MOE_FLOAT_TRAITS)   //
                                                             MOE_PLANAR_TYPES(MOE_PLANAR_TRAITS) //
                                                             MOE_GGUF_TYPES(MOE_GGUF_TRAITS)};

// `bits` and `halved` count only for a planar type.
static inline __attribute__((always_inline)) moe_code_form
moe_code_form_for(moe_quant_type type, size_t bits, bool halved) {
    moe_code_form form = MOE_TRAITS[type].form;
    if (MOE_TRAITS[type].values)
        return form;
    form.halved = halved;
    if (form.offset) {
        form.zero = bits <= 4 ? 0 : bits <= 6 ? (uint8_t)(1 << (bits - 1)) : MOE_WIDE_ZERO;
        form.is_signed = form.zero == MOE_WIDE_ZERO;
    }
    return form;
}
