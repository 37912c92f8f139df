// The ops that multiply by weights. docs/numerics.md gives the order of their sums.
#pragma once

#include "ops/ops.h"

// These ops use the back end's workspace from its start, and keep nothing in it between calls.
size_t moe_cpu_matmul_workspace(const moe_backend *backend, const moe_limits *limits);

void moe_cpu_matmul(moe_backend *backend, moe_view in, const moe_product *products, size_t count);
void moe_cpu_matmul_heads(moe_backend *backend, moe_view out, moe_view in,
                          const moe_head_weights *weights);
void moe_cpu_experts(moe_backend *backend, moe_view out, moe_view in, const moe_expert_job *jobs,
                     size_t count, moe_activation activation);
