// Reading quantized KV rows.
#pragma once

#include "backends/cuda/device.cuh"
#include "ops/compressed_attention.h"

namespace moe {

// Number i of a row. Loading is apart from unpacking, so that many loads can be in flight.
struct packed_number {
    uint32_t code, scale;

    __device__ static packed_number load(moe_quantized_row row, unsigned width, unsigned i) {
        if (row.kv_quant == MOE_KV_F32)
            return {reinterpret_cast<const uint32_t *>(row.bytes)[i], 0};
        unsigned bytes = row.kv_quant == MOE_KV_FP8 ? width : width / 2;
        return {row.bytes[i < bytes ? i : i - bytes],
                row.bytes[bytes + (row.kv_quant == MOE_KV_FP4_FINE ? i / 16 : i / 32)]};
    }

    __device__ float value(moe_kv_quant kv_quant, unsigned width, unsigned i) const {
        if (kv_quant == MOE_KV_F32)
            return __uint_as_float(code);
        bool wide = kv_quant == MOE_KV_FP8;
        unsigned bits = wide || i < width / 2 ? code : code >> 4;
        float magnitude =
            wide ? moe_code_magnitude(bits & 0x7F, 3, 7) : moe_code_magnitude(bits & 7, 1, 1);
        magnitude *= moe_scale_value(kv_quant, uint8_t(scale));
        return bits & (wide ? 0x80 : 8) ? -magnitude : magnitude;
    }
};

__device__ inline float unpacked(const uint8_t *row, moe_kv_quant kv_quant, unsigned width,
                                 unsigned i) {
    return packed_number::load({row, kv_quant}, width, i).value(kv_quant, width, i);
}

} // namespace moe
