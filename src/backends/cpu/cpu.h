// The CPU back end.
#pragma once

#include "base/pool.h"
#include "ops/ops.h"

// `isa` is "scalar", "avx2", "avx512" or "neon", or NULL for the best that this processor runs.
// All give the same bits. The pool must outlive the back end.
moe_backend *moe_cpu_create(moe_pool *pool, moe_precision precision, const char *isa,
                            moe_error *error);

// A second back end on the same pool, for `matmul` and `experts` with quantized weights alone. It
// gives them the very bits of the CUDA back end at MOE_PRECISION_FAST, and is meant for few rows.
moe_backend *moe_cpu_in_cuda_order(const moe_backend *backend, moe_error *error);

// Multiply-adds a second that the pool's threads reach on int8 operands held in registers.
double moe_cpu_int8_rate(moe_backend *backend);

// Bytes a second that the pool's threads read from a block too large for any cache.
double moe_cpu_memory_rate(moe_backend *backend, const void *block, size_t bytes);
