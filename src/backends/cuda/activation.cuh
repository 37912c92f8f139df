// Activation functions, with the steps and bits of backends/cpu/simd/activation.h, so that the CPU
// can run an expert in the GPU's place. expf ends in an instruction that only the GPU has.
#pragma once

#include "backends/cuda/device.cuh"

namespace moe {

__device__ inline float portable_exp(float x) {
    constexpr float ROUNDER = 0x1.8p23F + 127;
    float bounded = clamped(x, -87, 89), rounded = fmaf(bounded, 0x1.715476p0F, ROUNDER);
    float twos = rounded - ROUNDER;
    float r = fmaf(twos, 0x1.05c610p-29F, fmaf(twos, -0x1.62e430p-1F, bounded));
    float series = fmaf(fmaf(fmaf(1.0F / 5040, r, 1.0F / 720), r, 1.0F / 120), r, 1.0F / 24);
    series = fmaf(fmaf(fmaf(fmaf(series, r, 1.0F / 6), r, 0.5F), r, 1), r, 1);
    return x < -87 ? 0 : series * __uint_as_float(__float_as_uint(rounded) << 23);
}

// x sigmoid(y)
__device__ inline float swish(float x, float y) {
    return x / (1 + portable_exp(-y));
}

__device__ inline float soft_cap(float uncapped, float cap) {
    float x = uncapped / cap, size = fabsf(x), square = x * x;
    float series =
        fmaf(fmaf(fmaf(62.0F / 2835, square, -17.0F / 315), square, 2.0F / 15), square, -1.0F / 3);
    float power = portable_exp(size * -2), far = (1 - power) / (1 + power);
    return (size < 0.25F ? fmaf(series * square, x, x) : x < 0 ? -far : far) * cap;
}

__device__ inline float gelu(float g) {
    const float coefficients[] = MOE_NORMAL_TAIL;
    float t = 1 / (1 + fabsf(g) * 0.25F), series = 0;
#pragma unroll
    for (float coefficient : coefficients)
        series = fmaf(series, t, coefficient);
    float tail = series * t * portable_exp(g * g * -0.5F);
    return g * (g < 0 ? tail : 1 - tail);
}

__device__ inline float bounded_gate(moe_activation activation, float g) {
    bool bounded = activation.limit > 0 && activation.kind != MOE_ACT_SITU;
    return bounded && g > activation.limit ? activation.limit : g;
}

// Most kinds are x sigmoid(y), and share that code.
__device__ inline float activated(moe_activation activation, float gate) {
    float g = bounded_gate(activation, gate), x = g, y = g;
    if (activation.kind == MOE_ACT_SOFT_CAP || activation.kind == MOE_ACT_SITU)
        x = soft_cap(g, activation.alpha);
    switch (activation.kind) {
    case MOE_ACT_SILU:
    case MOE_ACT_SITU:
        break;
    case MOE_ACT_SIGMOID:
        x = 1;
        break;
    case MOE_ACT_GELU_TANH:
        y = g * fmaf(g * g, MOE_GELU_CUBIC, MOE_GELU_LINEAR);
        break;
    case MOE_ACT_SWISH_PLUS_ONE:
        y = g * activation.alpha;
        break;
    case MOE_ACT_RELU2:
        return g < 0 ? 0 : g * g;
    case MOE_ACT_GELU:
        return gelu(g);
    case MOE_ACT_IDENTITY:
    case MOE_ACT_SOFT_CAP:
    case MOE_ACTIVATION_KINDS:
        return x;
    }
    return swish(x, y);
}

// What the activated gate multiplies.
__device__ inline float gated_value(moe_activation activation, float u) {
    if (activation.limit > 0)
        u = activation.kind == MOE_ACT_SITU ? soft_cap(u, activation.limit)
                                            : clamped(u, -activation.limit, activation.limit);
    return activation.kind == MOE_ACT_SWISH_PLUS_ONE ? u + 1 : u;
}

} // namespace moe
