// What follows an expert's products: biases and the activation, on a stretch of one row.
#pragma once

#include "backends/cpu/backend.h"

// x += numbers [first, first + count) of the bias.
typedef void moe_bias_kernel(float *x, moe_bias bias, size_t first, size_t count);
// out = f(gates) * values, or with NULL values, f(gates). `out` may be either.
typedef void moe_gate_kernel(float *out, const float *values, const float *gates, size_t count,
                             moe_activation activation);
// The same on `count` pairs of a gate and a value.
typedef void moe_pair_gate_kernel(float *out, const float *pairs, size_t count,
                                  moe_activation activation);

MOE_ISA_DECLARE(moe_bias_kernel, moe_add_stored_bias);
MOE_ISA_DECLARE(moe_gate_kernel, moe_gate_values);
MOE_ISA_DECLARE(moe_pair_gate_kernel, moe_gate_pairs);
