// The CPU back end.
#pragma once

#include "base/pool.h"
#include "ops/ops.h"

// `isa` is "scalar", "avx2", "avxvnni", "avx512", "amx" or "neon", or NULL for the best that this
// processor runs. All give the same bits. The pool must outlive the back end.
moe_backend *moe_cpu_create(moe_pool *pool, moe_precision precision, const char *isa,
                            moe_error *error);

// A second back end on the same pool, with a workspace for `matmul` and `experts` with quantized
// weights alone. At MOE_PRECISION_FAST those have the very bits of the CUDA back end.
moe_backend *moe_cpu_for_offload(const moe_backend *backend, moe_error *error);

// Multiply-adds a second that the pool's threads reach on int8 operands held in registers.
double moe_cpu_int8_rate(moe_backend *backend);

// Bytes a second that the pool's threads read from a block too large for any cache.
double moe_cpu_memory_rate(moe_backend *backend, const void *block, size_t bytes);
