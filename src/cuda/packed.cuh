// Reading packed rows.
#pragma once

#include "cuda/device.cuh"
#include "ops/window.h"

namespace moe {

__device__ inline float unpacked(const uint8_t *row, moe_row_packing packing, unsigned width,
                                 unsigned i) {
    if (packing == MOE_PACK_F32)
        return reinterpret_cast<const float *>(row)[i];
    if (packing == MOE_PACK_FP8) {
        float value =
            moe_code_magnitude(row[i] & 0x7F, 3, 7) * moe_scale_value(packing, row[width + i / 32]);
        return row[i] & 0x80 ? -value : value;
    }
    unsigned bytes = width / 2, code = i < bytes ? row[i] : row[i - bytes] >> 4;
    float value =
        moe_code_magnitude(code & 7, 1, 1) *
        moe_scale_value(packing, row[bytes + (packing == MOE_PACK_FP4 ? i / 32 : i / 16)]);
    return code & 8 ? -value : value;
}

} // namespace moe
