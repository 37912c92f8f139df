// Activation functions on a register. backends/cuda/activation.cuh takes the same steps, so that an
// expert has the same bits on either.
#pragma once

#include "backends/cpu/simd/reg.h"
#include "ops/activation.h"

// Near 0 the quotient would lose its digits, so there it is the Taylor series.
MOE_INLINE moe_reg moe_reg_tanh(moe_reg x) {
    moe_reg size = moe_reg_max(x, -x), square = x * x;
    moe_reg series = moe_reg_fma(moe_reg_splat(62.0F / 2835), square, moe_reg_splat(-17.0F / 315));
    series = moe_reg_fma(series, square, moe_reg_splat(2.0F / 15));
    series = moe_reg_fma(series, square, moe_reg_splat(-1.0F / 3));
    moe_reg power = moe_reg_exp(size * -2.0F), far = (1.0F - power) / (1.0F + power);
    return moe_reg_if_less(size, moe_reg_splat(0.25F), moe_reg_fma(series * square, x, x),
                           moe_reg_if_less(x, moe_reg_zero(), -far, far));
}

MOE_INLINE moe_reg moe_reg_soft_cap(moe_reg x, float cap) {
    return moe_reg_tanh(x / cap) * cap;
}

// x sigmoid(y)
MOE_INLINE moe_reg moe_reg_swish(moe_reg x, moe_reg y) {
    return x / (1.0F + moe_reg_exp(-y));
}

MOE_INLINE moe_reg moe_reg_gelu(moe_reg g) {
    const float coefficients[] = MOE_NORMAL_TAIL;
    moe_reg t = 1.0F / (1.0F + moe_reg_max(g, -g) * 0.25F), series = moe_reg_zero();
    for (size_t i = 0; i < sizeof coefficients / sizeof(float); i++)
        series = moe_reg_fma(series, t, moe_reg_splat(coefficients[i]));
    moe_reg tail = series * t * moe_reg_exp(g * g * -0.5F);
    return g * moe_reg_if_less(g, moe_reg_zero(), tail, 1.0F - tail);
}

MOE_INLINE moe_reg moe_reg_activate(moe_activation activation, moe_reg g) {
    if (activation.limit > 0 && activation.kind != MOE_ACT_SITU)
        g = moe_reg_min(moe_reg_splat(activation.limit), g);
    switch (activation.kind) {
    case MOE_ACT_SILU:
        return moe_reg_silu(g);
    case MOE_ACT_SIGMOID:
        return moe_reg_sigmoid(g);
    case MOE_ACT_GELU_TANH: // (1 + tanh y) / 2 is sigmoid(2 y)
        return moe_reg_swish(g, g * moe_reg_fma(g * g, moe_reg_splat(MOE_GELU_CUBIC),
                                                moe_reg_splat(MOE_GELU_LINEAR)));
    case MOE_ACT_RELU2:
        g = moe_reg_max(moe_reg_zero(), g);
        return g * g;
    case MOE_ACT_SOFT_CAP:
        return moe_reg_soft_cap(g, activation.alpha);
    case MOE_ACT_SWISH_PLUS_ONE:
        return moe_reg_swish(g, g * activation.alpha);
    case MOE_ACT_SITU:
        return moe_reg_swish(moe_reg_soft_cap(g, activation.alpha), g);
    case MOE_ACT_GELU:
        return moe_reg_gelu(g);
    case MOE_ACT_IDENTITY:
    case MOE_ACTIVATION_KINDS:
        break;
    }
    return g;
}

// What the activated gate multiplies.
MOE_INLINE moe_reg moe_reg_gated_value(moe_activation activation, moe_reg u) {
    if (activation.limit > 0)
        u = activation.kind == MOE_ACT_SITU ? moe_reg_soft_cap(u, activation.limit)
                                            : moe_reg_clamp(u, -activation.limit, activation.limit);
    return activation.kind == MOE_ACT_SWISH_PLUS_ONE ? (moe_reg)(u + 1.0F) : u;
}
