// Whether `pack --bits` would help a model whose dense weights are floats, and at what width.
#pragma once

#include "models/model.h"

typedef struct {
    size_t bits; // 0 if packing would help little or not at all
    size_t dense_bytes, packed_dense_bytes;
} moe_pack_advice;

// It helps where `streamed_bytes` of the dense weights do not fit, and where they outweigh the
// `routed_bytes` that a token takes from quantized experts. The width is the greatest with which
// they fit, beside those experts.
moe_pack_advice moe_advise_packing(const moe_bound_model *model, size_t streamed_bytes,
                                   size_t routed_bytes);
