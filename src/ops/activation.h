// Activation functions and normalization: the arguments of `gate`, `activate`, `experts` and
// `norm`.
#pragma once

#include "ops/operands.h"

// Each is a function f(g). As a gate it gives f(g) * u, for a value u. The beginning of a gated
// MLP is the usual case: g is the gate projection and u the up projection.
typedef enum {
    MOE_ACT_SILU,      // g sigmoid(g); as a gate, SwiGLU
    MOE_ACT_SIGMOID,   // as a gate, GLU
    MOE_ACT_IDENTITY,  // as a gate, a plain product
    MOE_ACT_GELU_TANH, // GELU's tanh approximation; as a gate, GeGLU
    MOE_ACT_RELU2,     // max(g, 0) squared
    MOE_ACT_SOFT_CAP,  // alpha tanh(g / alpha); with an alpha of 1, tanh
    // g sigmoid(alpha g). As a gate, it multiplies u + 1.
    MOE_ACT_SWISH_PLUS_ONE,
    // alpha tanh(g / alpha) sigmoid(g). `limit` leaves g alone, and caps u softly.
    MOE_ACT_SITU,
    MOE_ACT_GELU, // g P(X < g), for a standard normal X
    MOE_ACTIVATION_KINDS,
} moe_activation_kind;

// Zeroed, it is SiLU.
typedef struct {
    moe_activation_kind kind;
    float limit; // unless 0, g is first bounded above by it, and u on both sides
    float alpha;
} moe_activation;

static inline moe_activation moe_activation_of(moe_activation_kind kind) {
    moe_activation activation = {kind, 0, 1};
    return activation;
}

static inline moe_activation moe_soft_cap(float cap) {
    moe_activation activation = {MOE_ACT_SOFT_CAP, 0, cap};
    return activation;
}

// GELU's approximation is g sigmoid(g (MOE_GELU_LINEAR + MOE_GELU_CUBIC g^2)).
#define MOE_GELU_LINEAR 1.5957691216F // 2 sqrt(2 / pi)
#define MOE_GELU_CUBIC 0.0713548163F  // 0.044715 times that

// For x >= 0, P(X > x) is exp(-x^2 / 2) t p(t) to float32's precision, with t = 1 / (1 + x / 4).
// These are p's coefficients, the highest first, from a least-squares fit.
#define MOE_NORMAL_TAIL                                                                          \
    {                                                                                            \
        -0.015331978F, -0.0199658144F, 0.202115759F, -0.120998554F, 0.193090037F, 0.0551283248F, \
            0.106762186F, 0.0991998985F                                                          \
    }

typedef enum {
    MOE_NORM_RMS,   // RMSNorm: factor * x / sqrt(mean of squares + epsilon)
    MOE_NORM_LAYER, // LayerNorm: the same, of x less its mean
    MOE_NORM_CLIP,  // x * min(1, factor / (length of x + epsilon))
} moe_norm_kind;

// Each head is normalized by itself, multiplied by the weight, and added to the bias.
typedef struct {
    moe_norm_kind kind;
    const float *weight, *bias; // [width], or NULL
    bool grouped;               // both are [heads, width]
    float epsilon;
    float factor; // 0 stands for 1
} moe_norm;

static inline float moe_norm_factor(const moe_norm *norm) {
    return norm->factor != 0 ? norm->factor : 1;
}
