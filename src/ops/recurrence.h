// Linear recurrences: the arguments of the short convolution, the delta rule and the state space
// scan. Each keeps its state at `state_offset` bytes into the recurrent block.
#pragma once

#include "ops/operands.h"

// A causal depthwise convolution. Tap j of channel c meets the input that lies
// (kernel_size - 1 - j) * dilation positions back.
typedef struct {
    const float *weights; // [width, kernel_size]
    const float *bias;    // [width], or NULL
    size_t kernel_size, dilation;
    bool silu; // of the result
    // Optional, [rows, heads, kernel_size]: added to the weights of each head's channels.
    moe_view row_weights;
    // `weights` is [kernel_size, width], and in both kinds of weights tap j lies j steps back.
    bool newest_first;
    size_t state_offset; // the last inputs: float [(kernel_size - 1) * dilation, width]
} moe_convolution;

// One step of Gated DeltaNet (arXiv 2412.06464), for each value head with its key head:
//   q and k are divided by sqrt(sum of squares + 1e-6), and q further by sqrt(key width);
//   S *= exp(decay_rate * softplus(a + decay_bias));
//   S += k (sigmoid(b) * (v - S'k))';  out = S'q.
typedef struct {
    moe_view q, k;                        // [rows, key heads, key width]
    moe_view v;                           // [rows, value heads, value width]
    moe_view a, b;                        // [rows, 1, value heads]
    const float *decay_rate, *decay_bias; // [value heads]; the rate is -exp(A_log)
    // Value head h uses key head h / (value heads / key heads), or if tiled, h % key heads.
    bool tiled_heads;
    size_t state_offset; // float [value heads, key width, value width]
    // Each row of S has a decay of its own, as in KDA (arXiv 2510.26692). `a` is then [rows, value
    // heads, key width], and `decay_bias` is [value heads, key width].
    bool decay_by_channel;
    // Only with that. Unless 0, the exponent is decay_floor * sigmoid(-decay_rate * (a + bias)).
    float decay_floor;
} moe_delta;

// One step of Mamba-2 (arXiv 2405.21060). Consecutive heads share a group's B and C.
//   d = softplus(dt + dt_bias);  S = exp(decay_rate * d) S + d B x';  out = S'C + skip * x.
typedef struct {
    moe_view x;                               // [rows, heads, width]
    moe_view b, c;                            // [rows, groups, state size]
    moe_view dt;                              // [rows, 1, heads]
    const float *decay_rate, *dt_bias, *skip; // [heads]: -exp(A_log), dt_bias and D
    size_t state_offset;                      // float [heads, state size, width]
} moe_ssm;

// The scan is the delta rule less its correction and its norms, so back ends have one kernel.
static inline moe_delta moe_ssm_as_delta(const moe_ssm *ssm) {
    moe_delta delta = {ssm->c,       ssm->b,  ssm->x,
                       ssm->dt,      ssm->dt, ssm->decay_rate,
                       ssm->dt_bias, false,   ssm->state_offset,
                       false,        0};
    return delta;
}
